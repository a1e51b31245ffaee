"""An agent as a tool: what its parent is told, and what code can see afterwards."""

import asyncio
import concurrent.futures

import pytest
from pydantic import BaseModel

from fleet import (
    Agent,
    FileStore,
    Limits,
    Message,
    State,
    StoppedByError,
    StoppedByFinish,
    StoppedByLimit,
    StoppedByPermission,
    StoppedByUntil,
    ToolError,
    Usage,
    agent_factory,
    finish,
    report_usage,
    tool,
)
from fleet.permissions import AllowByDefault, DenyByName
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import act, actor, call, children, hold, look, play, results, stamp


@tool
def hand_in(answer: str) -> str:
    """Ends the run"""
    finish(answer)
    return "handed in"


@tool
def refuse() -> str:
    """Fails in a way that the model can handle"""
    raise ToolError("the shop is shut")


def missing_key(error: KeyError) -> str:
    return f"no such key: {error}"


@tool(exception_handler=missing_key)
def trip(over: str) -> str:
    """Raises"""
    raise KeyError(over) if over == "key" else OSError("the disk fell off")


@tool
def translate() -> str:
    """Calls a model by itself"""
    report_usage(Usage(input_tokens=700, output_tokens=30, requests=1, cost=0.25, provider="acme", model="babel"))
    return "bonjour"


clerk = actor("clerk", look, hold, stamp, hand_in, refuse, trip, translate)
hasty = actor("hasty", look, limits=Limits(max_turns=2))
barred = actor("barred", stamp, permissions=[DenyByName("stamp", reason="no ink", stop=True), AllowByDefault()])
volunteer = actor("volunteer", model=FakeModel(act, name="unpriced"))
chief = actor("chief", clerk, hasty, barred, volunteer, actor("deputy", clerk))


@pytest.mark.parametrize(("options", "lacking"), [({"name": "a"}, "description"), ({"description": "d"}, "name")])
def test_an_agent_in_tools_needs_a_name_and_a_description(options, lacking):
    with pytest.raises(ValueError, match=f"needs a {lacking}"):
        actor("parent", Agent(FakeModel(["hi"]), **options))


def test_a_child_sees_only_its_prompt_and_the_parent_only_its_answer(place):
    state = place.run(chief, play(call("clerk", prompt=play(call("look", at="the ledger")))))
    (result,), (child,) = results(state), children(state)
    assert (result.outcome, result.content, state.answer) == ("done", "saw the ledger", "saw the ledger")
    assert (len(state.messages), len(child.messages)) == (4, 4)
    assert child.messages[0].text == result.call.args["prompt"]
    assert (child.parent_id, child.parent_call_id, state.parent_id) == (state.id, result.call.id, None)
    assert child.stopped == StoppedByUntil("waiting_for_user")
    assert results(child)[0].child_ids == ()


def test_children_that_are_called_together_work_concurrently(place, tmp_path):
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    meet = [play(call("stamp", path=a), call("hold", until=b)) for a, b in ((first, second), (second, first))]
    assert place.run(chief, play([call("clerk", prompt=each) for each in meet])).answer == "released | released"


@pytest.mark.parametrize(
    ("name", "prompt", "told", "outcome", "stopped", "status"),
    [
        ("clerk", play(call("hand_in", answer="42"), call("look")), "42", "done", StoppedByFinish(), "done"),
        (
            "hasty",
            play(*[call("look")] * 5),
            "Working on step 2.\n\n(hasty stopped after 2 turns before finishing)",
            "done",
            StoppedByLimit(2),
            "stopped",
        ),
        (
            "barred",
            play(call("stamp", path="never")),
            "(barred was stopped by the user: no ink)",
            "done",
            StoppedByPermission("no ink"),
            "stopped",
        ),
        (
            "clerk",
            "fail",
            "(clerk failed: TimeoutError: the kettle never boiled)",
            "error",
            StoppedByError("TimeoutError: the kettle never boiled"),
            "failed",
        ),
    ],
    ids=["finish", "turn limit", "permission", "exception"],
)
def test_the_parent_is_told_how_its_child_ended_and_goes_on(place, name, prompt, told, outcome, stopped, status):
    state = place.run(chief, play(call(name, prompt=prompt)))
    assert (state.status, state.answer, results(state)[0].outcome) == ("done", told, outcome)
    assert [(child.stopped, child.status) for child in children(state)] == [(stopped, status)]


def test_mistakes_and_handled_exceptions_go_back_to_the_model(place):
    calls = [call("refuse"), call("trip", over="key"), call("trip"), call("juggle")]
    state = place.run(clerk, play(calls))
    assert [result.outcome for result in results(state)] == ["error"] * 4
    shut, key, invalid, unknown = state.answer.split(" | ")
    assert (shut, key) == ("the shop is shut", "no such key: 'key'")
    assert "over: Field required" in invalid and "no tool named juggle" in unknown


def test_any_other_exception_of_a_tool_ends_its_run(place):
    state = place.run(clerk, play(call("trip", over="a cable")))
    assert (state.status, state.error) == ("failed", "OSError: the disk fell off")


def test_only_direct_children_can_be_opened(place):
    state = place.run(chief, play(call("deputy", prompt=play(call("clerk", prompt="tea")))))
    deputy = asyncio.run(state.achild(state.child_ids[0]))
    assert deputy.child(deputy.child_ids[0]).answer == "heard tea"
    for id in (deputy.child_ids[0], state.id, "nobody"):
        with pytest.raises(KeyError):
            state.child(id)


def test_usage_covers_the_tree_with_failed_children_and_what_tools_report(place):
    failing = play(call("translate"), call("trip", over="a cable"))
    usage = place.run(chief, play(call("clerk", prompt=failing))).usage
    acme, fake = usage.breakdown
    assert (acme.provider, acme.model, acme.input_tokens, acme.cost) == ("acme", "babel", 700, 0.25)
    assert (fake.requests, usage.requests, usage.input_tokens) == (4, 5, 700 + fake.input_tokens)
    assert usage.cost == pytest.approx(0.25 + (fake.input_tokens + 5 * fake.output_tokens) / 1e6)


def test_one_model_without_a_price_makes_the_cost_unknown(place):
    usage = place.run(chief, play(call("volunteer", prompt="tea"))).usage
    assert usage.cost is None
    assert [part.cost is None for part in usage.breakdown] == [False, True]


@tool
async def ask_all(prompts: list[str]) -> list[str]:
    """Runs several agents at once"""
    return await asyncio.gather(*(clerk.arun(prompt) for prompt in prompts))


@tool
def ask_one(prompt: str, forgive: bool = False) -> str:
    """Runs an agent that is made on the spot"""
    try:
        return actor("temp", look).run(prompt)
    except TimeoutError as error:
        if forgive:
            raise ToolError(f"gave up: {error}") from None
        raise


@tool
def ask_aside(prompt: str) -> str:
    """Runs an agent in a thread of its own"""
    with concurrent.futures.ThreadPoolExecutor() as threads:
        return threads.submit(clerk.copy(reporter=None).run, prompt).result()


@tool
def chat() -> int:
    """Keeps one conversation going with an agent"""
    clerk.run(state := State(messages=[Message.user("hello")]))
    state.add_message(Message.user("goodbye"))
    clerk.run(state)
    return len(state.messages)


class OutOfTea(Exception):
    pass


async def apologise(error: OutOfTea) -> str:
    return f"sorry, {error}"


waiter = actor("waiter", model=FakeModel(lambda request: OutOfTea("no leaves")))


@tool(exception_handler=apologise)
def order_tea() -> str:
    """Runs an agent that raises an exception of the app's own"""
    return waiter.run("tea")


host = actor("host", ask_all, ask_one, ask_aside, chat, order_tea)


def test_runs_started_inside_a_tool_are_children_of_that_call(place):
    state = place.run(host, play([call("ask_all", prompts=["a", "b", "a"]), call("ask_one", prompt="c")]))
    assert state.answer == '["heard a","heard b","heard a"] | heard c'
    assert [child.answer for child in children(state)] == ["heard a", "heard b", "heard a", "heard c"]
    gathered, single = (result.call.id for result in results(state))
    assert [child.parent_call_id for child in children(state)] == [gathered] * 3 + [single]
    assert state.usage.requests == 6


@pytest.mark.parametrize(("forgive", "status"), [(True, "done"), (False, "failed")])
def test_the_exception_of_a_run_inside_a_tool_is_that_tools_to_handle(place, forgive, status):
    state = place.run(host, play(call("ask_one", prompt="fail", forgive=forgive)))
    assert state.status == status
    assert "the kettle never boiled" in results(state)[0].content


def test_that_exception_keeps_its_class_even_from_another_worker(place):
    assert place.run(host, play(call("order_tea"))).answer == "sorry, no leaves"


def test_a_tool_can_continue_a_state_without_changing_the_earlier_child(place):
    state = place.run(host, play(call("chat")))
    assert (state.answer, [len(child.messages) for child in children(state)]) == ("4", [2, 4])


@pytest.mark.parametrize("place", ["process"], indirect=True)  # a worker refuses it
def test_a_run_in_a_thread_that_the_tool_made_is_no_child(place):
    state = place.run(host, play(call("ask_aside", prompt="psst")))
    assert (state.answer, state.child_ids, state.usage.requests) == ("heard psst", (), 2)


def test_a_state_goes_on_with_a_new_message_and_keeps_its_children(place):
    state = place.run(chief, play(call("clerk", prompt="first")))
    state.add_message(Message.user(play(call("clerk", prompt="second"))))
    state = place.run(chief, state)
    assert [state.child(id).answer for id in state.child_ids] == ["heard first", "heard second"]
    assert (len(state.messages), state.usage.requests) == (8, 6)


def test_a_long_conversation_can_still_open_its_first_child():
    quiet = chief.copy(reporter=None)
    quiet.run(state := State(messages=[Message.user(play(call("clerk", prompt="first")))]))
    brief = quiet.copy(model=FakeModel(lambda request: "yes"))
    for _ in range(1100):
        state.add_message(Message.user("more"))
        brief.run(state)
    assert children(state)[0].answer == "heard first"


def test_one_state_cannot_be_run_twice_at_once():
    async def twice(state):
        return await asyncio.gather(*(clerk.copy(reporter=None).arun(state) for _ in range(2)), return_exceptions=True)

    first, second = asyncio.run(twice(State(messages=[Message.user("tea")])))
    assert (first, type(second)) == ("heard tea", ValueError)


def test_a_copy_changes_only_what_it_is_told_to():
    quick = chief.copy(model=FakeModel([tool_call("clerk", prompt="x"), "ok"]), reporter=None)
    assert (quick.run("go"), quick.model.remaining, quick.tools, quick.name) == ("ok", 0, chief.tools, "chief")
    assert chief.model is not quick.model


@agent_factory
def archivist(folder):
    return actor("archivist", clerk, store=FileStore(folder))


def test_a_store_keeps_the_whole_tree_and_a_loaded_child_can_go_on(place, tmp_path):
    ran = place.run(archivist(folder=str(tmp_path)), play(call("clerk", prompt="file this")))
    store = FileStore(tmp_path)
    state = store.load(ran.id)
    assert (state.answer, state.usage) == ("heard file this", ran.usage)
    assert [(info.name, info.parent_id) for info in store.list()] == [("archivist", None), ("clerk", ran.id)]
    child = state.child(state.child_ids[0])
    child.add_message(Message.user("and this"))
    assert clerk.copy(store=store, reporter=None).run(child) == "heard and this"
    assert len(FileStore(tmp_path).load(child.id).messages) == 4


class Estimate(BaseModel):
    days: int


estimator = actor("estimator", model=FakeModel(lambda r: {"days": 3 if r.turn else "a few"}), output=Estimate)


@tool
async def double(task: str) -> int:
    """Works with a typed answer"""
    return (await estimator.arun(task)).days * 2


planner = actor("planner", estimator, double)


def test_typed_answers_are_checked_and_keep_their_type_everywhere(place):
    alone = place.run(estimator, "a shed")
    assert (alone.answer, alone.turn) == (Estimate(days=3), 2)
    state = place.run(planner, play([call("estimator", prompt="a shed"), call("double", task="a barn")]))
    assert state.answer == '{"days":3} | 6'
    assert [child.answer for child in children(state)] == [Estimate(days=3)] * 2
