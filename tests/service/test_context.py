import contextlib
import signal

import pytest

from fleet import FleetError, Message, State, lifespan
from fleet.cli import main
from fleet.context import lifespans
from tests.behaviour.stage import actor, call, lines, play
from tests.service import app
from tests.support.waiting import wait_until

WHO = play(call("whoami"))
EVERYONE = play([call("whoami"), call("clerk", prompt=WHO), call("consult", prompt=WHO)])


@pytest.fixture
def life(monkeypatch):
    monkeypatch.setattr(lifespans, "registered", {})
    seen = []

    @lifespan
    async def pool():
        seen.append("open")
        yield {"db": "pool"}
        seen.append("close")

    return seen


def test_context_tenant_and_resources_reach_the_whole_tree_in_a_process(life):
    assert app.desk.run(EVERYONE, context={"user": 7}, tenant="acme").count("acme/7/pool") == 4
    assert app.desk.run(WHO) == "None/None/pool"
    assert life == ["open", "close"] * 2


def test_they_reach_the_whole_tree_on_workers_and_no_other_job(cluster):
    jobs = {n: cluster.submit(app.desk, EVERYONE, context={"user": n}, tenant=f"t{n}") for n in range(4)}
    assert [job.result(60).answer.count(f"t{n}/{n}/pool") for n, job in jobs.items()] == [4] * 4
    assert [item.output for item in cluster.map(app.desk, [WHO], context={"user": 9}).results(60)] == ["None/9/pool"]


def test_rules_and_factories_see_them(cluster):
    prompt = play(call("clerk", prompt=play(call("look"))))
    assert "saw the shelf" in cluster.submit(app.guarded, prompt, context={"admin": True}).result(60).answer
    assert "not an admin" in cluster.submit(app.guarded, prompt).result(60).answer
    assert [cluster.submit("greeter", "Hi", tenant=name).result(60).answer for name in "ab"] == ["Hello, a", "Hello, b"]


def test_the_context_is_stored_in_the_spec_alone_and_never_shown(rig, capsys):
    job = rig.cluster.submit(app.desk, play(call("clerk", prompt="Hi")), context={"key": "hunter2"})

    def holders():
        rig.redis.client.config_set("rdbcompression", "no")
        return [key for key in rig.redis.client.scan_iter() if b"hunter2" in (rig.redis.client.dump(key) or b"")]

    assert holders() == [f"fleet:job:{job.id}:spec".encode()]  # its Celery message is in the queue now
    rig.start_worker()
    state = job.result(60)
    for command in (["status", job.id], ["status", job.id, "--json"], ["jobs", "--json"], ["tree", job.id, "--json"]):
        main([*command, "--url", rig.url])
    assert job.id in (printed := capsys.readouterr().out)
    assert "hunter2" not in f"{printed} {rig.log} {job.progress()} {state.history} {state.setup}"


def test_an_id_cannot_be_used_to_get_another_tenants_job(cluster):
    job = cluster.submit(app.clerk, "Hi", tenant="a")
    assert cluster.submit(app.clerk, "Hi", tenant="a", id=job.id).id == job.id
    with pytest.raises(FleetError, match="belongs to other work"):
        cluster.submit(app.clerk, "Hi", tenant="b", id=job.id)


@pytest.mark.parametrize(
    "options",
    [{"context": [1]}, {"context": {"db": object()}}, {"context": {"a": "x" * 70_000}}, {"tenant": ""}, {"tenant": 7}],
)
def test_a_bad_context_or_tenant_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=r"context|tenant"):
        app.clerk.run("Hi", **options)


def test_a_subagent_cannot_be_given_another_tenant():
    def escape() -> str:
        """Tries"""
        return app.clerk.run("Hi", tenant="other")

    with pytest.raises(ValueError, match="that job's context and tenant"):
        actor("a", escape).run(play(call("escape")), tenant="acme")


def test_a_worker_opens_its_lifespan_once_and_closes_it_after_its_last_tool(rig):
    pid, gate = rig.start_worker(), rig.folder / "gate"
    assert all(item.ok for item in rig.cluster.map(app.desk, [WHO] * 5).results(60))
    rig.cluster.submit(app.desk, play(call("wait_at", path=str(gate))))
    wait_until(lambda: lines(rig.folder / "gate.reached"))
    rig.workers[pid].terminate()
    wait_until(lambda: "Draining" in rig.log)
    assert lines(rig.folder / "lifespan") == [f"open {pid}"]
    gate.touch()
    assert rig.stop_worker(pid, signal.SIGCONT) == 0
    assert lines(rig.folder / "lifespan") == [f"open {pid}", f"close {pid}"]


def test_a_worker_whose_lifespan_fails_says_why_and_takes_no_work(rig):
    assert rig.stop_worker(rig.start_worker(SERVICE_BROKEN="1")) > 0
    assert "The lifespan pool could not start: ConnectionError: the database is away" in rig.log


def test_a_lifespan_that_fails_closes_the_earlier_ones_and_runs_nothing(life):
    @lifespan
    @contextlib.contextmanager
    def cache():
        yield "not a dict"

    state = State(messages=[Message.user("Hi")])
    with pytest.raises(FleetError, match=r"lifespan cache could not start.*must yield a dict"):
        app.clerk.run(state)
    assert (life, state.turn) == (["open", "close"], 0)
