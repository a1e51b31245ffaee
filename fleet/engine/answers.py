"""What follows from a reply that calls no tool: an answer, another try, or the end."""

from __future__ import annotations

from typing import Any

from fleet.core.callbacks import call_back
from fleet.core.errors import FleetError, Revise
from fleet.core.functions import problems_in
from fleet.core.history import InputMessage, Reply, Stop, now
from fleet.core.results import Unstorable, as_plain, as_text
from fleet.engine.model_turn import max_tokens_for
from fleet.engine.run import Run
from fleet.engine.tool_call import Judging
from fleet.limits.bounds import CUT_BY_BUDGET

MOST_REVISIONS = 3


async def conclude(run: Run, reply: Reply) -> Stop | None:
    """The run's end, or None if the model should be asked again."""
    reason = reply.stop_reason
    if reason in ("end_turn", "stop_sequence", "tool_use"):
        return await _accept(run, reply.text)
    if reason in ("pause_turn", CUT_BY_BUDGET):
        return None
    if reason == "max_tokens" and max_tokens_for(run, run.state.cut_offs) > max_tokens_for(run, run.state.cut_offs - 1):
        return None
    if reason in ("max_tokens", "model_context_window_exceeded"):
        cause = "max_tokens" if reason == "max_tokens" else "context_window"
        return run.stop("stopped", cause, reply.text or run.state.last_text or None)
    if reason == "refusal":
        raise FleetError("The model refused to answer. Reword the prompt, or use another model.")
    if reason == "schema_enforcement_failed":
        raise FleetError("The model could not keep to the output schema. Simplify the schema.")
    raise FleetError(f"The model stopped for a reason that Fleet does not know, {reason!r}. Upgrade Fleet.")


async def _accept(run: Run, text: str) -> Stop | None:
    agent, state = run.agent, run.state
    try:
        answer = _parse(agent.output, text) if agent.output else text
        if agent.validate:
            await run.save()  # the reply is paid for, and must outlast a crash in this function
            with Judging(run):
                checked = await call_back(agent.validate, answer, state)
            answer = answer if checked is None else checked
    except Revise as feedback:
        if state.revisions >= MOST_REVISIONS:
            raise FleetError(f"The answer was still not valid after {state.revisions} revisions: {feedback}") from None
        run.record(InputMessage("user", as_text(str(feedback)) or "Try again.", now(), feedback=True))
        return None
    try:
        stop = run.stop("done", "answer", as_plain(answer))
    except Unstorable as error:
        raise FleetError(f"The answer cannot be stored: {error}. Return text or JSON-like data.") from None
    if agent.output:
        stop.output = f"{agent.output.__module__}:{agent.output.__qualname__}"
    return stop


def _parse(output: Any, text: str) -> Any:
    try:
        return output.model_validate_json(text)
    except ValueError as error:
        problems = problems_in(error)  # type: ignore[arg-type]
        raise Revise(f"That does not fit the schema. {problems}. Answer again, with the JSON alone.") from None
