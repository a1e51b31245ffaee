"""Where subagents run."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from pydantic import BaseModel

from fleet import Agent, Cluster, agent_factory, agent_tool, subagent_tools
from fleet.testing import FakeModel
from tests.behaviour.stage import APP, actor, call, children, hold, lines, play, stamp
from tests.support.waiting import wait_until


class Order(BaseModel):
    text: str


def new_helper(name="helper"):
    return actor(name, hold, stamp)


def new_renderer(name="renderer"):
    return actor(name, queue="graphics")


def ordering(create_agent):
    return agent_tool(name="order", description="d", input=Order, create_agent=create_agent, prompt=lambda o: o.text)


studio = actor("studio", ordering(new_helper), subagent_tools(new_helper))


@agent_factory
def gallery():
    return actor("gallery", new_renderer(), ordering(new_renderer), subagent_tools(new_renderer))


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """Two workers with one slot each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLEET_LEASE_SECONDS", "2")
        cluster = Cluster.local(APP, workers=2, concurrency=1, directory=tmp_path_factory.mktemp("fleet"))
    with cluster:
        yield cluster


@pytest.mark.parametrize(("tool", "field"), [("order", "text"), ("spawn_subagent", "task")])
def test_agents_made_by_a_factory_reach_another_worker(narrow, tmp_path, tool, field):
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    meet = [play(call("stamp", path=a), call("hold", until=b)) for a, b in ((first, second), (second, first))]
    state = narrow.submit(studio, play([call(tool, **{field: each}) for each in meet])).result(60)
    assert {child.stop.worker for child in children(state)} == {worker.name for worker in narrow.workers()}


def test_an_agent_with_a_queue_runs_only_on_that_queues_workers(narrow):
    calls = [call("renderer", prompt="a"), call("order", text="b"), call("spawn_subagent", task="c")]
    command = [sys.executable, "-m", "fleet", "worker", APP, "--url", narrow.url, "--queues", "graphics"]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}) as process:
        try:
            state = narrow.submit(gallery(), play(calls)).result(60)
            (special,) = [worker.name for worker in narrow.workers() if worker.pid == process.pid]
        finally:
            process.terminate()
    assert [(child.status, child.stop.worker) for child in children(state)] == [("done", special)] * 3
    assert state.stop.worker != special


def test_a_background_child_outlives_its_worker(narrow, tmp_path):
    page, gate = tmp_path / "page", tmp_path / "gate"
    task = play(call("stamp", path=str(page)), call("hold", until=str(gate)))
    job = narrow.submit(studio, play(call("spawn_subagent", task=task, background=True)))
    (id,) = job.result(60).child_ids
    wait_until(lambda: narrow.load(id).turn == 2)
    (holder,) = wait_until(lambda: len(busy := [worker for worker in narrow.workers() if worker.runs]) == 1 and busy)
    os.kill(holder.pid, signal.SIGKILL)
    stamp(gate)
    job.wait_end(60)
    child = narrow.load(id)
    assert (child.answer, lines(page)) == ("released", ["stamped"])
    assert child.stop.worker != holder.name


def python(program, code=0):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stderr
    return done


def test_a_run_in_one_process_imports_no_celery_or_redis_and_reports_on_standard_error():
    done = python("""
        import sys
        from fleet import Agent, agent_tool, parallelize, subagent_tools
        from fleet.testing import FakeModel, tool_call

        model = FakeModel([tool_call("spawn_subagent", task="x"), "ok", "from below"])
        print(Agent(model, tools=subagent_tools()).run("go"), {"celery", "kombu", "redis"} & sys.modules.keys())
    """)
    assert done.stdout == "ok set()\n"
    assert "    subagent started\n" in done.stderr


def test_a_process_finishes_its_background_work_before_it_exits():
    done = python("""
        import asyncio, threading
        from fleet import Agent, subagent_tools
        from fleet.testing import FakeModel, tool_call

        async def late(request):
            while not threading._SHUTTING_DOWN:
                await asyncio.sleep(0.01)
            return "ok" if request.turn else tool_call("shout")

        def shout() -> None:
            print("after the end")

        spawn, _ = subagent_tools(lambda name: Agent(FakeModel(late), tools=[shout]))
        print(spawn("go", background=True)["status"])
    """)
    assert done.stdout == "running\nafter the end\n"


def test_ctrl_c_ends_a_processes_background_work_too():
    program = """
        from fleet import Agent, subagent_tools
        from fleet.testing import FakeModel

        subagent_tools(lambda name: Agent(FakeModel(["too late"], delay=600)))[0]("go", background=True)
        raise KeyboardInterrupt
    """
    assert "cancelled: its process was interrupted" in python(program, code=-signal.SIGINT).stderr


def test_code_can_name_the_origin_of_a_background_job():
    done = python("""
        from fleet import Agent, subagent_tools
        from fleet.channels import Channel, register
        from fleet.testing import FakeModel

        class Pager(Channel):
            async def send(self, target, completed):
                print(target, completed.session_id, completed.output)

        register(Pager("pager", ["1"]))
        spawn, _ = subagent_tools(lambda name: Agent(FakeModel(["all clear"])))
        spawn("go", background=True, deliver="origin", platform="pager", chat_id=7, thread_id="t", session_id="s")
    """)
    assert done.stdout == "pager:7:t s all clear\n"


@agent_factory
def keyed(path):
    key = Path(path).read_text()
    return Agent(FakeModel(lambda request: key))


def test_each_job_has_its_factory_called_afresh_so_a_rotated_key_is_used(cluster, tmp_path):
    for key in "abcd":
        (tmp_path / "key").write_text(key)
        assert cluster.submit(keyed(path=str(tmp_path / "key")), "Go").result(60).answer == key
