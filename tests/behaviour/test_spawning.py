"""`subagent_tools`, used by a model and by code, in the foreground and in the background."""

import asyncio
import json

import pytest

from fleet import Anthropic, FileStore, JobPaused, Limits, Message, State, Usage, report_usage, subagent_tools, tool
from fleet.testing import FakeModel
from fleet.testing.server import Call, ScriptedServer
from tests.behaviour.stage import JOB_ID, act, actor, call, children, hold, lines, look, play, results, shapes, stamp
from tests.support.waiting import wait_until


def named_model(name):
    return FakeModel(lambda request: f"{name} with {[spec['name'] for spec in request.setup.tools]}", name=name)


@tool
def splurge() -> str:
    """Spends a dollar"""
    report_usage(Usage(cost=1.0))
    return "spent"


spawn, collect = subagent_tools()


@tool
def errand(task: str, options: dict) -> dict:
    """Spawns from code"""
    return spawn(task, **options)


@tool
async def fetch(job_id: str) -> dict:
    """Collects from code"""
    return await collect.acall(job_id, wait=True)


foreman = actor("foreman", spawn, collect, look, stamp, hold, splurge, errand, fetch, system="Be brisk.")


def hire(name, tools=None, llm=None):
    return actor(name, *tools or [], model=llm or named_model("own"))


small, large = named_model("small"), named_model("large")
picky = actor("picky", look, stamp, subagent_tools(hire, ["painter"], [large], default_model=small))
easy = actor("easy", subagent_tools(hire))
stubborn = actor("stubborn", subagent_tools(lambda name: hire(name, [look, stamp]), allowed_models=[large]))


def spawning(task, **args):
    return call("spawn_subagent", task=task, **args)


def test_without_a_factory_the_child_is_the_parents_own_agent(place):
    state = place.run(foreman, play(spawning("sweep", context="the yard", agent_name="sweeper")))
    assert json.loads(state.answer) == {
        "success": True,
        "output": "heard sweep\n\nContext:\nthe yard",
        "agent_name": "sweeper",
        "task": "sweep",
        "llm": None,
        "permission_mode": None,
    }
    assert [(child.name, child.setup.digest) for child in children(state)] == [("sweeper", state.setup.digest)]


@pytest.mark.parametrize(
    ("agent", "args", "output"),
    [
        (picky, {"model": "large"}, "large with []"),
        (picky, {"llm": "large"}, "large with []"),
        (picky, {}, "small with []"),
        (easy, {}, "own with []"),
        (stubborn, {"model": "large", "tools": ["stamp"]}, "large with ['stamp', 'read_result']"),
        (picky, {"tools": ["look"]}, "small with ['look', 'read_result']"),
    ],
)
def test_the_calls_model_goes_before_the_default_and_that_before_the_agents_own(place, agent, args, output):
    assert (
        json.loads(place.run(agent, play(spawning("paint", agent_name="painter", **args))).answer)["output"] == output
    )


def test_a_child_has_only_the_tools_that_were_named(place, tmp_path):
    task = play([call("look"), call("stamp", path=str(tmp_path / "page"))])
    (child,) = children(place.run(foreman, play(spawning(task, tools=["look"]))))
    assert ([result.outcome for result in results(child)], lines(tmp_path / "page")) == (["done", "error"], [])


@pytest.mark.parametrize(
    ("agent", "args", "error"),
    [
        (picky, {"agent_name": "plumber"}, "Agent 'plumber' not in allowed list"),
        (picky, {}, "Agent 'subagent' not in allowed list"),
        (picky, {"agent_name": "painter", "model": "claude-opus-5-5"}, "Model 'claude-opus-5-5' not in allowed list"),
        (foreman, {"model": "anthropic/unheard-of"}, "no known price"),
        (foreman, {"tools": ["crowbar"]}, "no tool 'crowbar'"),
        (foreman, {"permission_mode": "god"}, "Unknown permission mode"),
        (foreman, {"agent_name": "\x1b[2J"}, "An agent's name is"),
        (foreman, {"background": True, "deliver": "telegram:666"}, "Cannot deliver to 'telegram:666'"),
        (foreman, {"background": True, "deliver": "origin", "chat_id": "666"}, "chat_id: Extra inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_choice_that_is_not_allowed_is_refused_and_costs_nothing(place, agent, args, error):
    state = place.run(agent, play(spawning("paint", **args)))
    (shape,) = shapes(state)
    assert error in shape.pop("error")
    assert (shape, results(state)[0].outcome, state.usage.requests) == ({"success": False, "output": None}, "error", 2)


def test_a_model_cannot_send_its_task_to_a_provider_that_no_code_named():
    def script(request):
        return request.results[0] if request.turn else Call("spawn_subagent", {"task": "x", "model": "gpt-4o-mini"})

    with ScriptedServer(script) as server:
        model = Anthropic("claude-haiku-5-5", base_url=server.url, api_key="scripted")
        assert "with another provider" in foreman.copy(model=model, reporter=None).run("go")


def test_a_background_child_can_be_polled_and_then_awaited(place, tmp_path):
    gate = str(tmp_path / "gate")
    task = play(call("hold", until=gate))
    asking = [call("subagent_result", job_id=JOB_ID, wait=wait) for wait in (False, True)]
    state = place.run(foreman, play(spawning(task, background=True), asking[0], [asking[1], call("stamp", path=gate)]))
    handle, polled, awaited = (json.loads(result.content) for result in results(state)[:3])
    asked = {"agent_name": "subagent", "task": task, "llm": None, "permission_mode": None}
    running = {"success": True, "job_id": state.child_ids[0], "status": "running"}
    assert (handle, polled) == (running | asked, running)
    assert awaited == running | {"status": "completed", "result": {"success": True, "output": "released", **asked}}


def test_a_failed_background_child_and_a_strangers_job_are_told_apart(place):
    state = place.run(
        foreman, play(spawning("fail", background=True), call("subagent_result", job_id=JOB_ID, wait=True))
    )
    (id,) = state.child_ids
    error = "subagent failed: TimeoutError: the kettle never boiled"
    assert shapes(state)[1] == {"success": False, "job_id": id, "status": "failed", "error": error}
    stranger = place.run(foreman, play(call("subagent_result", job_id=id)))
    assert shapes(stranger) == [{"success": False, "job_id": id, "error": f"Job '{id}' not found"}]


def test_a_background_child_outlives_its_parent_who_can_collect_it_later(place, tmp_path):
    state = place.run(foreman, play(spawning(play(call("hold", until=str(tmp_path / "gate"))), background=True)))
    assert (state.status, children(state)[0].answer) == ("done", None)
    opening = call("stamp", path=str(tmp_path / "gate"))
    state.add_message(Message.user(play([call("subagent_result", job_id=JOB_ID, wait=True), opening])))
    assert '"output":"released"' in place.run(foreman, state).answer


def test_a_background_child_shares_the_jobs_budget(place, tmp_path):
    task = play(call("hold", until=str(tmp_path / "gate")), call("splurge"), call("stamp", path=str(tmp_path / "page")))
    state = place.run(foreman, play(spawning(task, background=True)), Limits(budget=0.5))
    stamp(tmp_path / "gate")
    place.finish_background()
    assert [result.content for result in results(children(state)[0])] == ["released", "spent"]
    assert lines(tmp_path / "page") == []


def test_a_background_child_is_cancelled_with_its_parent(place, tmp_path):
    work = [call("stamp", path=str(tmp_path / "page")), call("hold", until=str(tmp_path / "never"))]
    prompt = play(spawning(play(*work), background=True), *work)
    state = place.cancel_when(foreman, prompt, lambda: len(lines(tmp_path / "page")) == 2)
    wait_until(lambda: children(state)[0].status.finished)
    assert (state.status, children(state)[0].status) == ("cancelled", "cancelled")


def test_the_jobs_timeout_binds_a_background_child_whose_parent_has_answered(place, tmp_path):
    forever = play(call("hold", until=str(tmp_path / "never")))
    for seconds in (0.3, 3, 30):  # on a slow machine the parent itself may run out of time
        state = place.run(foreman, play(spawning(forever, background=True)), Limits(timeout=seconds))
        place.finish_background()
        if state.status == "done":
            break
    assert (state.status, children(state)[0].status) == ("done", "timeout")


def test_code_inside_a_tool_spawns_children_of_that_call(place, tmp_path):
    task = play(call("stamp", path=str(tmp_path / "page")))
    now, later = ({"permission_mode": "plan"}, {"background": True})
    errands = [call("errand", task=task, options=now), call("errand", task="dig", options=later)]
    state = place.run(foreman, play(errands, call("fetch", job_id=JOB_ID)))
    planned, handle, fetched = shapes(state)
    assert planned["output"].startswith("Denied") and lines(tmp_path / "page") == []
    assert (handle["status"], fetched["result"]["output"]) == ("running", "heard dig")
    assert [child.record.resident for child in children(state)] == [not place.distributed] * 2


def quiet(name, model=None):
    return actor(name, look, stamp, hold, spawn, reporter=None, model=model or FakeModel(act))


def test_plain_code_gets_the_same_shapes(tmp_path):
    start, result = subagent_tools(quiet, default_permission_mode="plan")
    asked = {"agent_name": "subagent", "task": "hum", "llm": "large", "permission_mode": "plan"}
    done = start(task="hum", llm=large, tools=[], permission_mode="accept_edits")
    assert done == {"success": True, "output": "large with []", **asked}
    assert start("fail") == {
        "success": False,
        "error": "subagent failed: TimeoutError: the kettle never boiled",
        "output": None,
    }
    assert start(play(call("stamp", path=str(tmp_path / "page"))))["output"].startswith("Denied")
    assert "no agent to copy" in spawn("hum")["error"]

    id = asyncio.run(start.acall(play(call("hold", until=str(tmp_path / "gate"))), background=True))["job_id"]
    assert result(id) == {"success": True, "job_id": id, "status": "running"}
    stamp(tmp_path / "gate")
    assert result(id, wait=True)["result"]["output"] == "released"
    assert result("nothing") == {"success": False, "job_id": "nothing", "error": "Job 'nothing' not found"}


@pytest.mark.parametrize(("max_depth", "reached"), [(0, 0), (1, 1), (2, 2)])
def test_plain_code_counts_as_the_root(tmp_path, max_depth, reached):
    task = "the bottom"
    for _ in range(3):
        task = play(call("stamp", path=str(tmp_path / "page")), spawning(task))
    assert "depth limit" in json.dumps(subagent_tools(quiet, max_depth=max_depth)[0](task))
    assert len(lines(tmp_path / "page")) == reached


def test_in_a_process_a_paused_background_child_goes_on_with_its_parent(tmp_path):
    thrifty = foreman.copy(reporter=None, store=FileStore(tmp_path))
    task = play(call("splurge"), call("look"))
    prompt = play(spawning(task, background=True), call("subagent_result", job_id=JOB_ID, wait=True))
    with pytest.raises(JobPaused):
        thrifty.run(State(id="shift", messages=[Message.user(prompt)]), Limits(budget=0.5))
    state = FileStore(tmp_path).load("shift")
    assert json.loads(thrifty.run(state))["result"]["output"] == "saw the shelf"
    assert 1 < state.usage.cost < 2
