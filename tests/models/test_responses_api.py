import json

import pydantic
import pytest

from fleet import Agent, Document, Image, Message, OpenAI, State, tool
from fleet.models import ModelError
from fleet.models.base import ErrorKind
from tests.integrations.chat_completions import completion, refusal
from tests.integrations.local_server import LocalServer, in_turn
from tests.models.asking import ask, results, spec, text, use
from tests.support.media import pdf, picture

USAGE = {
    "input_tokens": 100,
    "output_tokens": 20,
    "input_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 50},
}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}


def response(*output, status="completed", **more):
    return {"status": status, "output": list(output), "usage": USAGE, "error": None, **more}


def said(words, phase="final_answer"):
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "phase": phase,
        "content": content,
    }


def call(name, arguments):
    return {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name, "arguments": arguments}


def events(*sent):
    return 200, "".join(f"data: {json.dumps(e)}\n\n" for e in sent).encode(), {"content-type": "text/event-stream"}


@pytest.fixture
def server():
    with LocalServer(in_turn(response(said("Hello")))) as server:
        server.model = OpenAI("gpt-5.6", base_url=f"{server.url}/v1")
        yield server


def test_a_tool_call_goes_round_with_its_reasoning_and_nothing_is_stored(server):
    def add(pair: tuple[int, int]) -> int:
        """Adds"""
        return sum(pair)

    first = [REASONING, said("Adding.", "commentary"), call("add", '{"pair":[1,2]}')]
    server.answer = in_turn(response(*first), response(said("Done.", "commentary"), said("3")))
    state = State(messages=[Message.user("1+2?")])
    agent = Agent(
        server.model, tools=[tool(add)], system="Be brief", request={"reasoning_effort": "low"}, reporter=None
    )

    assert agent.run(state) == "3"
    path, body = server.received[1].path, server.received[1].json
    assert (path, body["store"], body["instructions"]) == ("/v1/responses", False, "Be brief")
    assert (body["include"], body["reasoning"]) == (["reasoning.encrypted_content"], {"effort": "low"})
    assert body["input"][1:] == [*first, {"type": "function_call_output", "call_id": "call_1", "output": "3"}]
    assert body["tools"][0]["strict"] is False and body["tools"][0]["parameters"]["properties"]["pair"]["items"]
    assert (state.usage.input_tokens, state.usage.cache_read_tokens, state.usage.cache_write_tokens) == (20, 80, 100)


def test_cached_tokens_count_against_the_quota(server):
    assert server.model.quota_tokens(ask(server.model).used) == 100


def test_a_long_tool_name_is_shortened_on_the_wire_only(server):
    server.answer = lambda got: response(call(got.json["tools"][1]["name"], "{}"))
    tools = [spec("n" * 100 + "a"), spec("n" * 100 + "b")]
    assert ask(server.model, tools=tools).blocks[0]["name"] == tools[1]["name"]
    assert {len(each["name"]) for each in server.received[0].json["tools"]} == {64}


def test_a_typed_answer_may_have_a_dict(server):
    server.answer = in_turn(response(said('{"scores": {"a": 1}}')))
    output = pydantic.create_model("Scores", scores=(dict[str, int], ...))
    assert Agent(server.model, output=output, reporter=None).run("Go").scores == {"a": 1}
    assert server.received[0].json["text"]["format"]["strict"] is False


def test_media_go_in_prompts_and_results_after_another_models_turn(server):
    blocks = [Image(picture()).block, Document(pdf()).block]
    claudes = [{"type": "thinking", "thinking": "Hm", "signature": "s"}, text("Looking"), use()]
    ask(server.model, blocks, claudes, results(claudes, blocks), tools=[spec()])
    prompt, words, asked, result = server.received[0].json["input"]
    assert (words["content"], asked["call_id"], prompt["content"]) == ("Looking", "toolu_1", result["output"])
    assert result["output"][0]["image_url"].startswith("data:image/png;base64,iVBOR")
    assert result["output"][1]["file_data"].startswith("data:application/pdf;base64,JVBER")


def test_a_stream_is_told_in_pieces(server):
    deltas = [{"type": "response.output_text.delta", "delta": piece} for piece in ("Hel", "lo")]
    server.answer = in_turn(events(*deltas, {"type": "response.completed", "response": response(said("Hello"))}))
    heard = []
    assert (ask(server.model, on_text=heard.append).blocks[-1], heard) == (text("Hello"), ["Hel", "lo"])


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (response(REASONING, status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "max_tokens"),
        (response({"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}), "refusal"),
        (response(REASONING), "no_answer"),
    ],
)
def test_a_reply_without_an_answer_says_why(server, reply, reason):
    server.answer = in_turn(reply)
    assert ask(server.model).stop_reason == reason


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (events({"type": "response.output_text.delta", "delta": "Hel"}), ErrorKind.TRANSIENT),
        (events({"type": "response.failed", "response": response(status="failed")}), ErrorKind.TRANSIENT),
        (events({"type": "error", "code": "context_length_exceeded", "message": "No"}), ErrorKind.TOO_LONG),
        (events({"type": "error", "error": {"code": "insufficient_quota", "message": "No"}}), ErrorKind.PERMANENT),
        (refusal(400, "It does not exist", "model_not_found"), ErrorKind.UNKNOWN_MODEL),
    ],
)
def test_a_failure_has_its_kind_wherever_it_comes(server, reply, kind):
    server.answer = in_turn(reply)
    with pytest.raises(ModelError) as failed:
        ask(server.model, on_text=lambda text: None)
    assert failed.value.kind == kind


def test_a_gateway_without_the_responses_api_gets_chat_completions_from_then_on(server):
    server.answer = lambda got: refusal(404, "Not found") if "responses" in got.path else completion("Hello")
    assert [ask(server.model).blocks for _ in range(2)] == [[text("Hello")]] * 2
    assert [got.path for got in server.received] == ["/v1/responses", *["/v1/chat/completions"] * 2]


def test_a_deployment_that_asks_for_the_responses_api_gets_it(server):
    no = refusal(400, "Function tools are not supported here. Please use /v1/responses instead.")
    server.answer = lambda got: response(said("Hello")) if "responses" in got.path else no
    assert ask(OpenAI("prod", base_url=server.url), tools=[spec()]).stop_reason == "end_turn"


def test_an_option_that_only_chat_completions_has_goes_there(server):
    server.answer = in_turn(completion("Hello"))
    ask(server.model, seed=1)
    assert server.received[0].path == "/v1/chat/completions"
