"""With Celery's own prefork worker, which has one process."""

import contextlib
import importlib
import json
import os
import subprocess
import sys

import pytest
import redis
from celery import chord, group

from fleet import Cluster, NotFound, RunFailed, agent_task, task_tool
from fleet.testing import FakeModel
from tests.support.waiting import wait_until

PROJECT = "tests.bridge.project"


@contextlib.contextmanager
def celery_command(*words):
    with subprocess.Popen(
        [sys.executable, "-m", "celery", "-q", "-A", f"{PROJECT}:celery", *map(str, words)]
    ) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bridge")
    with Cluster.local(directory=folder) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLEET_URL", server.url)
        patch.setenv("PROJECT_REDIS", server.url.replace("unix://", "redis+socket://"))
        patch.setenv("PROJECT_FOLDER", str(folder))
        with (
            celery_command("worker", "--pool", "prefork", "-c", 1, "--without-mingle", "--without-gossip"),
            Cluster.local(PROJECT, workers=1, directory=folder) as cluster,
        ):
            yield cluster
            for job in cluster.jobs(only_open=True):
                cluster.cancel(job.spec.id)


@pytest.fixture(scope="module")
def project(cluster):
    project = importlib.import_module(PROJECT)
    yield project
    # A result that is collected later would unsubscribe, and try for a long time to reach a Redis that has gone.
    project.celery.backend.result_consumer.cancel_for = lambda task_id: None


def job_of(cluster, result):
    def find():
        with contextlib.suppress(NotFound):
            return cluster.job(result.id)

    return wait_until(find, "the task's job")


def test_a_task_gives_the_answer_of_a_job_with_its_own_id(project, cluster):
    result = project.ask.delay("Hello", tenant="acme", limits={"max_turns": 3})
    assert result.get(60) == "<Hello>"
    spec = job_of(cluster, result).progress().spec
    assert (spec.tenant, spec.meta, spec.limits.budget, spec.limits.max_turns) == ("acme", {"from": "celery"}, 2, 3)


def test_it_works_in_a_chain_a_group_and_a_chord(project):
    ask = project.ask
    chained = (project.ask_typed.s("Count") | ask.s("Explain it.") | ask.s()).delay()
    grouped = group(ask.s(word) for word in "ab").delay()
    joined = chord(ask.s(word) for word in "cde")(project.join.s() | ask.s())
    assert chained.get(60) == '<<{"cents":5}\n\nExplain it.>>'
    assert (grouped.get(60), joined.get(60)) == (["<a>", "<b>"], "<<c> + <d> + <e>>")


def test_waiting_tasks_hold_no_worker(project, cluster):
    waiting = [project.ask.delay(f"held-three {number}") for number in range(3)]
    for result in waiting:
        job_of(cluster, result)
    assert project.join.delay(["not", "blocked"]).get(60) == "not + blocked"
    (project.FOLDER / "held-three").touch()
    assert [result.get(60) for result in waiting] == [f"<held-three {number}>" for number in range(3)]


def test_a_task_that_is_delivered_twice_runs_one_job(project, cluster):
    for _ in range(2):
        result = project.ask.apply_async(["held-twice"], task_id="twice")
    project.join.delay([]).get(60)
    (project.FOLDER / "held-twice").touch()
    assert result.get(60) == "<held-twice>"
    assert cluster.job("twice").progress().usage.requests == 1


def test_a_failed_job_fails_its_task_with_the_cause(project):
    with pytest.raises(RunFailed, match="it broke"):
        project.ask.delay("fail").get(60)


@pytest.mark.parametrize("terminate", [False, True])
def test_revoking_the_task_cancels_the_job(project, cluster, terminate):
    result = project.ask.delay("held-never")
    job = job_of(cluster, result)
    result.revoke(terminate=terminate)
    progress = job.wait_end(60)
    assert progress.status == "cancelled" and "revoked" in progress.message


def test_beat_starts_a_job_each_time(project, cluster):
    def scheduled():
        done = cluster.jobs(agent="echo", status="done")
        return [job for job in done if cluster.load(job.spec.id).answer == "<On schedule>"]

    with celery_command("beat", "--schedule", project.FOLDER / "schedule"):
        wait_until(lambda: len(scheduled()) >= 2, "two scheduled jobs")


def test_a_direct_call_waits_for_the_answer(project):
    assert project.ask(prompt="Now") == "<Now>"


def test_a_task_is_a_tool_that_runs_on_the_projects_worker(project, cluster):
    schema = project.invoice.spec["input_schema"]
    assert (project.invoice.spec["description"], list(schema["properties"])) == (
        "Send an invoice.",
        ["customer", "line"],
    )
    answer = json.loads(cluster.submit("clerk", "send_invoice ann").result().answer)
    assert answer["sent"] == "250 EUR to ann"
    assert answer["pid"] not in (os.getpid(), *(worker.pid for worker in cluster.workers()))
    assert cluster.submit("clerk", "send_invoice nobody").result().answer == "Failed: There is no such customer"


def test_a_task_that_keeps_no_result_is_not_waited_for(project, cluster):
    assert "It was queued" in cluster.submit("clerk", "touch made").result().answer
    wait_until((project.FOLDER / "made").exists)


def test_cancelling_the_job_revokes_the_tools_task(project, cluster):
    job = cluster.submit("clerk", "later never-made")
    with redis.from_url(cluster.url) as broker:
        message = wait_until(lambda: broker.lindex("later", 0), "the task's message")
    job.cancel()
    result = project.celery.AsyncResult(json.loads(message)["headers"]["id"])
    wait_until(lambda: result.state == "REVOKED")


def test_the_wrong_kind_of_argument_is_named(project):
    with pytest.raises(TypeError, match="Celery application first"):
        agent_task("echo", "echo")
    with pytest.raises(TypeError, match="takes a Celery task"):
        task_tool(FakeModel)
