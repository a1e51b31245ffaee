"""A help desk that many shops share. Fleet's workers, `fleet serve` and the Celery worker all load this module."""

import os
import sqlite3
from contextlib import closing

from celery import Celery

from fleet import Agent, Limits, ToolContext, agent_task, lifespan, task_tool, tool
from fleet.channels import Webhook, register
from fleet.permissions import AllowByReadOnly, DecideByHuman

ORDERS = [("acme", "ann", 17, "shipped"), ("acme", "ann", 18, "lost"), ("globex", "bob", 17, "packing")]
NOTIFY = "webhook" if "DESK_WEBHOOK_URL" in os.environ else None

if NOTIFY:
    register(Webhook(os.environ["DESK_WEBHOOK_URL"]))

celery = Celery("desk", broker=os.environ["DESK_BROKER_URL"], backend=os.environ["DESK_BROKER_URL"])


@lifespan
def database():
    """Opened once in each worker."""
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
        db.execute("CREATE TABLE orders (shop, customer, number, status)")
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", ORDERS)
        yield {"db": db}


@tool(read_only=True)
async def order_status(number: int, context: ToolContext) -> str:
    """Look up one of the customer's orders."""
    whose = context.tenant, context.data.get("customer")  # from the job, so the model cannot choose them
    query = "SELECT status FROM orders WHERE shop = ? AND customer = ? AND number = ?"
    found = context.resources["db"].execute(query, (*whose, number)).fetchone()
    return found[0] if found else "There is no such order."


@celery.task
def send_voucher(dollars: int) -> str:
    """Make a voucher, to make up for a lost order."""
    return f"A voucher for ${dollars} is on its way."


support = Agent(
    "claude-sonnet-5-6",
    name="support",
    description="Answers a shop's customers",
    system="You answer the customers of a shop. Be brief.",
    tools=[order_status, task_tool(send_voucher)],
    permissions=[AllowByReadOnly(), DecideByHuman()],
)
reader = Agent("claude-haiku-5-5", name="reader", system="Say in one sentence what this review asks for.")
editor = Agent("claude-sonnet-5-6", name="editor", system="Write a short report on what the customers ask for.")

read_review = agent_task(celery, reader, Limits(budget=0.25))


@celery.task
def make_digest(sentences: list[str]) -> str:
    return "\n".join(f"- {sentence}" for sentence in sentences)
