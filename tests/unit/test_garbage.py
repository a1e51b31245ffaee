"""A large job in this process borrows the cycle collector's setting."""

import gc

import pytest

from fleet import Agent
from fleet.testing import FakeModel, tool_call


@pytest.mark.parametrize(
    ("children", "own", "changed"), [(300, 700, True), (3, 700, False), (300, 0, False), (300, 900_000, False)]
)
def test_only_a_large_job_makes_collections_rarer_and_only_while_it_runs(children, own, changed):
    leaf = Agent(FakeModel(lambda request: str(gc.get_threshold()[0])), name="leaf", description="Looks")
    calls = [tool_call("leaf", prompt=str(i)) for i in range(children)]
    root = Agent(FakeModel([calls, lambda request: str(gc.get_threshold()[0])]), tools=[leaf], reporter=None)
    usual = gc.get_threshold()
    gc.set_threshold(own)
    try:
        assert (int(root.run("go")) != own, gc.get_threshold()[0]) == (changed, own)
    finally:
        gc.set_threshold(*usual)
