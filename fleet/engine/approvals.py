"""Asking a person whether a call may run: at once if the run has a Human, or else through a stored request."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from fleet.core import codec
from fleet.core.callbacks import call_back
from fleet.core.errors import NoHumanError, NotFound
from fleet.core.history import ASKED, DECIDED, EDITED, Decision, Note, now
from fleet.core.messages import Json, Setup, ToolCall
from fleet.core.permissions import Allowed, DecideByHuman, Denied, decide
from fleet.core.records import digest
from fleet.core.reporting import Human
from fleet.core.results import as_plain, as_text
from fleet.core.slips import decoded
from fleet.core.tools import ProviderTool, Tool
from fleet.engine.children import Parent
from fleet.engine.run import Run
from fleet.stores.base import RunStore

log = logging.getLogger("fleet")

TABLE = "approvals"


@dataclass(frozen=True)
class Approval:
    """A call that waits for a decision. Its id covers the run, the call and the exact arguments."""

    id: str
    job_id: str
    run_id: str
    agent: str
    tool: str
    args: Json
    asked_at: float


async def prepare(run: Run, setup: Setup) -> Setup:
    """What a run with rules may be offered. A provider runs its own tools unasked, so they need an allow."""
    unattended = any(isinstance(rule, DecideByHuman) and not rule.human for rule in run.agent.permissions or ())
    if unattended and not run.scope.human and not run.host.cluster:
        raise NoHumanError(
            f"{run.state.name} has DecideByHuman() but nobody to ask. Give it human=, or use a terminal."
        )
    theirs = [ProviderTool(spec) for spec in setup.tools if "type" in spec]
    barred = [tool.name for tool in theirs if await _decide(run, tool, ToolCall(tool.name, {}, "")) != []]
    if not barred:
        return setup
    _say_once(f"{run.state.name}'s permissions do not allow {', '.join(barred)} outright, so it is not offered.")
    return setup.with_tools([spec for spec in setup.tools if spec["name"] not in barred])


@functools.lru_cache(maxsize=256)
def _say_once(warning: str) -> None:
    log.warning("%s", warning)


async def _decide(run: Run, tool: Tool, call: ToolCall) -> Denied | list[Human | None]:
    with Parent(run):
        return await decide(run.scope.policies, tool, call)


async def permit(run: Run, tool: Tool, call: ToolCall) -> Allowed | Denied | None:
    """None means that a person has been asked and has not answered yet. The person may change the State's call."""
    state = run.state
    humans = await _decide(run, tool, call)
    if isinstance(humans, Denied):
        return humans
    if None in humans and not run.host.cluster:
        return Denied(f"{call.name} needs approval, and there is nobody to ask")
    for number, human in enumerate(humans):
        if human is None and EDITED + call.id in state.notes:  # an operator chose these very arguments
            continue
        id = digest(state.id, state.salt, state.turn, call.id, call.name, call.args, size=8)
        id += f":{number}" if human else ""
        if DECIDED + id not in state.notes:
            if human is None:
                _ask_operator(run, call, id)
                return None
            await _ask_human(run, call, id, human)
        decision = Decision(*state.notes[DECIDED + id])
        if not decision.allowed:
            return Denied(decision.reason, decision.stop)
        if decision.args is not None:
            run.note(EDITED + call.id, decoded(decision.args, tool.schema, tool.schema))
            return await permit(run, tool, state.calls[call.id])
    return Allowed()


def _ask_operator(run: Run, call: ToolCall, id: str) -> None:
    if ASKED + id not in run.state.notes:
        approval = Approval(id, run.job.id, run.state.id, run.state.name, call.name, call.args, now() / 1e6)
        run.put_row((TABLE, id, codec.pack(dataclasses.asdict(approval))))
        run.note(ASKED + id, call.id)


async def _ask_human(run: Run, call: ToolCall, id: str, human: Human) -> None:
    run.note(ASKED + id, call.id)
    run.wait_for_person()
    await run.save()
    question = f"Allow {run.state.name} to call {call.name} with {as_text(call.args)}?"
    async with run.idle():
        with Parent(run):
            answer = await call_back(human.ask, run.state, question, bool)
    yes = answer is True or (isinstance(answer, str) and answer.strip().lower() in ("y", "yes"))
    run.note(DECIDED + id, _stored(Decision(yes, "", False)))


def _stored(decision: Decision) -> tuple[object, ...]:
    """Without the last fields while they have their defaults, as in every record, so that older workers read it."""
    decision = decision._replace(reason=decision.reason or "the person said no")
    return decision if decision.by or decision.args is not None else decision[:3]


def withdraw(run: Run) -> None:
    """A run that ends leaves no question open."""
    for key in run.state.notes:
        if key.startswith(ASKED):
            run.put_row((TABLE, key.removeprefix(ASKED), None))


async def pending(store: RunStore, job_id: str | None = None) -> list[Approval]:
    """The calls that wait, oldest first."""
    found = [Approval(**codec.unpack(packed)) for packed in (await store.rows(TABLE)).values()]
    return sorted((each for each in found if job_id in (None, each.job_id)), key=lambda each: each.asked_at)


async def answer(store: RunStore, approval: Approval, decision: Decision) -> bool:
    """False if someone else answered first."""
    note = Note(DECIDED + approval.id, _stored(decision), now())
    return await store.append(approval.run_id, note.key, note, [(TABLE, approval.id, None)])


async def answer_all(store: RunStore, which: Sequence[Approval | str], decision: Decision) -> list[Approval]:
    """Those that this decided. An id that is not waiting is a mistake, and then nothing is decided."""
    if not isinstance(decision.by, str) or len(decision.by) > 200:
        raise ValueError(f"by names who decided, in up to 200 characters, not {decision.by!r:.50}.")
    if decision.args is not None and len(which) != 1:
        raise ValueError("New arguments are for one call. Approve it by itself.")
    waiting = {approval.id: approval for approval in await pending(store)}
    if wrong := [each for each in which if not isinstance(each, Approval) and str(each) not in waiting]:
        raise NotFound(f"No call waits for the approval {wrong[0]!r}. `fleet approvals` lists those that do.")
    for each in which:
        if decision.allowed and isinstance(each, Approval) and each != waiting.get(each.id, each):
            raise ValueError(
                f"The approval {each.id} was changed. To change its call, pass the new arguments as args=."
            )
    ids = dict.fromkeys(each.id if isinstance(each, Approval) else each for each in which)
    chosen = [waiting[id] for id in ids if id in waiting]
    if chosen and decision.args is not None:
        decision = decision._replace(args=await _checked_arguments(store, chosen[0], decision.args))
    first = await asyncio.gather(*(answer(store, approval, decision) for approval in chosen))
    return list(itertools.compress(chosen, first))


async def _checked_arguments(store: RunStore, approval: Approval, given: object) -> Json:
    """By the schema that the model was shown, since this process may not have the tool. That checks them again."""
    import jsonschema
    import referencing

    if not isinstance(given, dict):
        raise ValueError(f"args is a dict of all the arguments of {approval.tool}, not {type(given).__name__}.")
    args: Json = as_plain(given)
    setup = (await store.aload(approval.run_id)).setup
    specs = [spec for spec in (setup.tools if setup else ()) if spec["name"] == approval.tool]
    for schema in (spec["input_schema"] for spec in specs):
        # An empty registry, or a reference in a tool's schema would be fetched.
        validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
        if error := jsonschema.exceptions.best_match(validator.iter_errors(args)):
            raise ValueError(f"These arguments do not fit {approval.tool}: at {error.json_path}, {error.message:.300}.")
    return args
