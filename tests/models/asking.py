"""Calling a model directly, with a history of the test's choosing."""

from fleet import Message, State
from fleet.core.messages import Setup
from fleet.event_loop import wait_for
from fleet.models import Request


def ask(model, *contents, tools=(), schema=None, on_text=None, **options):
    """The contents alternate between the user and the model. A Message has its own role."""
    state = State()
    for index, content in enumerate(contents or ["Go"]):
        message = content if isinstance(content, Message) else Message(("user", "assistant")[index % 2], content)
        state.transcript.append({"role": message.role, "content": message.content})
    return wait_for(model.complete(Request(state, Setup(None, list(tools), schema), 1000, options, on_text)))


def spec(name="look", **schema):
    return {"name": name, "description": "Looks", "input_schema": schema or {"type": "object", "properties": {}}}


def text(words):
    return {"type": "text", "text": words}


def use(id="toolu_1", name="look", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def results(blocks, content="seen"):
    calls = [block for block in blocks if block["type"] == "tool_use"]
    return [{"type": "tool_result", "tool_use_id": call["id"], "content": content} for call in calls]
