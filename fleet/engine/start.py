"""Starting a run from code: as a subagent of the run whose code it is, or else as a job in this process."""

from __future__ import annotations

from typing import Any

from fleet.core.limits import Limits
from fleet.core.state import State
from fleet.engine.caller import Caller
from fleet.engine.definition import Definition


async def advance(
    agent: Definition, state: State, limits: Limits | None, caller: Caller | None, **options: Any
) -> State:
    """A run in the background is only started. `options` are fields of a new job's spec."""
    if caller:
        child = vars(await caller.subagent(agent, state, limits))
        # Copied, so that going on with the caller's State cannot change the subagent that the parent has on record.
        vars(state).update({k: v.copy() if isinstance(v, list | dict | set) else v for k, v in child.items()})
        return state
    from fleet.engine import local  # with the runner comes OpenTelemetry, which defining agents can do without

    return await local.run_here(agent, state, limits, **options)
