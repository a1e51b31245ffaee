"""Fleet as Celery's own tools see it."""

import json

import pytest
from celery import Celery, signature
from celery.exceptions import TaskRevokedError
from celery.result import GroupResult

from fleet import RunFailed
from fleet.cluster.celery.app import celery_app
from fleet.cluster.celery.messages import TASK
from fleet.telemetry.tracing import traceparent
from tests.operations.site import Site, holders_at
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("celery")) as site:
        site.add_workers(1)
        yield site


@pytest.fixture(scope="module")
def app(site):
    with celery_app(site.url) as app:
        yield app


def active(app, workers):
    """The tasks of each worker that answers in time."""
    return app.control.inspect(limit=workers, timeout=3).active() or {}


def test_each_subagent_is_a_task_and_a_fan_out_is_a_chord_whose_body_is_the_parent(site, app):
    job = site.cluster.submit("dispatcher", "PRIVATE")  # its subagents' queue has no worker yet
    wait_until(lambda: len(site.tree(job.id)) == 4)
    children = site.tree(job.id)[1:]
    with app.connection() as connection:
        messages = [connection.default_channel.basic_get("elsewhere", no_ack=True) for _ in children]
        for message in messages:
            message.accept = {"application/x-msgpack"}

    (group,) = {message.headers["group"] for message in messages}
    for index, (message, child) in enumerate(zip(messages, children, strict=True)):
        expected = {"task": TASK, "id": child.id, "shadow": "remote", "parent_id": job.id, "root_id": job.id}
        expected |= {"group_index": index, "traceparent": traceparent(child.record)}
        assert expected.items() <= message.headers.items()
        args, kwargs, embedded = message.decode()
        body = signature(embedded["chord"], app=app)
        assert (args, kwargs, body.task, body.id) == ([], {}, TASK, job.id)
        assert "PRIVATE" not in json.dumps(message.headers)

    header, parent = GroupResult.restore(group, app=app), app.AsyncResult(job.id)
    assert [(task.id, task.state) for task in header.results] == [(child.id, "PENDING") for child in children]
    assert parent.state == "STARTED"
    wait_until(lambda: list(active(app, 1).values()) == [[]], "the parent's leaving its slot")

    site.add_workers(1, "--queues=elsewhere")  # the messages taken above are found missing, and sent again
    assert header.get(timeout=60, interval=0.05) == ["0", "1", "2"]
    assert parent.get(timeout=30, interval=0.05) == "PRIVATE answer of dispatcher"
    assert [child.id for child in parent.children] == [child.id for child in children]


def test_inspect_lists_a_running_task_and_revoke_ends_it(site, app, tmp_path):
    job = site.cluster.submit("holder", str(tmp_path / "gate"))
    wait_until(lambda: holders_at(tmp_path / "gate"))

    def listed():
        return [(t["id"], t["name"], t["type"]) for tasks in active(app, len(site.workers)).values() for t in tasks]

    wait_until(lambda: listed() == [(job.id, "holder", TASK)])  # the list lags behind the runs
    app.AsyncResult(job.id).revoke()
    with pytest.raises(TaskRevokedError):
        app.AsyncResult(job.id).get(timeout=30, interval=0.05)
    assert job.status() == "cancelled"


def test_a_failed_run_raises_from_its_result(site, app):
    with pytest.raises(RunFailed, match="the disk is full"):
        app.AsyncResult(site.cluster.submit("broken", "q").id).get(timeout=30, interval=0.05)
    assert app.AsyncResult("no-such-run").state == "PENDING"


def test_an_existing_celery_application_starts_a_job_and_gets_its_result(site, tmp_path):
    its_redis, gate = site.url.removesuffix("0") + "1", tmp_path / "gate"
    site.start("celery", "-A", "tests.operations.shop", "worker", "--pool=solo", log="shop.log", SHOP_REDIS=its_redis)
    with Celery(broker=its_redis, backend=its_redis, set_as_current=False) as shop:
        slow = shop.send_task("tests.operations.shop.ask", ["holder", str(gate)])
        quick = shop.send_task("tests.operations.shop.ask", ["leaf", "q"])
        assert quick.get(timeout=60) == "PRIVATE answer of leaf"  # its one slot is not held by the slow job
        wait_until(lambda: holders_at(gate))
        gate.touch()
        assert slow.get(timeout=60) == "PRIVATE answer of holder"
    assert holders_at(gate) == {site.workers[0].process.pid}
    assert site.cluster.job(slow.id).progress().runs == 1
