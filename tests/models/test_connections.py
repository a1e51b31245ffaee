"""Keys, headers, clouds and time limits. Every address is on loopback, and every credential is a dummy."""

import asyncio
import base64
import contextlib
import gc
import json
import multiprocessing
import os
import socket
import struct
import threading
import zlib

import pytest

from fleet import Anthropic, Bedrock, Fallback, Message, OpenAI, State, Vertex
from fleet.core.messages import Setup
from fleet.models import ModelError, Request, model_named
from fleet.models.base import ErrorKind
from fleet.testing.server import ScriptedServer
from tests.integrations.chat_completions import completion, refusal
from tests.integrations.local_server import LocalServer, in_turn
from tests.models.asking import ask, spec, text

MESSAGE = {"content": [text("Hello")], "stop_reason": "end_turn", "usage": {"input_tokens": 10, "output_tokens": 5}}
KINDS = [Anthropic, OpenAI, Bedrock, Vertex]


@pytest.fixture
def server(monkeypatch, tmp_path):
    with LocalServer(lambda got: completion("Hello") if "chat" in got.path else MESSAGE) as server:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUD_ML_"))]:
            monkeypatch.delenv(name)
        absent = str(tmp_path / "absent")
        variables = {
            **{"AWS_ACCESS_KEY_ID": "secret-id", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_REGION": "us-east-1"},
            **{"AWS_CONFIG_FILE": absent, "AWS_SHARED_CREDENTIALS_FILE": absent, "AWS_EC2_METADATA_DISABLED": "true"},
            **{"GOOGLE_APPLICATION_CREDENTIALS": absent, "NO_GCE_CHECK": "true", "CLOUD_ML_REGION": "global"},
            **{"ANTHROPIC_BEDROCK_BASE_URL": server.url, "ANTHROPIC_VERTEX_BASE_URL": f"{server.url}/v1"},
            **{"ANTHROPIC_VERTEX_PROJECT_ID": "shop", "ANTHROPIC_API_KEY": "secret-key"},
            **{"ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: secret-header", "OPENAI_CUSTOM_HEADERS": "X-Gateway: secret"},
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize("kind", KINDS)
def test_another_address_gets_the_given_headers_and_nothing_from_the_environment(server, kind, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "secret-token")
    ask(kind("claude-haiku-5-5", base_url=server.url, headers={"X-Team": "docs"}))
    assert server.received[0].headers["x-team"] == "docs" and "secret" not in str(server.received[0].headers)


def test_the_environments_headers_go_to_the_environments_address(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    ask(Anthropic("claude-haiku-5-5"))
    assert server.received[0].headers["x-gateway"] == "secret-header"


def test_later_requests_have_the_headers_of_the_first_and_their_own_bodies(server):
    model = Anthropic("claude-haiku-5-5", base_url=server.url, api_key="dummy-key\n", headers={"User-Agent": "mine"})

    async def main():
        for prompt in ("one", "three"):
            await model.complete(Request(State(messages=[Message.user(prompt)]), Setup(None), 10, {}))

    asyncio.run(main())
    first, second = ({name.lower(): value for name, value in got.headers.items()} for got in server.received)
    assert int(second.pop("content-length")) == int(first.pop("content-length")) + 2 and first == second
    assert first["user-agent"] == "mine" and first["content-type"] == "application/json" and first["anthropic-version"]
    assert any(value.endswith("dummy-key") for value in first.values())


def test_a_header_cannot_hold_another():
    with pytest.raises(ValueError, match="one line"):
        Anthropic("claude-haiku-5-5", headers={"X-Team": "a\r\nHost: b"})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_rotated_key_is_used_at_once_under_the_same_account(server, kind, is_async):
    keys = ["one", "two"]

    async def key():
        return keys.pop(0)

    model = kind("claude-haiku-5-5", base_url=server.url, api_key=key if is_async else lambda: keys.pop(0))
    accounts = {ask(model) and model.account for _ in range(2)}
    assert [got.headers["authorization"] for got in server.received] == ["Bearer one", "Bearer two"]
    assert len(accounts) == 1


def test_a_key_that_was_rotated_in_flight_gets_a_second_try_and_is_never_shown(server):
    keys = iter(["secret-old", "secret-new"])
    server.answer = lambda got: refusal(401, f"Bad key {got.headers['authorization']}")
    with pytest.raises(ModelError, match=r"Bad key Bearer \[secret\]"):
        ask(Anthropic("claude-haiku-5-5", base_url=server.url, api_key=keys.__next__))
    assert len(server.received) == 2


def test_a_key_function_that_fails_is_waited_out_and_costs_nothing(server):
    with pytest.raises(ModelError, match="api_key function") as failed:
        ask(Anthropic("claude-haiku-5-5", base_url=server.url, api_key=lambda: 1 / 0))
    assert (failed.value.kind, failed.value.billed, server.received) == (ErrorKind.TRANSIENT, False, [])


def test_clients_for_old_keys_are_let_go(server):
    for number in range(150):
        ask(Anthropic("claude-haiku-5-5", base_url=server.url, api_key=f"key-{number}"))
    gc.collect()
    assert sum(type(each).__name__ == "Connection" and hasattr(each, "sdk") for each in gc.get_objects()) < 100


def test_connections_have_tcp_keep_alive(server, monkeypatch):
    def connect(made, address):
        options.append(made.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        return original(made, address)

    options, original = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", connect)
    for kind in KINDS:
        ask(kind("claude-haiku-5-5", base_url=server.url))
    assert len(options) == len(KINDS) and all(options)


def test_a_proxy_is_used_unless_the_address_is_exempt(server, monkeypatch):
    with LocalServer(in_turn(MESSAGE)) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for key, exempt in (("a", "example.com"), ("b", "127.0.0.1")):
            monkeypatch.setenv("no_proxy", exempt)
            ask(Anthropic("claude-haiku-5-5", base_url=server.url, api_key=key))
    assert ([got.path for got in proxy.received], len(server.received)) == ([f"{server.url}/v1/messages"], 1)


@pytest.mark.parametrize("kind", [Anthropic, OpenAI])
@pytest.mark.parametrize("on_text", [None, print])
def test_a_reply_that_trickles_has_a_time_limit(kind, on_text):
    def trickle():
        with listener.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 1000000\r\n\r\n")
            with contextlib.suppress(OSError):
                while not over.wait(0.01):
                    peer.sendall(b" ")

    over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        model = kind("any", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.3)
        model.prepare()
        threading.Thread(target=trickle, daemon=True).start()
        with pytest.raises(ModelError, match=r"did not finish its reply in 0\.3 s") as failed:
            ask(model, on_text=on_text)
        over.set()
    assert (failed.value.kind, failed.value.billed) == (ErrorKind.TRANSIENT, True)


@pytest.mark.parametrize("kind", [Anthropic, OpenAI])
def test_an_address_that_takes_no_connection_is_unreached(kind):
    with socket.socket() as deaf, pytest.raises(ModelError) as failed:
        deaf.bind(("127.0.0.1", 0))
        ask(kind("any", base_url=f"http://user:hidden@127.0.0.1:{deaf.getsockname()[1]}"))
    assert (failed.value.unreached, failed.value.billed, "hidden" in str(failed.value)) == (True, False, False)


def test_bedrock_signs_the_request_and_prices_it_by_its_profile(server):
    assert ask(model := model_named("bedrock/claude-sonnet-5-6"), tools=[spec()]).blocks == [text("Hello")]
    (got,) = server.received
    assert got.path == "/model/global.anthropic.claude-sonnet-5-6/invoke" and "x-gateway" not in got.headers
    assert got.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=secret-id/")
    assert "cache_control" not in got.json and "cache_control" in got.json["messages"][0]["content"][0]
    assert Bedrock("us.anthropic.claude-sonnet-5-6").price.input == pytest.approx(1.1 * model.price.input)


def frame(event):
    """One message of AWS's event stream format."""
    names = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in names.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def test_bedrocks_streams_and_errors_are_read(server):
    events = [
        {"type": "message_start", "message": {**MESSAGE, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": text("")},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {}},
    ]
    server.answer = in_turn(b"".join(map(frame, events)), (400, {"message": "Input is too long for requested model."}))
    heard = []
    assert (ask(Bedrock("claude-sonnet-5-6"), on_text=heard.append).blocks, heard) == ([text("Hello")], ["Hello"])
    with pytest.raises(ModelError, match="answered 400: Input is too long") as failed:
        ask(Bedrock("claude-sonnet-5-6"))
    assert failed.value.kind == ErrorKind.TOO_LONG


def test_vertex_names_the_project_and_costs_more_in_a_region(server, monkeypatch):
    model = Vertex("claude-sonnet-5-6", api_key="token")
    usual = model.price.input
    monkeypatch.setenv("CLOUD_ML_REGION", "europe-west1")
    assert ask(model).blocks == [text("Hello")] and model.price.input == pytest.approx(1.1 * usual)
    path = "/v1/projects/shop/locations/europe-west1/publishers/anthropic/models/claude-sonnet-5-6:rawPredict"
    assert server.received[0].path == path


@pytest.mark.parametrize(("name", "unset"), [("bedrock", "AWS_REGION"), ("vertex", "CLOUD_ML_REGION"), ("vertex", "-")])
def test_a_cloud_that_is_not_set_up_pauses_the_job(server, monkeypatch, name, unset):
    monkeypatch.delenv(unset, raising=False)
    with pytest.raises(ModelError, match="Cannot sign in") as failed:
        ask(model_named(f"{name}/claude-sonnet-5-6"))
    assert (failed.value.kind, server.received) == (ErrorKind.PERMANENT, [])


def test_a_fallback_lists_its_models_in_order_and_fits_the_smallest():
    small = OpenAI("local", context_window=8000)
    fallback = Fallback("claude-sonnet-5-6", Fallback("bedrock/claude-sonnet-5-6", small))
    assert [choice.provider for choice in fallback.choices] == ["anthropic", "bedrock", "openai"]
    assert (fallback.context_window, small.choices) == (8000, (small,))


@pytest.mark.parametrize("kind", KINDS)
def test_a_request_that_cannot_be_encoded_is_not_taken_for_a_bad_reply(server, kind):
    with pytest.raises(TypeError, match="not JSON serializable"):
        ask(kind("claude-haiku-5-5", base_url=server.url), metadata=object())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_makes_its_own_connections_and_leaves_the_parents_alone():
    with ScriptedServer() as server:
        model = Anthropic("claude-haiku-5-5", base_url=server.url, api_key="scripted")
        ask(model, "before")
        child = multiprocessing.get_context("fork").Process(target=ask, args=(model, "child"))
        child.start()
        child.join()
        assert (child.exitcode, ask(model, "after").blocks[-1]) == (0, text("echo: after"))
    assert [request.prompt for request in server.requests] == ["before", "child", "after"]
