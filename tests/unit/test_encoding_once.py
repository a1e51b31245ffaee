"""A run's messages are encoded once, and its requests are what they would be if they were encoded afresh."""

import json
import random

import pytest

from fleet import Message, State
from fleet.core.messages import Setup
from fleet.models import Request
from fleet.models.anthropic.body import body_of, pieces_of
from fleet.models.blocks import THINKING_DROPPED
from fleet.models.hosted import Remedy

SETUP = Setup("Be brief.", [{"name": "look", "description": "Looks", "input_schema": {"type": "object"}}])


def pieces(state, kept, remedies=frozenset(), probably_last=False):
    request = Request(state, SETUP, 100, {}, probably_last=probably_last, kept=kept)
    return pieces_of(body_of("claude", request, True, remedies, False), request)


def turn(dice, number):
    thought = {"type": "thinking", "thinking": f"Hm {number}", "signature": "s"}
    search = {"type": "server_tool_use", "id": f"s{number}", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": f"s{number - 1}", "content": []}
    extras = dice.choice([[], [], [thought], [thought], [THINKING_DROPPED], [search], [found]])
    call = {"type": "tool_use", "id": f"c{number}", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": f"é{number}"}
    said, answer = dice.choice([([call], [result]), ([{"type": "text", "text": " "}], "Go on")])
    return [{"role": "assistant", "content": [*extras, *said]}, {"role": "user", "content": answer}]


@pytest.mark.parametrize("seed", range(20))
def test_what_was_kept_from_earlier_requests_changes_no_byte(seed):
    dice, state, kept = random.Random(seed), State(messages=[Message.user("Go")]), {}
    for number in range(15):
        state.transcript += turn(dice, number)
        if dice.random() < 0.1:  # as a compaction does
            state.transcript = [state.transcript[0], *state.transcript[-2:]]
        options = {Remedy.DROP_THINKING} if dice.random() < 0.1 else set(), dice.random() < 0.2
        body = b"".join(pieces(state, kept, *options))
        assert body == b"".join(pieces(state, {}, *options)) and json.loads(body)["model"] == "claude"


def test_an_earlier_message_is_not_encoded_again():
    state, kept = State(messages=[Message.user("Go")]), {}
    state.transcript += turn(random.Random(1), 0)
    (first,) = [piece for piece in pieces(state, kept) if b'"Go"' in piece]
    state.transcript += turn(random.Random(1), 1)
    assert any(piece is first for piece in pieces(state, kept))
