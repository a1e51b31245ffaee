"""Mistakes of models and of the user's code, none of which may end a run wrongly or leave it stuck."""

import json
import multiprocessing
import sys
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from fleet import Agent, Message, Reporter, State, ToolCall, agent_tool, parallelize, tool
from fleet.permissions import AllowByDefault, Denied, Permission
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import actor, call, look, play, results

HALF = "launch \ud83d"


class Slot(BaseModel):
    day: str


def scrape(shape: str):
    return {"text": HALF, "dict": {HALF: [HALF]}, "model": Slot.model_construct(day=HALF)}[shape]


def pass_on() -> str:
    return actor("reader").run(HALF)


scraper = actor("scraper", scrape, parallelize(scrape), pass_on)


def test_half_an_emoji_becomes_the_replacement_character(place):
    calls = [call("scrape", shape=shape) for shape in ("text", "dict", "model")]
    state = place.run(scraper, play([*calls, call("scrape_batch", items=["text"]), call("pass_on")]))
    assert ["launch \ufffd" in result.content for result in results(state)] == [True] * 5


def book(slot: Slot, others: list[Slot] | None = None, note: str | dict = "") -> str:
    return f"{slot.day} {[other.day for other in others or ()]} {note!r}"


class NoSundays(Permission):
    def check(self, call, tool):
        return Denied("closed") if call.args["slot"]["day"] == "Sun" else None


booker = actor("booker", book, permissions=[NoSundays(), AllowByDefault()])


def test_arguments_sent_as_json_text_are_decoded_before_the_rules_see_them_unless_text_is_wanted(place):
    monday, sunday = json.dumps({"day": "Mon"}), json.dumps({"day": "Sun"})
    calls = [call("book", slot=monday, others=json.dumps([monday]), note="{}"), call("book", slot=sunday)]
    assert place.run(booker, play(calls)).answer == "Mon ['Mon'] '{}' | Denied: closed"


def repeat_ids(request):
    calls = [ToolCall("look", {"at": f"{request.turn}{letter}"}, "same") for letter in "ab"]
    return calls if request.turn < 2 else "done"


repeater = Agent(FakeModel(repeat_ids), tools=[look])


def test_calls_with_the_same_id_each_get_their_own_result(place):
    found = [entry for entry in place.run(repeater, "Go").history if entry.kind == "tool_result"]
    assert sorted(result.content for result in found) == ["saw 0a", "saw 0b", "saw 1a", "saw 1b"]
    assert len({result.call_id for result in found}) == 4


def in_hint(limit: Annotated[int, Field(default=5, description="How many")]):
    return limit


def as_default(limit: int = Field(5, description="How many")):
    return limit


def as_note(limit: Annotated[int, "How many"] = 5):
    return limit


@pytest.mark.parametrize("function", [in_hint, as_default, as_note])
def test_a_default_and_a_description_are_found_wherever_they_are_written(function):
    assert tool(function).schema["properties"]["limit"]["description"] == "How many"
    assert tool(function).parse({}) == {"limit": 5}


class Leaving(Permission):
    def check(self, call, tool):
        sys.exit(3)


async def leave():
    sys.exit(3)


exits = {
    "validate": actor("quitter", look, validate=lambda answer, state: sys.exit(3)),
    "rule": actor("quitter", look, permissions=[Leaving()]),
    "async_tool": actor("quitter", tool(leave, name="look")),
    "factory": agent_tool(name="quitter", description="Exits", input=Slot, create_agent=lambda: sys.exit(3)),
}
globals().update({f"above_{where}": actor(f"above_{where}", below) for where, below in exits.items()})


@pytest.mark.parametrize("where", exits)
def test_an_exit_in_the_users_code_ends_the_tree_and_nothing_else(place, where):
    state = State(messages=[Message.user(play(call("quitter", prompt=play(call("look")), day="Mon")))])
    try:
        state = place.run(globals()[f"above_{where}"], state)
    except SystemExit as error:
        assert (error.code, place.distributed) == (3, False)
    assert (state.status, state.error) == ("failed", "SystemExit: 3")
    assert place.run(scraper, "again").answer == "heard again"


class Quitting(Reporter):
    def on_run_end(self, state, error):
        sys.exit(3)


above_reporter = actor("above_reporter", actor("child", reporter=Quitting()))


def test_an_exit_in_a_reporter_costs_the_run_nothing(place):
    assert place.run(above_reporter, play(call("child", prompt="you"))).answer == "heard you"


windbag = actor("windbag", model=FakeModel(lambda request: request.prompt + "\n" * 3000))
listener = actor("listener", parallelize(windbag))


def test_answers_that_together_pass_the_limit_of_a_result_are_each_cut_and_stay_whole_in_their_runs(monkeypatch):
    monkeypatch.setattr("fleet.core.results.LARGEST_TEXT", 20_000)
    monkeypatch.setattr(sys.modules[type(parallelize(windbag)).__module__], "LARGEST_TEXT", 20_000)
    state = State(messages=[Message.user(play(call("windbag_batch", items=list("abcdefgh"))))])
    listener.copy(reporter=None).run(state)
    assert [entry["output"][0] for entry in json.loads(results(state)[0].content)] == list("abcdefgh")
    assert [len(state.child(id).answer) for id in state.child_ids] == [3001] * 8


unreportable = agent_tool(name="child", description="Helps", input=Slot, create_agent=lambda: actor("child"))
unreportable.report = lambda args, children: 1 / 0
above_unreportable = actor("above_unreportable", unreportable)


def test_an_error_that_comes_again_while_a_run_ends_still_ends_it(place):
    state = place.run(above_unreportable, play(call("child", day="Mon")))
    assert (state.status, state.calls) == ("failed", {})
    assert "ZeroDivisionError" in state.error and state.child(state.child_ids[0]).status == "done"


def test_a_sync_tool_takes_a_bounded_number_of_threads(monkeypatch):
    monkeypatch.setenv("FLEET_TOOL_THREADS", "3")
    together, inside, most = threading.Barrier(3, timeout=60), [], []

    @tool(timeout=60)
    def bounded_query() -> str:
        inside.append(None)
        most.append(len(inside))
        together.wait()
        inside.pop()
        return "row"

    model = FakeModel([[tool_call("bounded_query")] * 30, "done"])
    assert Agent(model, tools=[bounded_query], reporter=None).run("Go") == "done"
    assert (len(most), max(most)) == (30, 3)


def test_sync_tools_that_wait_for_subagents_leave_their_threads_to_them(monkeypatch):
    monkeypatch.setenv("FLEET_TOOL_THREADS", "1")

    def descend(levels: int) -> str:
        return diver.run(play(call("descend", levels=levels - 1))) if levels else "bottom"

    diver = actor("diver", descend, reporter=None)
    assert diver.run(play(call("descend", levels=2))) == "bottom"


def test_a_forked_process_runs_sync_tools_and_a_tool_runs_a_process_pool():
    def use_a_pool() -> str:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return str(sum(pool.map(abs, [-1, -2])))

    agent = actor("forker", use_a_pool, look, reporter=None)
    assert agent.run(play(call("use_a_pool"))) == "3"
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(agent.run(play(call("look"))) != "saw the shelf")
    )
    child.start()
    child.join(100)
    child.kill()
    assert child.exitcode == 0
