"""What becomes of each kind of reply from the Messages API. Every test runs unstreamed and streamed."""

import pytest
from pydantic import BaseModel

from fleet import Agent, Anthropic, FleetError, Message, Reporter, State, StoppedByLimit, nested_turns, web_search
from fleet.permissions import AllowByName, DenyByName
from fleet.testing.server import Call, Cited, Page, Reply, ScriptedServer, Thinking, WebSearch

PAGE = Page("https://example.com/tides", "Tides", "High water is at noon.")


class Ear(Reporter):
    def __init__(self):
        self.chunks = []

    def on_text(self, state, chunk):
        self.chunks.append(chunk)


class Exchange:
    """One run against a server that gives these replies in turn."""

    def __init__(self, server, streamed):
        self.server, self.ear, self.noted = server, Ear() if streamed else None, []
        self.state = State(messages=[Message.user("When is high water?")])

    def __call__(self, *replies, **options):
        def note(text: str) -> str:
            self.noted.append(text)
            return "noted"

        self.server.replies[:] = replies
        model = Anthropic("claude-haiku-5-5", base_url=self.server.url, api_key="scripted")
        return Agent(model, tools=[note, web_search()], reporter=self.ear, **options).run(self.state)

    @property
    def bodies(self):
        return [request.body for request in self.server.requests]


@pytest.fixture(params=[False, True], ids=["unstreamed", "streamed"])
def exchange(request):
    replies = []
    with ScriptedServer(lambda _: replies.pop(0)) as server:
        server.replies = replies
        yield (exchange := Exchange(server, request.param))
        assert server.violations == []
        assert bool(exchange.bodies[0].get("stream")) == request.param


@pytest.mark.parametrize(("reason", "text"), [("end_turn", "At noon."), ("stop_sequence", "At noon"), ("end_turn", "")])
def test_a_finished_reply_is_the_answer_even_if_it_is_empty(exchange, reason, text):
    assert exchange(Reply([text] if text else [], reason)) == text
    assert (exchange.state.status, exchange.state.usage.requests) == ("done", 1)


def test_blocks_go_back_exactly_as_they_came(exchange):
    novel = {"type": "redacted_thinking", "data": "c2VhbGVk", "field_of_the_future": [1, None]}
    first = [Thinking("Look it up."), novel, WebSearch("tides", [PAGE]), Cited("At noon 🌊", PAGE)]
    assert exchange([*first, Call("note", {"text": 'é "noon"\n'})], "At noon.") == "At noon."
    sent_back = exchange.bodies[1]["messages"][1]["content"]
    assert sent_back == exchange.state.history[1].blocks
    thinking, sealed, search, found, cited, _ = sent_back
    assert (thinking["thinking"], bool(thinking["signature"]), sealed) == ("Look it up.", True, novel)
    assert (search["input"], found["content"]) == ({"query": "tides"}, first[2].result())
    assert (cited, exchange.noted) == (first[3].block(), ['é "noon"\n'])
    assert exchange.state.usage.cost == pytest.approx(exchange.server.bill.dollars)
    if exchange.ear:
        assert "".join(exchange.ear.chunks) == "At noon 🌊At noon."


def test_a_providers_own_tool_shows_in_the_turns(exchange):
    exchange([WebSearch("tides", [PAGE]), WebSearch("moon", error="unavailable"), "At ", Cited("noon.", PAGE)])
    parts = nested_turns(exchange.state)[1]["parts"]
    assert [(part["kind"], part.get("status", part.get("text"))) for part in parts] == [
        ("provider_tool", "done"),
        ("provider_tool", "error"),
        ("text", "At noon."),
    ]


def test_a_paused_turn_is_sent_back_and_goes_on(exchange):
    assert exchange(Reply(WebSearch("tides", [PAGE]), "pause_turn"), "At noon.") == "At noon."
    assert [message["role"] for message in exchange.bodies[1]["messages"]] == ["user", "assistant"]
    assert [message.role for message in exchange.state.messages] == ["user", "assistant"]


def test_a_cut_off_reply_is_asked_for_again_with_more_room_and_its_calls_do_not_run(exchange):
    assert exchange(Reply(["First", Call("note", {"text": "half"})], "max_tokens"), "At noon.") == "At noon."
    first, second = exchange.bodies
    assert (first["max_tokens"], second["max_tokens"], second["messages"]) == (8192, 32768, first["messages"])
    assert (exchange.noted, exchange.state.usage.requests) == ([], 2)


def test_a_reply_that_never_fits_stops_the_run(exchange):
    assert exchange(*[Reply("On and on", "max_tokens")] * 3) == "On and on"
    assert (exchange.state.status, exchange.state.stopped) == ("stopped", StoppedByLimit(0, "max_tokens"))
    assert [body["max_tokens"] for body in exchange.bodies] == [8192, 32768, 64000]


def test_an_agents_own_max_tokens_is_not_raised(exchange):
    assert exchange("High water is at noon today.", max_tokens=3) == "High water i"
    assert (len(exchange.bodies), exchange.state.stopped.limit) == (1, "max_tokens")


def test_a_full_context_window_stops_the_run_with_the_text_so_far(exchange):
    assert exchange(Reply(["At n", Call("note", {"text": "x"})], "model_context_window_exceeded")) == "At n"
    assert (exchange.state.stopped.limit, exchange.noted) == ("context_window", [])


@pytest.mark.parametrize(
    ("reason", "error"),
    [("refusal", "refused to answer"), ("schema_enforcement_failed", "output schema"), ("tea_break", "'tea_break'")],
)
def test_a_reply_that_cannot_be_used_is_paid_for_and_discarded(exchange, reason, error):
    with pytest.raises(FleetError, match=error):
        exchange(Reply(["Part of it", Call("note", {"text": "x"})], reason))
    state = exchange.state
    assert (state.answer, len(state.messages), exchange.noted, state.usage.requests) == (None, 1, [], 1)


def test_calls_in_a_finished_reply_do_not_run_or_spoil_the_next_request(exchange):
    exchange(Reply(["At noon.", Call("note", {"text": "x"})], "end_turn"))
    exchange.state.add_message(Message.user("And low water?"))
    assert (exchange("At six."), exchange.noted) == ("At six.", [])


@pytest.mark.parametrize("exchange", [True], indirect=True)
@pytest.mark.parametrize("how", ["error", "early", "drop"])
def test_a_broken_stream_is_tried_again_and_counted_as_presumed(exchange, how):
    assert exchange(Reply(["Half", Call("note", {"text": "x"})], broken=how), "At noon.") == "At noon."
    assert (exchange.noted, exchange.state.usage.requests, exchange.state.history[1].retries) == ([], 1, 1)
    assert exchange.state.usage.presumed_cost > 0


def test_a_signed_conversation_goes_on_without_a_provider_tool_that_is_now_denied(exchange):
    exchange("At noon.")
    exchange.state.add_message(Message.user("And low water?"))
    assert exchange("At six.", permissions=[DenyByName("web_*"), AllowByName("*")]) == "At six."
    assert "web_search" not in exchange.server.requests[1].tools


class Tide(BaseModel):
    hour: int


def test_a_typed_answer_is_asked_for_by_its_schema(exchange):
    assert exchange('{"hour": 12}', output=Tide) == Tide(hour=12)
    assert exchange.server.requests[0].schema["properties"]["hour"]["type"] == "integer"
