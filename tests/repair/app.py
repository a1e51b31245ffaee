"""Agents that play the plan in their prompt, and fail at whichever labels the test has broken.

A plan is {"name", "turns"}, and a turn is a list of [tool, arguments]. After the last turn it answers with all that it
was told. Every model call and tool call leaves a line in the journal. Labels are "NAME:TURN", or a tool's own.
"""

import asyncio
import json
import os
from pathlib import Path

from fleet import Agent, FatalToolError, Limits, Price, ToolContext, ToolError, parallelize, subagent_tools, tool
from fleet.core.compaction import SUMMARY_SYSTEM
from fleet.core.history import ToolResult
from fleet.models import ModelError
from fleet.permissions import DecideByHuman
from fleet.testing import FakeModel, tool_call


def flag(kind, label):
    return Path(os.environ["FAULTS_FOLDER"], f"{kind}-{label}")


async def step(label, failure=RuntimeError):
    with Path(os.environ["FAULTS_FOLDER"], "journal").open("a") as journal:
        journal.write(json.dumps({"event": "start", "label": label, "pid": os.getpid()}) + "\n")
    while flag("held", label).exists():
        await asyncio.sleep(0.02)
    if flag("broken", label).exists():
        raise failure(f"{label} is broken")
    return flag("value", label).read_text() if flag("value", label).exists() else "v1"


async def play(request):
    plan = json.loads(request.state.attempt[0].content)
    value = await step(f"{plan['name']}:{request.turn}", ModelError)
    if request.turn < len(plan["turns"]):
        return [tool_call(name, **args) for name, args in plan["turns"][request.turn]]
    told = [entry.content for entry in request.state.attempt if isinstance(entry, ToolResult)]
    return f"{plan['name']}={value}({' '.join(told)})"


@tool(read_only=True)
async def read(label: str) -> str:
    """Look something up."""
    return await step(label)


@tool
async def effect(label: str) -> str:
    """Change something."""
    return await step(label)


@tool
async def refuse(label: str) -> str:
    """Tell the model of a failure."""
    return await step(label, ToolError)


@tool(read_only=True)
async def fatal(label: str) -> str:
    """End the whole tree."""
    return await step(label, FatalToolError)


@tool(read_only=True)
async def inside(prompt: str, here: bool = False) -> str:
    """Run a subagent from code, through the queue or beside its parent."""
    return await (leaf.copy() if here else leaf).arun(prompt)


@tool(read_only=True)
async def conclude(prompt: str, context: ToolContext) -> str:
    """End the run with a subagent's answer."""
    context.finish(await leaf.arun(prompt))
    return "concluded"


async def check(answer, state):
    await step(f"{json.loads(state.attempt[0].content)['name']}:check")
    if "failed" in answer:
        raise ValueError("The answer has a hole in it.")


model = FakeModel(play, price=Price(input=0, output=100))
own = [read, effect, refuse, fatal]
leaf = Agent(model, name="leaf", description="Plays a plan", tools=own, max_tokens=200)
mid = leaf.copy(name="mid", tools=[*own, leaf])
top = leaf.copy(name="top", tools=[mid])
one_by_one = parallelize(leaf, max_concurrency=1)
root = leaf.copy(name="root", tools=[*own, top, mid, leaf, one_by_one, inside, conclude])
strict = root.copy(name="strict", validate=check)
guarded = root.copy(name="guarded", permissions=[DecideByHuman()])
brief = root.copy(name="brief", limits=Limits(max_turns=2))
editor = Agent(FakeModel(lambda request: request.state.messages[0].text), name="editor")


@tool(read_only=True)
def page() -> str:
    """Fill the window."""
    return "filler " * 300


async def read_long(request):
    """Its prompt is a prefix for labels. It asks a subagent, and then reads until it has been compacted."""
    if request.setup.system == SUMMARY_SYSTEM:
        return "notes"
    name = request.prompt.split()[0]
    await step(f"{name}:{request.turn}", ModelError)
    if request.turn == 0:
        return tool_call("leaf", prompt=json.dumps({"name": f"{name}.x", "turns": []}))
    return tool_call("page") if request.turn < 20 else "read"


def collect_later(request):
    """Its prompt is the plan of a subagent for the background."""
    if request.turn == 0:
        return tool_call("spawn_subagent", task=request.prompt, background=True)
    told = json.loads(request.messages[-1].content[0]["content"])
    if request.turn == 1 and "collected" in request.prompt:
        return tool_call("subagent_result", job_id=told["job_id"], wait=True)
    return told["result"]["output"] if request.turn == 2 else "started"


reader = Agent(FakeModel(read_long, context_window=8000), name="reader", tools=[leaf, page], max_tokens=200)
starter = Agent(FakeModel(collect_later), name="starter", tools=subagent_tools(lambda name: leaf))
