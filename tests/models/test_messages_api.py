"""Requests and bills against the scripted server, which refuses what the Messages API refuses."""

import datetime
import json
from typing import Any

import pydantic
import pytest

from fleet import Agent, Anthropic, Document, Image, JobPaused, Message, Price, State, web_search
from fleet.event_loop import wait_for
from fleet.models import ModelError
from fleet.models.base import ErrorKind
from fleet.testing.server import Call, Failure, Page, Reply, ScriptedServer, Thinking, WebSearch
from tests.integrations.local_server import LocalServer, in_turn
from tests.models.asking import ask, results, spec, text, use
from tests.support.media import pdf, picture


@pytest.fixture
def server():
    with ScriptedServer(lambda request: "ok") as server:
        server.model = Anthropic("claude-sonnet-5-6", base_url=server.url, api_key="scripted")
        yield server


def run(server, answer, **options):
    server.script, state = lambda request: answer, State(messages=[Message.user("Go")])
    Agent(server.model, reporter=None, **options).run(state)
    return state


def model_with(**fields):
    return pydantic.create_model("Answer", **fields)


class Tree(pydantic.BaseModel):
    children: list["Tree"]


class Loose(pydantic.BaseModel, extra="allow"):
    name: str


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (model_with(scores=(dict[str, int], ...)), {"scores": {"a": 1}}),
        (model_with(rows=(list[dict] | None, ...)), {"rows": [{"a": 1}]}),
        (model_with(anything=(Any, ...)), {"anything": [1]}),
        (model_with(pair=(tuple[int, str], ...)), {"pair": [1, "a"]}),
        (model_with(**{f"f{n}": (int, 0) for n in range(25)}), {"f3": 1}),
        (model_with(**{f"f{n}": (int | None, None) for n in range(17)}), {"f3": 1}),
        (Tree, {"children": [{"children": []}]}),
        (Loose, {"name": "a", "age": 3}),
    ],
)
def test_a_schema_that_the_api_cannot_enforce_is_shown_and_checked_here(server, output, answer):
    assert run(server, f"```json\n{json.dumps(answer)}\n```", output=output).answer == output(**answer)
    (request,) = server.requests
    assert request.schema is None and f'"{next(iter(answer))}"' in request.system


def test_a_schema_that_the_api_turns_down_is_shown_from_then_on(server):
    server.script = lambda request: Failure(400, "Schema is too complex") if request.schema else '{"n": 1}'
    agent = Agent(server.model, output=model_with(n=(int, ...)), reporter=None)
    assert [agent.run("Go").n for _ in range(2)] == [1, 1]
    assert [request.status for request in server.requests] == [400, 200, 200]


@pytest.mark.parametrize("name", ["größe", "filter[]", "$top.n", "名前 1%"])
def test_a_parameter_that_the_api_would_refuse_has_an_alias_on_the_wire(server, name):
    tools = [spec(type="object", properties={name: {"type": "integer"}}, required=[name])]
    server.script = lambda request: Call("look", {request.body["tools"][0]["input_schema"]["required"][0]: 3})
    blocks = ask(server.model, tools=tools).blocks
    assert blocks[-1]["input"] == {name: 3}
    again = ask(server.model, "Go", blocks, results(blocks), tools=tools).blocks
    ask(server.model, "Go", blocks, results(blocks), again, results(again), tools=tools)
    assert server.violations == []


def test_alternatives_at_the_top_of_a_tools_schema_become_one_object(server):
    by_id = {"properties": {"id": {"type": "integer"}, "db": {}}, "required": ["id", "db"]}
    by_name = {"properties": {"name": {"type": "string"}, "db": {}}, "required": ["name", "db"]}
    ask(server.model, tools=[spec(oneOf=[by_id, {"$ref": "#/$defs/N"}], **{"$defs": {"N": by_name}})])
    sent = server.requests[0].body["tools"][0]["input_schema"]
    assert (set(sent["properties"]), sent["required"]) == ({"id", "name", "db"}, ["db"])


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "of another conversation"}


@pytest.mark.parametrize(
    "history",
    [
        ["Go", [text("Hm"), THOUGHT], "And?"],
        ["Go", [THOUGHT], "And?"],
        ["Go", [text("\n\n"), use()], results([use()])],
        ["Go", [SEARCH, use()], results([use()]), Message.user("Never mind")],
        ["Go", [{"type": "thinking", "thinking": "Hm", "origin": "openai/gpt-5.6"}, use()], results([use()])],
        ["Half an emoji \ud83d"],
    ],
)
def test_a_history_that_the_api_would_refuse_is_mended_before_it_is_sent(server, history):
    assert ask(server.model, *history, tools=[spec()]).stop_reason == "end_turn"
    assert len(server.requests) == 1


def test_thinking_that_the_api_refuses_is_dropped_once_and_later_thinking_is_kept(server):
    history = ["Go", [THOUGHT, text("Hm")], "And?"]
    ask(server.model, *history, ask(server.model, *history).blocks, "More")
    assert [request.status for request in server.requests] == [400, 200, 200]
    kinds = [[block["type"] for block in message["content"]] for message in server.requests[2].messages[1::2]]
    assert kinds == [["text"], ["thinking", "text"]]


def test_a_reply_of_thinking_alone_is_no_answer(server):
    server.script = lambda request: [Thinking("Hm")]
    assert ask(server.model).stop_reason == "no_answer"


def test_media_go_in_prompts_and_results_and_stay_within_their_bounds(server):
    blocks = [Image(picture(1500, 1000)).block, Document(pdf(3)).block, Document(b"Plain words").block]
    used = ask(server.model, blocks, [use()], results([use()], blocks), tools=[spec()]).used
    assert 2 * (54 * 36 + 3 * 1600) < used.prompt_tokens < 2 * sum(block["tokens"] for block in blocks)


@pytest.mark.parametrize(
    "content", ["word " * 200_000, [Image(picture()).block] * 101, [Image(picture(2001, 1)).block] * 21], ids=len
)
def test_a_prompt_that_has_outgrown_a_limit_is_too_long(server, content):
    server.options.context_window = 200_000
    with pytest.raises(ModelError) as refused:
        ask(server.model, content)
    assert refused.value.kind == ErrorKind.TOO_LONG


@pytest.mark.parametrize(
    ("reply", "geo", "options"),
    [(Reply("ok", compaction_tokens=55_000), "global", {}), ("ok", "us", {}), ("ok", "us", {"speed": "fast"})],
)
def test_hidden_passes_and_surcharges_are_counted(server, reply, geo, options):
    server.options.inference_geo = geo
    usage = run(server, reply, request=options).usage
    assert usage.cost == pytest.approx(server.bill.dollars, rel=1e-4)
    assert usage.input_tokens == server.bill.tokens["input_tokens"]


def test_a_given_price_is_taken_to_include_surcharges(server):
    model = Anthropic("claude-sonnet-5-6", base_url=server.url, api_key="scripted", price=Price(2.2, 11))
    assert ask(model, inference_geo="us").cost is None


def test_an_advisors_pass_has_the_advisors_price():
    own, advisor = {"type": "message", "input_tokens": 1000}, {"model": "claude-opus-5-6", "input_tokens": 1000}
    reply = {"content": [], "stop_reason": "end_turn", "usage": {"input_tokens": 1000, "iterations": [advisor, own]}}
    with LocalServer(in_turn(reply)) as server:
        completion = ask(Anthropic("claude-sonnet-5-6", base_url=server.url))
    assert (completion.cost, completion.context_tokens) == (1000 * 2000 + 1000 * 4000, 1000)


def test_a_refusal_before_any_output_is_free(server):
    server.script = lambda request: Reply([], "refusal")
    assert (ask(server.model).cost, server.bill.dollars) == (0, 0)


def test_the_size_after_searches_is_the_conversations_and_not_the_sum_of_the_passes(server):
    search, tools = WebSearch("tides", [Page("https://example.com", "Tides", "word " * 4000)]), [web_search().spec]
    server.script = lambda request: "ok" if request.turn else [*[search] * 5, "At noon."]
    first = ask(server.model, "word " * 20_000, tools=tools)
    size = ask(server.model, "word " * 20_000, first.blocks, "Thanks", tools=tools).used.prompt_tokens
    assert size <= first.context_tokens < 1.5 * size < first.used.prompt_tokens / 2


def test_only_an_agent_that_searches_is_told_the_date(server):
    state = run(server, "ok", tools=[web_search()])
    run(server, "ok")
    began = datetime.datetime.fromtimestamp(state.record.created / 1e6, datetime.UTC).date().isoformat()
    assert [began in request.system for request in server.requests] == [True, False]


def test_search_that_is_switched_off_pauses_the_job(server):
    server.options.web_search = False
    with pytest.raises(JobPaused, match="administrator"):
        run(server, "ok", tools=[web_search()])


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (Failure(400, "Your credit balance is too low"), ErrorKind.PERMANENT),
        (Failure(429, "No more", code="enforced_spend_limit_reached"), ErrorKind.PERMANENT),
        (Failure(400, "prompt is too long"), ErrorKind.TOO_LONG),
        (Failure(400, "No"), ErrorKind.INVALID),
        (Failure(529, "Overloaded"), ErrorKind.TRANSIENT),
    ],
)
def test_an_error_in_a_batch_means_what_it_would_live(server, failure, kind):
    async def outcome():
        body = {"model": "claude-sonnet-5-6", "max_tokens": 9, "messages": [{"role": "user", "content": "Go"}]}
        id = await api.create({"a": json.dumps(body).encode()})
        while await api.duration(id) is None:
            pass
        return [result async for _, result in api.results(id)]

    server.script, api = lambda request: failure, server.model.batch_api
    assert [error.kind for error in wait_for(outcome())] == [kind]


def test_a_document_is_not_sent_to_another_model_that_would_ignore_it(server):
    with pytest.raises(ModelError, match=r"granite cannot take \[application/pdf"):
        ask(Anthropic("granite", base_url=server.url), [Document(pdf()).block])
