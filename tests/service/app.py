"""The agents of a service. A prompt is a script, as in tests/behaviour/stage.py."""

import asyncio
import json
import os
from pathlib import Path

from fleet import Agent, Anthropic, FatalToolError, Price, ToolContext, agent_factory, job_context, lifespan, tool
from fleet.channels import Webhook, register
from fleet.models import ModelError
from fleet.models.base import ErrorKind
from fleet.permissions import AllowByName, DecideByHuman, Denied, Permission
from fleet.testing import FakeModel, tool_call
from tests.behaviour.stage import actor, lines, look, stamp

APP = "tests.service.app"


async def gate(path):
    """Says that someone has come, and waits until the file exists."""
    stamp.function(f"{path}.reached", str(os.getpid()))
    while not Path(path).exists():
        await asyncio.sleep(0.01)


async def pool():
    log = Path(os.environ["SERVICE_FOLDER"], "lifespan")
    if os.environ.get("SERVICE_BROKEN"):
        raise ConnectionError("the database is away")
    stamp.function(log, f"open {os.getpid()}")
    yield {"db": f"pool of {os.getpid()}"}
    stamp.function(log, f"close {os.getpid()}")


if "SERVICE_FOLDER" in os.environ:  # only in workers, since both would apply to every other test of this process
    lifespan(pool)
    register(Webhook(os.environ.get("SERVICE_WEBHOOK", "http://127.0.0.1:1"), "secret"))


@tool(read_only=True)
def whoami(context: ToolContext) -> str:
    """Says who asks"""
    return f"{context.tenant}/{context.data.get('user')}/{context.resources['db'][:4]}"


@tool(read_only=True)
async def wait_at(path: str) -> str:
    """Returns once a file exists"""
    await gate(path)
    return "released"


@tool(read_only=True)
async def consult(prompt: str) -> str:
    """Asks two subagents from code, of which one can only run here"""
    return " & ".join(await asyncio.gather(clerk.arun(prompt), actor("inline", whoami).arun(prompt)))


@tool
def refund(amount: int) -> str:
    """Pays money back"""
    return f"refunded {amount}"


@tool
def explode() -> str:
    """Fails the whole tree"""
    raise FatalToolError("the warehouse is on fire")


class OnlyAdmins(Permission):
    def check(self, call, tool):
        return Denied("not an admin") if call.name == "look" and not job_context().data.get("admin") else None


class SmallRefunds(Permission):
    def check(self, call, tool):
        return Denied("too much") if call.name == "refund" and call.args["amount"] > 100 else None


clerk = actor("clerk", whoami, wait_at, look, explode)
desk = actor("desk", whoami, wait_at, consult, look, clerk)
guarded = actor("guarded", clerk, permissions=[OnlyAdmins(), AllowByName("*")])
cashier = actor("cashier", refund, permissions=[SmallRefunds(), DecideByHuman()])


@agent_factory
def greeter():
    return Agent(name="greeter", model=FakeModel([f"Hello, {job_context().tenant}"]))


async def _talk(request):
    """Answers with all that it was told. A last message that is a JSON object steers it."""
    told = [m.text for m in request.messages if m.role == "user" and isinstance(m.content, str)]
    order = json.loads(told[-1]) if told[-1].startswith("{") else {}
    if "call" in order and isinstance(request.messages[-1].content, str):
        return tool_call(order["call"], **order["args"])
    if "gate" in order:
        await gate(order["gate"])
    return "+".join(text for text in told if not text.startswith("{")) or "nothing"


talker = actor("talker", wait_at, clerk, model=FakeModel(_talk, price=Price(input=1, output=5)))


class Streamer(FakeModel):
    """The prompt lists attempts, each a list of pieces. A piece that is a path is a gate. All but the last break."""

    async def complete(self, request):
        order = json.loads(request.messages[-1].text)
        stamp.function(order["count"])
        attempts, on_text = order["attempts"], request.on_text or (lambda text: None)
        pieces = attempts[min(len(lines(Path(order["count"]))), len(attempts)) - 1]
        for piece in pieces:
            await gate(piece) if piece.startswith("/") else on_text(piece)
        if pieces is not attempts[-1]:
            raise ModelError("The stream broke.", ErrorKind.TRANSIENT)
        request.on_text = None
        return await super().complete(request)


def _whole(request):
    return "".join(piece for piece in json.loads(request.messages[-1].text)["attempts"][-1] if piece[0] != "/")


streamer = actor("streamer", model=Streamer(_whole))


async def _count(request):
    """Logs when each call begins and ends."""
    log = job_context().data["log"]
    stamp.function(log, f"+{job_context().tenant}")
    await asyncio.sleep(0.01)
    stamp.function(log, f"-{job_context().tenant}")
    if request.turn or (prompt := request.messages[0].text) not in ("delegate", "from code"):
        return "word " * 40
    return [tool_call("counted", prompt="x")] * 4 if prompt == "delegate" else tool_call("from_code")


@tool(read_only=True)
async def from_code() -> str:
    """Waits in memory for queued and inline subagents"""
    await asyncio.gather(*(agent.arun("x") for agent in [counted, counted, counted.copy(), counted.copy()]))
    return "done"


_counting = FakeModel(_count, price=Price(input=0, output=1000))
counted = actor("counted", model=_counting, max_tokens=100)
manager = actor("manager", counted, from_code, model=_counting, max_tokens=100)


@agent_factory
def hosted(url, key):
    return Agent(name="hosted", model=Anthropic("claude-haiku-5-5", api_key=key, base_url=url), max_tokens=200)


@agent_factory
def unbuildable():
    raise RuntimeError("no such plan")
