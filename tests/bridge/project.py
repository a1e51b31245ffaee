"""A Celery project with agents in it. Both kinds of worker load this module."""

import asyncio
import os
from pathlib import Path

from celery import Celery
from pydantic import BaseModel

from fleet import Agent, Limits, Price, agent_task, task_tool
from fleet.testing import FakeModel, tool_call

FOLDER = Path(os.environ.get("PROJECT_FOLDER", ""))

celery = Celery("project", broker=os.environ.get("PROJECT_REDIS"), backend=os.environ.get("PROJECT_REDIS"))
celery.conf.beat_schedule = {"greet": {"task": "fleet.agents.echo", "schedule": 0.5, "args": ["On schedule"]}}


@celery.task
def join(answers):
    return " + ".join(answers)


class Line(BaseModel):
    cents: int


@celery.task(bind=True, pydantic=True)
def send_invoice(self, customer: str, line: Line, currency: str = "USD") -> dict:
    """Send an invoice.

    Args:
        customer: Who pays.
    """
    if customer == "nobody":
        raise LookupError("There is no such customer")
    return {"sent": f"{line.cents} {currency} to {customer}", "pid": os.getpid()}


@celery.task(ignore_result=True)
def touch(name: str):
    """Make a file."""
    (FOLDER / name).touch()


async def repeat(request):
    if request.prompt.startswith("held"):
        while not (FOLDER / request.prompt.split()[0]).exists():
            await asyncio.sleep(0.02)
    return RuntimeError("it broke") if request.prompt == "fail" else f"<{request.prompt}>"


def use_a_task(request):
    if request.turn:
        return request.messages[-1].content[0]["content"]
    tool, _, word = request.prompt.partition(" ")
    return tool_call(tool, customer=word, line={"cents": 250}) if tool == "send_invoice" else tool_call(tool, name=word)


echo = Agent(FakeModel(repeat, price=Price(input=1, output=1)), name="echo")
typed = Agent(FakeModel([Line(cents=5)]), name="typed", output=Line)
invoice = task_tool(send_invoice.s(currency="EUR"), exception_handler=lambda error: f"Failed: {error}")
later = task_tool(touch.s().set(queue="later", ignore_result=False), name="later")
clerk = Agent(FakeModel(use_a_task), name="clerk", tools=[invoice, task_tool(touch), later])

ask = agent_task(celery, "echo", Limits(budget=2), meta={"from": "celery"})
ask_typed = agent_task(celery, typed)
