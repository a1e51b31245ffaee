"""Paying for the tool calls of one reply, before they run."""

from __future__ import annotations

from fleet.core.history import Charge, now
from fleet.core.messages import ToolCall
from fleet.core.tools import DirectTool
from fleet.core.usage import Tally, to_nanos
from fleet.engine.run import Run
from fleet.limits import admission
from fleet.stores.base import Reserve

Calls = list[tuple[DirectTool, ToolCall]]


async def pay_for(run: Run, calls: Calls) -> Calls:
    """Give the calls that may run now: at least one. Near a cap, those that do not fit stay pending."""
    charges = {call.id: found for tool, call in calls if (found := _charges(tool, call))}
    if not charges:
        return calls
    prices = {id: sum(charge.tally[0] for charge in found) for id, found in charges.items()}
    # The charges are saved before any tool starts, so a crash forfeits nothing that was only held.
    money = await admission.reserve(run, Reserve(sum(prices.values()), min(prices.values()), safe=True))
    run.settle()
    paid = []
    for tool, call in calls:
        if (price := prices.get(call.id, 0)) <= money:
            money -= price
            paid.append((tool, call))
            for charge in charges.get(call.id, ()):
                run.record(charge)
    return paid


def _charges(tool: DirectTool, call: ToolCall) -> list[Charge]:
    parts = tool.parts(call) or [(tool, call)]
    return [Charge(f"tool/{part.name}", Tally(to_nanos(part.price)), now()) for part, _ in parts if part.price]
