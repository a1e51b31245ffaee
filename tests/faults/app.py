"""Agents that act out a plan, and write each model call and tool call in a journal that no crash can undo.

A prompt is a plan (see plans.py). Every reply and result carries a mark of its own attempt, so the stored history
shows which attempt was recorded.
"""

import asyncio
import json
import os
import re
import signal
import time
from pathlib import Path

from fleet import Agent, Limits, Model, Price, ToolContext, parallelize, tool
from fleet.core.codec import NewerFormat
from fleet.core.usage import Tally
from fleet.models import Completion
from fleet.models.base import ErrorKind, ModelError
from fleet.testing import FakeModel
from tests.faults.plans import MARK


def folder():
    return Path(os.environ["FAULTS_FOLDER"])


def write(event, label, **facts):
    entry = {"event": event, "label": label, "pid": os.getpid(), "at": time.monotonic(), **facts}
    with (folder() / "journal").open("ab", buffering=0) as journal:
        journal.write(json.dumps(entry).encode() + b"\n")


def begin(label, state, kill=False, **facts):
    mark = f"#{os.urandom(5).hex()}"
    write("start", label, mark=mark, run=state.id, seen=re.findall(MARK, str(state.transcript)), **facts)
    if kill:
        os.kill(os.getpid(), signal.SIGKILL)
    return mark


def is_shut(gate):
    return gate and not (folder() / f"open-{gate}").exists()


async def linger(label, gate=None, seconds=0):
    try:
        await asyncio.sleep(seconds)
        while is_shut(gate):
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        write("abort", label)
        raise


def _results(request):
    """What each call gave. A lost call counts as made, and anything else that went wrong as "!"."""
    results = {entry.call_id: entry for entry in request.state.history if entry.kind == "tool_result"}
    for call in (block for message in request.messages[1::2] for block in message.content if "input" in block):
        result = results[call["id"]]
        if result.outcome == "unknown":
            yield call["input"]["label"]
        elif call["name"] == "node_batch" and result.outcome == "done":
            yield from (item["output"] if item["ok"] else "!" for item in json.loads(result.content))
        else:
            yield result.content.rstrip("\t") if result.outcome == "done" else "!"


class Actor(Model):
    """Unlike FakeModel it does not yield first, so a call is in the journal as soon as the runner has made it."""

    name, price, context_window = "actor", Price(input=0.001, output=0.001), 10**7

    async def complete(self, request):
        plan, turn = json.loads(request.prompt), request.turn
        label, last = f"{plan['name']}@{turn}", turn == len(plan["turns"])
        mark = begin(label, request.state, last and plan.get("kill"))
        if is_shut(plan.get("overloaded_until")):
            raise ModelError("Overloaded", ErrorKind.TRANSIENT)
        await linger(label, plan.get("gate") if last else None, plan.get("seconds", 0))
        used = Tally(input_tokens=100, output_tokens=10)
        if last:
            answer = f"{plan['name']}({' '.join(_results(request))}){mark}{' ' * plan.get('padding', 0)}"
            return Completion([{"type": "text", "text": answer}], "end_turn", used)
        calls = [
            {"type": "tool_use", "id": f"call_{turn}_{i}", "name": name, "input": args}
            for i, (name, args) in enumerate(plan["turns"][turn])
        ]
        return Completion([{"type": "text", "text": mark}, *calls], "tool_use", used)


@tool(read_only=True)
async def read(
    context: ToolContext, label: str, gate: str = "", seconds: float = 0, kill: bool = False, ballast: int = 0
) -> str:
    """May be repeated"""
    mark = begin(label, context.state, kill, key=context.idempotency_key)
    await linger(label, gate, seconds)
    return label + mark + "\t" * ballast  # which is stored with the run, and left out of its answer


@tool
async def effect(context: ToolContext, label: str, gate: str = "", seconds: float = 0, kill: bool = False) -> str:
    """Must not be repeated"""
    mark = begin(label, context.state, kill, once=True)
    await linger(label, gate, seconds)
    return label + mark


@tool
async def block(context: ToolContext, label: str, seconds: float) -> str:
    """Blocks the event loop"""
    mark = begin(label, context.state, once=True)
    time.sleep(seconds)
    return label + mark


@tool
def stubborn(context: ToolContext, label: str, gate: str) -> str:
    """A sync tool that ignores cancellation, and then tries to start a run"""
    mark = begin(label, context.state, once=True)
    while is_shut(gate):
        time.sleep(0.02)
    try:
        root.run(json.dumps({"name": f"{label}.late", "turns": []}))
    except Exception as error:
        return f"{label} was refused with {type(error).__name__}"
    return label + mark


@tool(read_only=True)
async def ask(prompt: str, here: bool = False) -> str:
    """Runs an agent of the app, or one that exists only here"""
    try:
        return await (level(1) if here else root).arun(prompt)
    except NewerFormat:  # as a tool that catches every exception would
        return "!"


@tool
async def ask_once(context: ToolContext, label: str, prompts: list[str], here: bool = False) -> str:
    """Runs agents, and must not be repeated"""
    mark = begin(label, context.state, once=True)
    await asyncio.gather(*((level(1) if here else root).arun(prompt) for prompt in prompts))
    return label + mark


model = Actor()


def level(depth, name="node", **options):
    below = [node := level(depth - 1), parallelize(node, max_items=1000, max_concurrency=3)] if depth else []
    tools = [read, effect, block, stubborn, ask, ask_once, *below]
    return Agent(model, name=name, description="Acts out a plan", tools=tools, reporter=None, **options)


root = level(3, "root")
hasty = Agent(model, name="hasty", tools=[level(1, limits=Limits(timeout=600))])


def _unstorable(request):
    begin("garbled", request.state)
    return Completion([{"type": "text", "text": "x", "extra": {1, 2}}], "end_turn")


garbled = Agent(FakeModel(_unstorable), name="garbled")
