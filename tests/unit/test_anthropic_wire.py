"""What travels to and from the Messages API, and replies that no well-behaved server sends."""

import gzip
import json

import anthropic
import pytest

from fleet import Agent, Anthropic, JobPaused, Message, Reporter, State
from tests.integrations.local_server import LocalServer, in_turn

USAGE = {"input_tokens": 10, "output_tokens": 5}


def message(text):
    return {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": USAGE}


def stream(*pieces):
    events = [
        {"type": "message_start", "message": {"content": [], "usage": USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}} for p in pieces),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
    ]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return 200, body.encode(), {"content-type": "text/event-stream"}


def run_against(*replies, reporter=None):
    state = State(messages=[Message.user("Go")])
    with LocalServer(in_turn(*replies)) as server:
        Agent(Anthropic("claude-haiku-5-5", base_url=server.url, api_key="local"), reporter=reporter).run(state)
    return state


@pytest.mark.parametrize("key", ["local", " local\n"])
def test_every_request_has_the_headers_that_the_sdk_would_send(key):
    with LocalServer(in_turn(message("Hello"))) as server:
        with anthropic.Anthropic(base_url=server.url, api_key=key) as client:
            client.post("/v1/messages", body={}, cast_to=object)
        usual = server.received.pop().headers
        agent = Agent(Anthropic("claude-haiku-5-5", base_url=server.url, api_key=key), reporter=None)
        for prompt in ("Go", "Go further"):
            agent.run(prompt)
    assert [each.json["messages"][0]["content"] for each in server.received] == ["Go", "Go further"]
    for each in server.received:
        assert each.path == "/v1/messages"
        for name in ("authorization", "x-api-key", "anthropic-version", "content-type", "accept", "host"):
            assert each.headers.get(name) == usual.get(name)


def test_compressed_replies_and_errors_are_read():
    def packed(status, body):
        return status, gzip.compress(json.dumps(body).encode()), {"content-encoding": "gzip"}

    assert run_against(packed(200, message("Hello"))).answer == "Hello"
    with pytest.raises(JobPaused, match="401: No such key"):
        run_against(packed(401, {"type": "error", "error": {"type": "authentication_error", "message": "No such key"}}))


def test_half_a_character_is_replaced_and_the_reply_is_paid_for_once():
    state = run_against(message("Hi \ud83d, 🌊"))
    assert (state.answer, state.usage.requests, state.usage.presumed_cost) == ("Hi \ufffd, 🌊", 1, 0)


def test_a_character_that_a_stream_splits_is_joined():
    class Ear(Reporter):
        def on_text(self, state, chunk):
            heard.append(chunk.encode())

    heard = []
    assert run_against(stream("Hi \ud83c", "\udf0a \ud83d"), reporter=Ear()).answer == "Hi 🌊 \ufffd"
    assert heard == [text.encode() for text in ("Hi ", "🌊 ", "\ufffd")]


@pytest.mark.parametrize("reply", [b"<html>", [], {**message("x"), "content": ["x"]}, {**message("x"), "usage": None}])
def test_a_reply_of_the_wrong_shape_is_presumed_billed_and_asked_for_again(reply):
    state = run_against(reply, message("Hello"))
    assert state.answer == "Hello" and state.usage.presumed_cost > 0
