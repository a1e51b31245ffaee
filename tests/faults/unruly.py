"""The app of app.py, with agents whose own code fails. A prompt says where and how, as in "rule exit"."""

import contextlib
import os
import signal
import sys

from pydantic import BaseModel

from fleet import Agent, Price, Reporter, ToolError, agent_factory, agent_tool, tool
from fleet.permissions import Allowed, Permission
from fleet.stores.redis.mover import Mover
from fleet.testing import FakeModel, tool_call
from tests.faults.app import (
    folder,
    root,  # noqa: F401
)

PLACES = ("tool", "async_tool", "validate", "rule", "reporter", "factory", "tool_factory")
PROMPTS = [f"{place} {how}" for place in PLACES for how in ("raise", "exit")]


def trip(place, prompt):
    if prompt == f"{place} exit":
        sys.exit(3)
    if prompt == f"{place} raise":
        raise OSError("it tripped")


@tool(read_only=True)
def work(prompt: str) -> str:
    """A sync tool"""
    trip("tool", prompt)
    return "worked"


@tool(read_only=True)
async def async_work(prompt: str) -> str:
    """An async tool"""
    trip("async_tool", prompt)
    return "worked"


class Rule(Permission):
    def check(self, call, tool):
        trip("rule", call.args["prompt"])
        return Allowed()


class Watcher(Reporter):
    def on_run_start(self, state):
        trip("reporter", state.messages[0].text)

    def on_run_end(self, state, error):
        trip("reporter", state.messages[0].text)


def _script(calls):
    """Makes the calls, and answers with how each one ended."""

    def script(request):
        results = [entry for entry in request.state.history if entry.kind == "tool_result"]
        ends = sorted(f"{result.call.name}:{result.outcome}" for result in results)
        return " ".join(ends) or [tool_call(name, prompt=request.prompt) for name in calls]

    return FakeModel(script, delay=0.02, price=Price(input=0.001, output=0.001))


def _validate(answer, state):
    trip("validate", state.messages[0].text)


def _child():
    options = {"permissions": [Rule()], "reporter": Watcher(), "validate": _validate, "description": "Works"}
    return Agent(_script(["work", "async_work"]), name="child", tools=[work, async_work], **options)


@agent_factory
def made(prompt: str):
    trip("factory", prompt)
    return _child()


@tool(read_only=True)
async def use_factory(prompt: str) -> str:
    """Runs an agent from a factory"""
    try:
        return await made(prompt=prompt).arun(prompt)
    except (Exception, SystemExit) as error:
        raise ToolError("it failed") from error


class Task(BaseModel):
    prompt: str


def _make_for(input):
    trip("tool_factory", input.prompt)
    return _child()


built = agent_tool(name="built", description="Works", input=Task, create_agent=_make_for, prompt=lambda x: x.prompt)
_tools = [_child(), use_factory, built]
guardian = Agent(_script(["child", "use_factory", "built"]), name="guardian", tools=_tools, reporter=None)


def _die_if_asked(when):
    with contextlib.suppress(FileNotFoundError, KeyError, StopIteration):
        next(folder().glob(f"die-{when}-writing-*")).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


async def _write_or_die(*args, write=Mover._write):
    """A move that a file in the rig's folder can cut short, on either side of its write."""
    _die_if_asked("before")
    written = await write(*args)
    _die_if_asked("after")
    return written


Mover._write = _write_or_die
