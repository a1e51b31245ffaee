"""Repairs across a deploy, a killed worker, a client that died halfway, and on what release 0.1.0 stored."""

import json
import urllib.request

import pytest

from fleet.cli import flower
from fleet.repair import operations
from tests.contract.stored_jobs import restore
from tests.faults.plans import expected, unmarked
from tests.faults.rig import Rig
from tests.repair.conftest import APP, World
from tests.support.waiting import wait_until

VERSION = """
from fleet import Agent, tool
from fleet.testing import FakeModel, tool_call

@tool(read_only=True)
def ratio() -> float:
    "Divide."
    return 1 / {divisor}

def reply(request):
    if not request.turn:
        return tool_call("ratio")
    return f"{{request.setup.system}} {{request.state.messages[-1].content[0]['content']}}"

clerk = Agent(FakeModel(reply), name="clerk", system="{system}", tools=[ratio])
"""


def test_a_retry_uses_todays_tools_and_system_prompt(tmp_path):
    with Rig(tmp_path) as rig:
        (old := tmp_path / "old.py").write_text(VERSION.format(divisor=0, system="Old."))
        (new := tmp_path / "new.py").write_text(VERSION.format(divisor=4, system="New."))
        pid = rig.start_worker(app=old)
        job = rig.cluster.submit("clerk", "Go.")
        assert job.wait_end(60).status == "failed"
        rig.stop_worker(pid)
        rig.start_worker(app=new)
        job.retry()
        assert job.result(60).answer == "New. 0.25"


def test_a_rerun_outlasts_the_death_of_its_worker_and_of_redis(tmp_path):
    with Rig(tmp_path) as rig:
        w, pid = World(rig), rig.start_worker(app=APP)
        job = w.ended(w.cluster.submit("root", w.plan("r", [w.ask("leaf", "x", [w.use("read", "look")])])))
        w.set("held", "x:1")
        w.cluster.rerun(w.find(job, "x"))
        w.wait_for("x:1", 2)
        rig.stop_worker(pid)
        rig.redis.stop()
        rig.redis.start()
        w.mend()
        rig.start_worker(app=APP)
        assert (w.answer(job.result(60)), w.steps()) == ("r=v1(x=v1(v1))", ["look", "r:1", "x:0", "x:1", "x:1"])


def test_a_client_that_died_halfway_leaves_the_rest_for_the_next_one(world, monkeypatch):
    names = [f"i{index}" for index in range(20)]
    world.set("broken", *(f"{name}:0" for name in names))
    job = world.ended(world.cluster.map("root", map(world.plan, names)))
    real = operations.reopen

    async def once(*arguments):
        monkeypatch.setattr(operations, "reopen", None)
        return await real(*arguments)

    monkeypatch.setattr(operations, "reopen", once)
    with pytest.raises(TypeError):
        job.retry()
    monkeypatch.undo()
    assert 0 < len(job.retry().items) < 20
    assert (all(item.ok for item in job.results(60)), len(world.steps())) == (True, 20)


def test_a_run_that_release_0_1_0_stored_can_be_rerun(tmp_path):
    with Rig(tmp_path) as rig:
        restore(rig.redis.client, 1)
        rig.start_worker(FLEET_HISTORY_URL=f"sqlite:///{tmp_path}/history.sqlite")
        job = rig.cluster.job("finished")
        World(rig).move_out(job)
        before = job.result()
        assert rig.cluster.rerun(before.child_ids[0]).repeats == []  # its payment was made beside that subagent
        after = job.result(60)
        assert after.answer != before.answer and unmarked(after.answer) == expected(after.history[0].content)
        assert not rig.journal("pay")


def test_flower_shows_a_run_that_is_redone_as_started_again_and_then_its_new_end(world):
    with flower.running(world.cluster.url, "127.0.0.1", 0) as page:

        def fetch(path):
            with urllib.request.urlopen(page + path) as reply:
                return json.load(reply)

        def shows(state, retries):
            task = fetch("/api/tasks").get(job.id, {})
            return (task.get("state"), task.get("retries")) == (state, retries)

        wait_until(lambda: fetch("/api/workers?status=true"), "Flower hearing the worker")
        job = world.cluster.submit("root", world.plan("r"))
        wait_until(lambda: shows("SUCCESS", 0))
        world.set("held", "r:0")
        world.set("broken", "r:0")
        world.cluster.rerun(job.id)
        wait_until(lambda: shows("STARTED", 1))
        (world.rig.folder / f"held-{world.prefix}r:0").unlink()
        wait_until(lambda: shows("FAILURE", 1))
