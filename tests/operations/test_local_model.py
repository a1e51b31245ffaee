"""Opt-in: a real language model. It needs llama.cpp's llama-server, and the weights:

uv run tests/operations/local_model/prepare.py smollm2.gguf
FLEET_TEST_GGUF=smollm2.gguf pytest tests/operations/test_local_model.py
"""

import os
from pathlib import Path

import pytest

from fleet import Agent, Anthropic, Message, Reporter, State
from fleet.models import OpenAI
from tests.operations.programs import fetch
from tests.operations.site import Site
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

WEIGHTS = os.environ.get("FLEET_TEST_GGUF")
pytestmark = pytest.mark.skipif(not WEIGHTS, reason="set FLEET_TEST_GGUF")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    (port,), template = free_ports(1), Path(__file__).parent / "local_model/tools.jinja"
    with Site(tmp_path_factory.mktemp("model"), LLAMA_URL=f"http://127.0.0.1:{port}") as site:
        options = ["--host", "127.0.0.1", "--port", port, "--jinja", "--chat-template-file", template, "--threads", 1]
        site.start("llama-server", "--model", Path(WEIGHTS).resolve(), *options, log="llama.log")
        wait_until(lambda: fetch(f"http://127.0.0.1:{port}/health")[0] == 200)
        site.add_workers(2, app="tests.operations.local_model.app")
        yield site


def question(country):
    return f"What is the capital of {country}?"


def primed(country):
    """A model this small calls a tool only after it has seen that done."""
    messages = []
    for id, (example, city) in enumerate([("Italy", "Rome"), ("Japan", "Tokyo")]):
        call = {"type": "tool_use", "id": f"call_{id}", "name": "geographer", "input": {"prompt": question(example)}}
        answer = f"The capital of {example} is {city}."
        result = {"type": "tool_result", "tool_use_id": f"call_{id}", "content": answer}
        messages += [Message.user(question(example)), Message("assistant", [call])]
        messages += [Message("user", [result]), Message.assistant(answer)]
    return State(messages=[*messages, Message.user(question(country))])


@pytest.mark.parametrize("api", ["messages", "chat"])
def test_a_real_model_delegates_to_a_subagent_on_the_cluster(site, api):
    root = site.cluster.submit(api, primed("France")).result(timeout=150)
    (child,) = map(root.child, root.child_ids)
    assert "France" in child.messages[0].text
    assert "Paris" in child.answer
    assert "Paris" in root.answer
    assert root.usage.requests == 3
    assert root.usage.cost > child.usage.cost > 0


def test_a_real_model_gives_a_typed_answer(site):
    assert "Paris" in site.cluster.submit("typed", question("France")).result(timeout=150).answer["city"]


@pytest.mark.parametrize(("kind", "path"), [(Anthropic, ""), (OpenAI, "/v1")])
def test_a_real_models_reply_is_streamed(site, kind, path):
    pieces = []

    class Listener(Reporter):
        def on_text(self, state, chunk):
            pieces.append(chunk)

    model = kind("smollm2", base_url=site.env["LLAMA_URL"] + path, api_key="none")
    answer = Agent(model, reporter=Listener(), max_tokens=80, request={"temperature": 0}).run(question("France"))
    assert "Paris" in answer
    assert len(pieces) > 1
    assert "".join(pieces) == answer
