"""What follows from a reply that calls no tool: an answer, another try, or the end."""

from __future__ import annotations

from typing import Any

from fleet.core.callbacks import call_back
from fleet.core.errors import FleetError, Revise
from fleet.core.history import Ending, InputMessage, Reply, RunStatus, StopCause, now
from fleet.core.results import Unstorable, as_plain, as_text
from fleet.core.schemas import problems_in
from fleet.engine.children import Parent
from fleet.engine.model_turn import CONTEXT_EXCEEDED, max_tokens_for
from fleet.engine.run import Run
from fleet.limits.bounds import CUT_BY_BUDGET
from fleet.models.base import NO_ANSWER

MOST_REVISIONS = 3
_FAILURES = {
    "refusal": "The model refused to answer. Reword the prompt, or use another model.",
    "schema_enforcement_failed": "The model could not keep to the output schema. Simplify the schema.",
    NO_ANSWER: "The model thought, but gave no answer, several times over. Reword the prompt.",
}


async def conclude(run: Run, reply: Reply) -> Ending | None:
    """The run's end, or None if the model should be asked again."""
    reason, state = reply.stop_reason, run.state
    if reason in ("end_turn", "stop_sequence", "tool_use"):
        return await _accept(run, reply.text)
    if reason in ("pause_turn", CUT_BY_BUDGET, CONTEXT_EXCEEDED) or (
        reason == NO_ANSWER and state.discarded <= MOST_REVISIONS
    ):
        return None
    if reason == "max_tokens" and max_tokens_for(run.agent, state.cut_offs) > max_tokens_for(
        run.agent, state.cut_offs - 1
    ):
        return None
    if reason == "max_tokens":
        raise run.cut_off(StopCause.MAX_TOKENS)
    unknown = f"The model stopped for a reason that Fleet does not know, {reason!r}. Upgrade Fleet."
    raise FleetError(_FAILURES.get(reason, unknown))


async def _accept(run: Run, text: str) -> Ending | None:
    agent, state = run.agent, run.state
    try:
        answer = _parse(agent.output, text) if agent.output else text
        if agent.validate:
            await run.save()  # the reply is paid for, and must outlast a crash in this function
            with Parent(run):
                checked = await call_back(agent.validate, answer, state)
            answer = answer if checked is None else checked
    except Revise as feedback:
        if state.revisions >= MOST_REVISIONS:
            raise FleetError(f"The answer was still not valid after {state.revisions} revisions: {feedback}") from None
        run.record(InputMessage("user", as_text(str(feedback)) or "Try again.", now(), feedback=True))
        return None
    try:
        return Ending(RunStatus.DONE, StopCause.ANSWER, as_plain(answer))
    except Unstorable as error:
        raise FleetError(f"The answer cannot be stored: {error}. Return text or JSON-like data.") from None


def _parse(output: Any, text: str) -> Any:
    try:
        return output.model_validate_json(text)
    except ValueError as error:
        problems = problems_in(error)  # type: ignore[arg-type]
        raise Revise(f"That does not fit the schema. {problems}. Answer again, with the JSON alone.") from None
