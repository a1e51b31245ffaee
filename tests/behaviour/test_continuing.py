"""A State that is run again: as a chat, by another agent, or inside a tool."""

import pytest

from fleet import Agent, Limits, Message, Revise, State
from fleet.models import Completion
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import PRICE, actor, call, children, look, play


def follow_up(state, text):
    state.add_message(Message.user(text))
    return state


clerk = Agent(
    FakeModel(lambda request: tool_call("look") if request.turn else "Order 17 is refunded."),
    tools=[look],
    limits=Limits(max_turns=2),
)


def test_a_question_that_is_cut_off_does_not_get_the_answer_before_it(place):
    state = place.run(clerk, follow_up(place.run(clerk, "Order 17?"), "Order 18?"))
    assert (state.status, state.answer) == ("stopped", None)


def refuse(answer, state):
    raise Revise("No.")


sloppy = Agent(FakeModel(lambda request: "wrong"), validate=refuse, limits=Limits(max_turns=2))


def test_an_answer_that_was_sent_back_is_not_given_when_the_turns_run_out(place):
    state = place.run(sloppy, "Go")
    assert (state.status, state.answer) == ("stopped", None)


def think_aloud(request):
    thoughts = sum(block["type"] == "thinking" for m in request.messages[1::2] for block in m.content)
    said = f"{request.setup.system} {[spec['name'] for spec in request.setup.tools][:1]} {thoughts}"
    thinking = {"type": "thinking", "thinking": "hm", "signature": "s"}
    return Completion([thinking, {"type": "text", "text": said}], "end_turn")


first_thinker = Agent(FakeModel(think_aloud), system="first")
second_thinker = Agent(FakeModel(think_aloud), system="second", tools=[look])


@pytest.mark.parametrize(("agent", "sent"), [(first_thinker, "first [] 1"), (second_thinker, "second ['look'] 0")])
def test_earlier_thinking_is_dropped_only_for_another_agents_prompt_and_tools(place, agent, sent):
    state = place.run(agent, follow_up(place.run(first_thinker, "One"), "Two"))
    assert state.answer == sent
    assert sum("thinking" in str(entry.blocks) for entry in state.history if entry.kind == "reply") == 2


def chat() -> str:
    friend, state = Agent(FakeModel(lambda request: "yes", price=PRICE)), State()
    for question in ("One?", "Two?", "Three?"):
        friend.run(follow_up(state, question))
    return str(state.usage.requests)


chatter = actor("chatter", chat)


def test_a_state_that_is_continued_inside_a_tool_keeps_its_usage_and_counts_once_in_the_tree(place):
    state = place.run(chatter, play(call("chat")))
    assert (state.answer, state.usage.requests, len(children(state))) == ("3", 5, 3)
