"""Runs and chats that outgrow their context window."""

import os
import re
import signal
from pathlib import Path

import pytest

from fleet import Agent, Cluster, Limits, Message, State, agent_factory, tool
from fleet.core.compaction import SUMMARY_SYSTEM
from fleet.models import Completion
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import APP, PRICE, actor, call, play

WINDOW, LONG = 8000, Limits(max_turns=1000)


@tool(read_only=True)
def page(number: int) -> str:
    return f"code {number * 7} on page {number}. " + "filler " * 300


@tool(read_only=True)
async def remembered(state: State) -> list[int]:
    return [len(state.recent), len(state.history)]


def is_valid(messages):
    """Roles alternate, and each call has its result in the next message."""

    def ids(message, kind, key):
        return [block[key] for block in message.content if isinstance(block, dict) and block["type"] == kind]

    pairs = zip(messages[1::2], messages[2::2], strict=True)
    answered = all(ids(asked, "tool_use", "id") == ids(told, "tool_result", "tool_use_id") for asked, told in pairs)
    return answered and [message.role for message in messages] == ["user", "assistant"] * (len(messages) // 2) + [
        "user"
    ]


def read_all(request):
    if request.setup.system == SUMMARY_SYSTEM:
        return f"notes on {request.prompt.count('[call ')} calls"
    assert is_valid(request.messages) and request.prompt.startswith("Read ")
    left = int(request.prompt.split()[1]) - request.turn
    if left > 0:
        assert not request.turn or f"page {request.turn - 1}." in request.messages[-1].content[0]["content"]
        return [f"At page {request.turn}.", tool_call("page", number=request.turn)]
    if left == 0:
        again = tool_call("read_result", call_id="call_3_1"), tool_call("read_result", search="ON PAGE 5.")
        return [*again, tool_call("remembered")]
    return [block["content"][:70] + "|" for block in request.messages[-1].content]


@agent_factory
def reader(compaction=True):
    model = FakeModel(read_all, context_window=WINDOW, price=PRICE)
    return Agent(model, name="reader", description="Reads", tools=[page, remembered], compaction=compaction)


def test_a_long_run_keeps_its_task_and_latest_turns_and_can_read_an_early_result_again(place):
    state = place.run(reader(), "Read 150 pages", LONG)
    early, found, sizes, _ = state.answer.split("|")
    assert early.startswith("code 21 on page 3.") and found.startswith('[call_id="call_5_1", offset=0] code 35')
    in_memory, whole = map(int, re.findall(r"\d+", sizes))
    assert whole > 300 and (in_memory < 40 if place.distributed else in_memory == whole)
    kinds = [entry.kind for entry in state.history]
    assert kinds.count("tool_result") == 153 and 5 < kinds.count("compaction") < 40
    assert 0 < kinds.count("usage") < kinds.count("compaction")  # most need no summary
    assert state.usage.requests == state.turn + kinds.count("usage")


def test_without_compaction_a_full_window_stops_the_run_with_its_latest_text(place):
    state = place.run(reader(compaction=False), "Read 150 pages", LONG)
    assert (state.status, state.stopped.limit) == ("stopped", "context_window")
    assert state.answer == f"At page {state.turn - 1}."


above_reader = actor("above_reader", reader(compaction=False).copy(limits=LONG))


def test_the_parent_of_a_run_that_cannot_fit_gets_its_latest_text(place):
    answer = place.run(above_reader, play(call("reader", prompt="Read 150 pages"))).answer
    assert re.fullmatch(r"At page \d+\.\s+\(reader filled its context window before finishing\)", answer)


@agent_factory
def dying_reader(marker):
    def script(request):
        if request.setup.system == SUMMARY_SYSTEM and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return read_all(request)

    return reader().copy(model=FakeModel(script, context_window=WINDOW))


def test_a_worker_that_dies_while_it_summarises_loses_nothing(tmp_path):
    with Cluster.local(APP, workers=1, directory=tmp_path) as cluster:
        state = cluster.submit(dying_reader(marker=str(tmp_path / "died")), "Read 100 pages", LONG).result(100)
    pages = [
        entry.call.args["number"]
        for entry in state.history
        if entry.kind == "tool_result" and "number" in entry.call.args
    ]
    assert (tmp_path / "died").exists() and pages == list(range(100)) and state.answer.startswith("code 21 on page 3.")


def chat(request):
    if request.setup.system == SUMMARY_SYSTEM:
        return re.findall(r"The cat is \w+", request.prompt)[0]
    assert is_valid(request.messages)
    said = {
        "type": "text",
        "text": f"{request.messages[-1].text[:11]} {re.findall(r'The cat is .....', str(request.messages))[:1]}",
    }
    return Completion([said, {"type": "text", "text": " chatter" * 200}], "end_turn")


chatter = Agent(FakeModel(chat, context_window=WINDOW))


def test_a_chat_that_outgrows_the_window_goes_on_from_a_summary(place):
    state = State()
    for number in range(25):
        state.add_message(Message.user(f"Question {number:02}. " + ("The cat is Misha." if number == 1 else "")))
        state = place.run(chatter, state)
    assert state.answer.startswith("Question 24 ['The cat is Misha']")
    assert state.messages[0].text.startswith("Question 00") and len(state.messages) < 40
    assert sum(entry.kind == "message" for entry in state.history) == 25


class Boastful(FakeModel):
    """Its window is smaller than it is listed with."""

    context_window = 200_000


@pytest.mark.parametrize("summary", ["notes", tool_call("page", number=0)], ids=["summary", "no summary"])
def test_a_prompt_that_the_provider_finds_too_long_is_compacted_and_sent_again(summary):
    model = Boastful(lambda r: summary if r.setup.system == SUMMARY_SYSTEM else read_all(r), context_window=WINDOW)
    answer = Agent(model, tools=[page, remembered], reporter=None).run("Read 120 pages", LONG)
    assert answer.startswith("code 21 on page 3.")


def test_a_first_prompt_that_cannot_fit_stops_the_run_and_says_why():
    state = State(messages=[Message.user("Read 1 page" + " now" * WINDOW)])
    assert reader().copy(reporter=None).run(state) is None
    assert state.stopped.limit == "context_window" and "too long" in state.stop.detail
