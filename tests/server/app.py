"""The app that the server is tried on. Files in the folder GATES hold its work back."""

from fleet import Agent, agent_factory
from fleet.testing import FakeModel
from tests.cli.shop import PRICE, payer, spender, tree  # noqa: F401

echo = Agent(
    FakeModel(lambda request: f"Echo: {request.messages[-1].text}", price=PRICE), name="echo", description="Repeats"
)


@agent_factory
def greeter(greeting="Hello"):
    return Agent(FakeModel(lambda request: f"{greeting}, {request.prompt}", price=PRICE), name="greeter")
