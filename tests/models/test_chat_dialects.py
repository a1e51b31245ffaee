"""The ways in which servers that copy Chat Completions differ from it."""

import pytest

from fleet import Document, Image, Ollama, OpenAI, Price
from fleet.models import ModelError
from fleet.models.base import ErrorKind
from tests.integrations.chat_completions import call, completion, refusal, stream
from tests.integrations.local_server import LocalServer, in_turn
from tests.models.asking import ask, results, spec, text, use
from tests.support.media import pdf, picture

SIGNED = {"google": {"thought_signature": "sealed"}}


@pytest.fixture
def server():
    with LocalServer(in_turn(completion("Hello"))) as server:
        server.model = OpenAI("local", base_url=f"{server.url}/v1")
        yield server


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hm"},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}]},
        {"extra_content": SIGNED},
        {"tool_calls": [call("look", "{}") | {"extra_content": SIGNED}]},
        {"content": "<think>Hm</think>Looking"},
        {"content": [{"type": "thinking", "thinking": [text("Hm")]}, text("Looking")]},
    ],
)
def test_reasoning_stays_out_of_the_text_and_goes_back_only_to_its_author(server, fields, streamed):
    message, heard = {"role": "assistant", "content": "Looking", "tool_calls": [call("look", "{}")], **fields}, []
    whole = {"choices": [{"message": message, "finish_reason": "tool_calls"}]}
    server.answer = in_turn(stream(message) if streamed else whole, completion("Hello"))
    blocks = ask(server.model, tools=[spec()], on_text=heard.append if streamed else None).blocks
    assert (blocks[1], heard) == (text("Looking"), ["Looking"] * streamed)
    for model in (server.model, OpenAI("other", base_url=server.url)):
        ask(model, "Go", blocks, results(blocks), tools=[spec()])
    assert server.received[1].json["messages"][1] == message
    assert b"Hm" not in server.received[2].raw and b"sealed" not in server.received[2].raw


def test_tags_and_details_that_a_stream_splits_are_joined(server):
    pieces = [{"content": piece} for piece in ("<th", "ink>A long thought</th", "ink>Fi", "ve")]
    details = [
        {"type": "reasoning.text", "index": 0, **part} for part in ({"text": "H"}, {"text": "m", "signature": "s"})
    ]
    server.answer, heard = in_turn(stream(*pieces, *({"reasoning_details": [each]} for each in details))), []
    thinking, answer = ask(server.model, on_text=heard.append).blocks
    assert (thinking["thinking"], answer, heard) == ("A long thought", text("Five"), ["Fi", "ve"])
    assert thinking["extra"]["reasoning_details"] == [details[1] | {"text": "Hm"}]


def test_hidden_reasoning_and_a_reported_cost_are_counted(server):
    usage = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109, "cost": 0.002}
    server.answer = in_turn(completion("Hello", usage=usage))
    reply = ask(server.model)
    assert (reply.used.output_tokens, reply.cost) == (74, 2_000_000)
    assert ask(OpenAI("local", base_url=server.url, price=Price(1, 1))).cost is None


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1"),
        ("openai/gpt-5-mini", "https://openrouter.ai/api/v1"),
        ("deepseek-chat", "https://api.deepseek.com"),
        ("gemini-2.5-flash", "https://generativelanguage.googleapis.com/v1beta/openai/"),
    ],
)
def test_the_address_finds_the_price(name, url):
    assert OpenAI(name, base_url=url).price.output > 0


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (completion("Half a", reason="error"), ErrorKind.TRANSIENT),
        ({"error": {"code": 402, "message": "No credit"}}, ErrorKind.PERMANENT),
        (refusal(400, "Failed to call a function", "tool_use_failed"), ErrorKind.TRANSIENT),
        ((400, [{"error": {"code": 400, "message": "Please pass a valid API key"}}]), ErrorKind.PERMANENT),
        (refusal(400, "This model's maximum context length is 8192 tokens"), ErrorKind.TOO_LONG),
        (refusal(400, "The request exceeds the available context size"), ErrorKind.TOO_LONG),
        (refusal(400, "The input token count (9) exceeds the maximum"), ErrorKind.TOO_LONG),
    ],
)
def test_each_servers_way_of_failing_has_its_kind(server, reply, kind):
    server.answer = in_turn(reply)
    with pytest.raises(ModelError) as failed:
        ask(server.model)
    assert failed.value.kind == kind


def test_a_deployment_that_refuses_max_tokens_gets_the_newer_name(server):
    no = refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    server.answer = lambda got: no if "max_tokens" in got.json else completion("Hello")
    assert ask(server.model).blocks == [text("Hello")]


def test_media_in_a_result_follow_it_as_the_users(server):
    ask(server.model, "Go", [use()], results([use()], [text("Here"), Image(picture()).block, Document(pdf()).block]))
    result, attached = server.received[0].json["messages"][2:]
    assert result["content"] == "Here\n[image/png, 1 kB]\n[application/pdf, 1 kB]"
    assert [part["type"] for part in attached["content"]] == ["text", "image_url", "file"]


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_model_that_cannot_see_fails_the_run_and_says_so(server, status):
    server.answer = in_turn(refusal(status, "image input is not supported"))
    with pytest.raises(ModelError, match="cannot take images, use a model that can") as failed:
        ask(server.model, [Image(picture()).block])
    assert failed.value.kind == ErrorKind.INVALID


def test_a_prompt_that_ollama_would_cut_is_too_long_for_the_window_that_it_reports(server):
    running = {"models": [{"name": "small:latest", "context_length": 8192}]}
    server.answer = lambda got: running if got.path == "/api/ps" else completion("Hello")
    model = Ollama("small", base_url=f"{server.url}/v1")
    assert model.context_window == 4096
    assert ask(model, "word " * 5000).blocks and model.context_window == 8192
    with pytest.raises(ModelError, match="OLLAMA_CONTEXT_LENGTH") as failed:
        ask(model, "word " * 10_000)
    assert failed.value.kind == ErrorKind.TOO_LONG
