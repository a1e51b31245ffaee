"""The app that the console is tried on. Files in the folder GATES hold its work back."""

import asyncio
import io
import os
from pathlib import Path

from PIL import Image as Canvas

from fleet import Agent, Image, tool
from fleet.permissions import DecideByHuman
from fleet.research.agents import research
from fleet.testing import FakeModel, tool_call
from tests.cli.shop import PRICE, spender, tree

__all__ = ["research", "spender", "tree"]

MARKUP = "</script><img src=x onerror=document.title='ran'>{body}"
ACCOUNT = 2**63 - 1


@tool(read_only=True)
def screenshot(url: str) -> Image:
    """Shows a page"""
    Canvas.linear_gradient("L").resize((320, 120)).save(picture := io.BytesIO(), "PNG")
    return Image(picture.getvalue())


async def write_slowly(request):
    """Looks at a picture, and then writes half its answer before the gate that its first prompt names."""
    if not request.turn:
        return ["Let me look.", tool_call("screenshot", url=MARKUP)]
    if request.turn > 1:
        return f"You said: {request.messages[-1].text}"
    request.on_text("Half of the answer")
    while not Path(os.environ["GATES"], request.prompt).exists():
        await asyncio.sleep(0.1)
        request.on_text(".")
    return f"The whole answer {MARKUP}"


writer = Agent(FakeModel(write_slowly, price=PRICE), name="writer", system="Be brief.", tools=[screenshot])


@tool
def refund(account: int, amount: int, note: str) -> str:
    """Pays money back"""
    return f"refunded {amount} to {account}"


def ask_for_a_refund(request):
    if request.turn:
        return request.messages[-1].content[0]["content"]
    return tool_call("refund", account=ACCOUNT, amount=100, note=request.prompt)


cashier = Agent(FakeModel(ask_for_a_refund, price=PRICE), name="cashier", tools=[refund], permissions=[DecideByHuman()])


def fail_until_mended(request):
    return "Mended" if Path(os.environ["GATES"], request.prompt).exists() else RuntimeError("it is broken")


flaky = Agent(FakeModel(fail_until_mended, price=PRICE), name="flaky")
