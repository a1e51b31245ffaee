import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fleet import Agent, Cluster, FleetError
from fleet.testing import FakeModel, tool_call
from fleet.testing.server import Call, ScriptedServer
from fleet.tools.mcp import mcp_tools
from tests.integrations.chat_completions import call, completion
from tests.integrations.local_server import LocalServer
from tests.support.waiting import wait_until

COMMAND = [sys.executable, Path(__file__).with_name("notebook_server.py")]


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = subprocess.Popen([*COMMAND, str(listening.fileno())], pass_fds=[listening.fileno()])
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
    server.kill()
    server.wait()


@pytest.fixture(params=["stdio", "http"])
def server(request, url):
    return url if request.param == "http" else COMMAND


def caller(tools, *calls, **options):
    """Its answer is each call's result, with a ! before those that are errors."""

    def results(request):
        return "|".join("!" * ("is_error" in block) + block["content"] for block in request.messages[-1].content)

    return Agent(FakeModel([list(calls), results]), tools=tools, reporter=None, **options)


def test_tools_keep_their_schemas_and_give_text_errors_and_a_note_for_a_broken_image(server):
    tools = {tool.name: tool for tool in mcp_tools(server)}
    assert (tools["add"].description, tools["add"].schema["required"]) == ("Adds two numbers", ["a", "b"])

    calls = (
        tool_call("add", a=2, b=3),
        tool_call("notes_open", title="X"),
        tool_call("picture", broken=True),
        tool_call("add", a="x"),
    )
    total, missing, picture, invalid = caller(tools.values(), *calls).run("Go").split("|")
    assert total == "5" and picture.startswith("[image not shown: image/png. The image is not PNG")
    assert missing.startswith("!") and "There is no note X" in missing
    assert invalid.startswith("!")


def test_a_picture_reaches_the_model(server):
    model = FakeModel([tool_call("picture"), lambda r: r.messages[-1].content[0]["content"][0]["source"]["media_type"]])
    assert Agent(model, tools=mcp_tools(server), reporter=None).run("Go") == "image/png"


def test_one_connection_serves_runs_on_any_loop(server):
    agent = caller(mcp_tools(server), *(tool_call("add", a=n, b=1) for n in range(20)))
    assert asyncio.run(agent.arun("Go")) == asyncio.run(agent.arun("Go")) == "|".join(map(str, range(1, 21)))


def test_a_timeout_cancels_the_call_on_the_server(server, tmp_path):
    for seconds in (0.2, 2, 20):  # on a slow machine the time may be up before the call has arrived
        answer = caller(mcp_tools(server, timeout=seconds), tool_call("hang", mark=str(tmp_path / "ended"))).run("Go")
        assert f"cancelled after {seconds} s" in answer
        if (tmp_path / "ended.began").exists():
            break
    wait_until((tmp_path / "ended").exists)


@pytest.mark.parametrize(
    ("options", "allowed"), [({}, False), ({"trust_hints": True}, True), ({"read_only": ["add"]}, True)]
)
def test_a_servers_claim_that_a_tool_is_read_only_counts_only_when_trusted(options, allowed):
    agent = caller(mcp_tools(COMMAND, **options), tool_call("add", a=1, b=1), permission_mode="plan")
    assert (agent.run("Go") == "2") is allowed


def test_a_server_gets_what_it_is_given_and_none_of_the_processs_keys(url, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    near, far = mcp_tools(COMMAND, env={"SHELF": "top"}), mcp_tools(url, headers={"X-Token": "mine"}, prefix="far_")
    calls = [tool_call("variable", name=name) for name in ("SHELF", "ANTHROPIC_API_KEY")]
    assert caller([near, far], *calls, tool_call("far_header", name="x-token")).run("Go") == "top|unset|mine"


def test_a_server_that_dies_is_started_again_and_only_a_harmless_call_is_repeated(tmp_path):
    answer = caller(mcp_tools(COMMAND), tool_call("crash_once", mark=str(tmp_path / "a"))).run("Go")
    assert "may or may not have had its effect" in answer

    harmless = mcp_tools(COMMAND, read_only=["crash_once"])
    assert caller(harmless, tool_call("crash_once", mark=str(tmp_path / "b"))).run("Go") == "survived"


def test_arguments_that_were_no_json_never_reach_the_server():
    assert caller(mcp_tools(COMMAND), tool_call("picture", INVALID_JSON="{")).run("Go").startswith("!Invalid arguments")


def test_mistakes_in_naming_a_server_or_its_tools_say_what_to_check(tmp_path):
    with (
        LocalServer(lambda received: (401, {})) as refusing,
        pytest.raises(FleetError, match="URL and headers") as error,
    ):
        mcp_tools(f"{refusing.url}/mcp?key=secret")
    assert "secret" not in str(error.value)
    with pytest.raises(FleetError, match="Check the command"):
        mcp_tools([tmp_path / "missing"])
    with pytest.raises(FleetError, match="Check the command"):
        mcp_tools([sys.executable, "-c", "pass"])
    with pytest.raises(FleetError, match=r"no tool named 'sum'\. It has: add, "):
        mcp_tools(COMMAND, only=["sum"])


def test_workers_run_a_tree_of_two_providers_with_tools_on_both_transports(url, tmp_path, monkeypatch):
    def small(received):
        if results := [each["content"] for each in received.json["messages"] if each["role"] == "tool"]:
            return completion(" and ".join(results))
        return completion(None, call("near_add", '{"a": 1, "b": 2}'), call("far_add", '{"a": 3, "b": 4}', "call_1"))

    def large(request):
        return f"It found {request.results[0]}" if request.turn else Call("adder", {"prompt": "Add"})

    with LocalServer(small) as compatible, ScriptedServer(large) as claude:
        for name, value in {**claude.env, "OPENAI_BASE_URL": compatible.url, "NOTEBOOK_URL": url}.items():
            monkeypatch.setenv(name, value)
        with Cluster.local("tests.integrations.mixed_app", workers=1, directory=tmp_path) as cluster:
            assert cluster.submit("lead", "Go").result(60).answer == "It found 3 and 7"
    assert claude.env["ANTHROPIC_API_KEY"] not in str(compatible.received)
