import socket

import pydantic
import pytest

from fleet import Agent, JobPaused, Limits, Message, Price, Reporter, State, tool, web_search
from fleet.models import Anthropic, ModelError, Ollama, OpenAI, model_named
from fleet.testing.server import Call, ScriptedServer
from tests.integrations.chat_completions import call, completion, refusal, stream
from tests.integrations.local_server import LocalServer, in_turn


@pytest.fixture
def server():
    with LocalServer(in_turn(completion("Hello"))) as server:
        yield server


def agent_on(server, *replies, price=None, **options):
    server.answer = in_turn(*replies) if replies else server.answer
    model = OpenAI("local-model", base_url=f"{server.url}/v1", price=price)
    return Agent(model, **{"name": "local", "reporter": None, **options})


@tool(read_only=True)
def add(a: int, b: int = 0) -> int:
    """Adds"""
    return a + b


def test_a_tool_call_goes_round_and_the_history_stays_in_messages_api_blocks(server):
    asks = completion("Adding.", call("add", '{"a": 1, "b": 2}'))
    agent = agent_on(server, asks, completion("3"), tools=[add], system="Be brief", price=Price(1, 10, cache_read=0.5))
    state = State(messages=[Message.user("1+2?")])

    assert agent.run(state) == "3"
    assert state.transcript[1]["content"][1] == {
        "type": "tool_use",
        "id": "call_0",
        "name": "add",
        "input": {"a": 1, "b": 2},
    }
    body = server.received[1].json
    assert server.received[1].path == "/v1/chat/completions"
    own, reader = body["tools"]
    assert own == {"type": "function", "function": {"name": "add", "description": "Adds", "parameters": add.schema}}
    assert reader["function"]["name"] == "read_result"
    assert body["messages"] == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "1+2?"},
        {"role": "assistant", "content": "Adding.", "tool_calls": [call("add", '{"a":1,"b":2}')]},
        {"role": "tool", "tool_call_id": "call_0", "content": "3"},
    ]
    assert (state.usage.input_tokens, state.usage.cache_read_tokens, state.usage.output_tokens) == (120, 80, 40)
    assert state.usage.cost == pytest.approx(2 * (60 * 1 + 40 * 0.5 + 20 * 10) / 1e6)


def test_calls_with_repeated_ids_and_the_reason_stop_each_get_their_own_result(server):
    asks = completion(
        None, call("add", '{"a": 1}'), call("add", '{"a": 2}'), call("add", '{"a": 3}', id=None), reason="stop"
    )
    agent_on(server, asks, asks, completion("ok"), tools=[add]).run("Go")

    results = [message for message in server.received[2].json["messages"] if message["role"] == "tool"]
    assert [result["content"] for result in results] == ["1", "2", "3"] * 2
    assert len({result["tool_call_id"] for result in results}) == 6


@pytest.mark.parametrize("arguments", ['{"a": 1', "[1]"])
def test_arguments_that_are_no_json_object_go_back_to_the_model(server, arguments):
    assert (
        agent_on(server, completion(None, call("add", arguments)), completion("Sorry"), tools=[add]).run("Go")
        == "Sorry"
    )
    assert server.received[1].json["messages"][-1]["content"].startswith("Error: Invalid arguments")


def test_a_streamed_reply_is_told_in_pieces_and_a_broken_stream_is_asked_for_again(server):
    class Pieces(Reporter):
        def on_text(self, state, chunk):
            pieces.append(chunk)

    pieces = []
    first = {"index": 0, **call("add", '{"a"')}
    second, rest = {"index": 1, **call("add", '{"a": 7}', "call_1")}, {"index": 0, "function": {"arguments": ": 5}"}}
    asks = stream({"tool_calls": [first]}, {"tool_calls": [second]}, {"tool_calls": [rest]}, reason="tool_calls")
    replies = stream({"role": "assistant"}, reason=None), asks, stream({"content": "Fi"}, {"content": "ve"})
    state = State(messages=[Message.user("Go")])

    assert agent_on(server, *replies, tools=[add], reporter=Pieces()).run(state) == "Five"
    assert pieces == ["Fi", "ve"]
    assert [message["content"] for message in server.received[2].json["messages"][-2:]] == ["5", "7"]
    assert state.usage.output_tokens == 40


def test_a_reply_that_is_cut_off_is_asked_for_again_with_more_room(server):
    assert agent_on(server, completion("Hal", reason="length"), completion("Whole")).run("Go") == "Whole"
    assert [each.json["max_tokens"] for each in server.received] == [8192, 16_384]


def test_a_typed_answer_is_not_forced_on_a_reply_that_may_call_tools(server):
    class Total(pydantic.BaseModel):
        total: int

    for tools in ([], [add]):
        assert agent_on(server, completion('{"total": 3}'), output=Total, tools=tools).run("Go") == Total(total=3)
    alone, with_tools = (each.json for each in server.received)
    assert alone["response_format"]["json_schema"]["schema"]["required"] == ["total"]
    assert "response_format" not in with_tools and '"total"' in with_tools["messages"][0]["content"]


def test_half_a_character_in_a_reply_is_replaced_and_not_paid_for_again(server):
    assert agent_on(server, completion("Hi \ud83d")).run("Go") == "Hi \ufffd"
    assert len(server.received) == 1


def test_a_server_that_reports_no_usage_still_counts_against_the_budget(server):
    state = State(messages=[Message.user("Go")])
    agent_on(server, completion("Hello", usage=None), price=Price(1, 1)).run(state)
    assert state.usage.cost > 0


@pytest.mark.parametrize(
    "failure", [refusal(429, "Slow down", **{"retry-after": "0"}), refusal(503, "Loading"), b"<html>"]
)
def test_a_passing_error_is_tried_again(server, failure):
    assert agent_on(server, failure, completion("Hello")).run("Go") == "Hello"


@pytest.mark.parametrize(
    ("failure", "kind", "advice"),
    [
        (refusal(401, "Bad key"), JobPaused, "Bad key. Check its api_key"),
        (refusal(429, "No credit", "insufficient_quota"), JobPaused, "add credit"),
        (refusal(404, "No such model"), ModelError, "Check the model's name"),
        (refusal(400, "Too long"), ModelError, "answered 400: Too long"),
    ],
)
def test_a_lasting_error_is_not_tried_again_and_names_its_fix(server, failure, kind, advice):
    with pytest.raises(kind, match=advice):
        agent_on(server, failure).run("Go")
    assert len(server.received) == 1


def test_a_server_that_is_down_pauses_the_job_and_costs_nothing():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        model = OpenAI("local-model", base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", price=Price(1, 1))
        with pytest.raises(JobPaused, match=r"Cannot reach local-model at 127\.0\.0\.1") as paused:
            Agent(model, reporter=None).run("Go", Limits(patience=0.2))
    assert paused.value.state.usage.presumed_cost == 0


def test_a_tool_that_only_anthropic_can_run_is_refused(server):
    with pytest.raises(ModelError, match="cannot run web_search"):
        agent_on(server, tools=[web_search()]).run("Go")


def test_each_key_goes_only_to_its_own_address(server, monkeypatch):
    with LocalServer(in_turn(completion("Hello"))) as openai, LocalServer(in_turn(completion("Hello"))) as ollama:
        variables = {
            "API_KEY": "secret-key",
            "ADMIN_KEY": "secret-admin",
            "ORG_ID": "secret-org",
            "PROJECT_ID": "secret-id",
        }
        variables |= {"CUSTOM_HEADERS": "X-Proxy: secret-header", "BASE_URL": f"{openai.url}/v1"}
        for name, value in variables.items():
            monkeypatch.setenv(f"OPENAI_{name}", value)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "secret-anthropic")
        monkeypatch.setenv("OLLAMA_HOST", ollama.url.removeprefix("http://"))
        monkeypatch.setenv("OLLAMA_API_KEY", "for-ollama")
        for model in ("gpt-4o-mini", "ollama/llama3.2:1b", OpenAI("other", base_url=server.url)):
            assert Agent(model, reporter=None).run("Go") == "Hello"

    assert openai.received[0].headers["authorization"] == "Bearer secret-key"
    assert "max_completion_tokens" in openai.received[0].json
    assert ollama.received[0].headers["authorization"] == "Bearer for-ollama"
    assert (ollama.received[0].path, ollama.received[0].json["model"]) == ("/v1/chat/completions", "llama3.2:1b")
    assert "secret" not in str(ollama.received[0].headers) + str(server.received[0].headers)
    assert "for-ollama" not in str(openai.received[0].headers) + str(server.received[0].headers)


def test_names_choose_the_provider_and_its_prices():
    assert model_named("gpt-4o-mini").price.output > 0
    assert model_named("openai/Qwen/Qwen3-8B").source == "openai/Qwen/Qwen3-8B"
    assert model_named("openai/Qwen/Qwen3-8B").price is None
    assert isinstance(model_named("ollama/llama3.2"), Ollama)
    with pytest.raises(ValueError, match=r"Unknown model 'llama3'.*ollama/NAME"):
        model_named("llama3")


def test_one_tree_mixes_providers(server):
    def script(request):
        return f"It says {request.results[0]}" if request.turn else Call("local", {"prompt": "Greet"})

    with ScriptedServer(script) as claude:
        model = Anthropic("claude-haiku-5-5", api_key=claude.env["ANTHROPIC_API_KEY"], base_url=claude.url)
        lead = Agent(model, tools=[agent_on(server, description="Greets")], reporter=None)
        state = State(messages=[Message.user("Go")])
        assert lead.run(state) == "It says Hello"
    assert [part.provider for part in state.usage.breakdown] == ["anthropic", "openai"]
