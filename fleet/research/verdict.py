"""From a finished row's runs to its outcome."""

from collections.abc import Sequence
from typing import Any

from fleet.core.endings import shortfall
from fleet.core.history import Reply, RunStatus
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.usage import total_of
from fleet.research.answers import checker, evidence
from fleet.research.answers.answer_form import schema_keys
from fleet.research.answers.citations import Retrieved, Sources, check_value, is_blank
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Outcome, Run, Status, Value, row_status
from fleet.research.answers.task import Task, prompt_of
from fleet.research.spec import Spec

_TASK_CHARS = 300


def outcome_of(spec: Spec, fields: Sequence[Field], tree: Sequence[State], with_runs: bool = True) -> Outcome:
    """``fields`` are those that the row was asked for, and ``tree`` is its root and every run below it."""
    root = tree[0]
    assert root.stop, "only a finished row has an outcome"
    began = min((reply.started for reply in root.history if isinstance(reply, Reply)), default=root.stop.at)
    outcome = Outcome(
        status=Status.NOT_ATTEMPTED if root.status == RunStatus.CANCELLED else Status.FAILED,
        reason=shortfall(root.name or "the agent", root.stop) or "",
        cost=total_of(root.spend).cost,
        run_id=root.id,
        trace_id=root.record.trace_id,
        began=began / 1e6,
        runs=[_run(state, began) for state in tree] if with_runs else [],
        model=spec.model or "",
        unchecked=not spec.verify,
        semantic=spec.semantic,
    )
    if outcome.reason:
        return outcome
    if spec.agent:
        outcome.values = _own_values(fields, root.stop.answer)
    else:
        retrieved = list(evidence.in_tree(tree))
        outcome.values = _despite_setbacks(fields, _values(fields, root.stop.answer, retrieved), tree)
        outcome.queries = sorted({search.query for search in evidence.searches(tree) if search.query})
        outcome.seen = sorted({item.source for item in retrieved})
    outcome.status = row_status(outcome.values)
    return outcome


def _values(fields: Sequence[Field], answer: Any, retrieved: Sequence[Retrieved]) -> list[Value]:
    if isinstance(answer, list):
        return [Value.model_validate(value) for value in answer]
    # A job from before format 2 holds the form as the model filled it.
    keyed = zip(fields, schema_keys(fields), strict=True)
    return [check_value(field, answer[key], Sources(retrieved)) for field, key in keyed]


def _despite_setbacks(fields: Sequence[Field], values: list[Value], tree: Sequence[State]) -> list[Value]:
    """What an error may have kept from the model must be asked again, while "not found" is kept for good."""
    lacking = (Status.NOT_FOUND, Status.UNSUPPORTED)
    lost = _lost_researcher(tree)
    if any(value.status in lacking for value in values):
        if obstacle := lost or _failed_lookup(tree):
            return [
                Value(name=v.name, status=Status.FAILED, problem=obstacle) if v.status in lacking else v for v in values
            ]
        if evidence.came_back_empty(tree) and not Task.of(tree[0]).documents:
            return [Value(name=v.name, status=Status.NOT_FOUND, citations=v.citations) for v in values]
    elif lost:
        # Every field has a value, so the lost part belonged in one that can hold several things.
        divisible = {field.name for field in fields if field.type in ("text", "list")}
        halves = {value.name for value in values if value.status is Status.ANSWERED} & divisible
        return [value.marked(Status.PARTIAL, lost) if value.name in halves else value for value in values]
    return values


def _lost_researcher(tree: Sequence[State]) -> str:
    """How a researcher fell short whose question no other one answered, or nothing."""
    researchers = [run for run in tree[1:] if run.name != checker.NAME]
    answered = {prompt_of(run) for run in researchers if run.status == RunStatus.DONE}
    lost = (run for run in researchers if prompt_of(run) not in answered)
    return next((shortfall(run.name, run.stop) for run in lost if run.stop), "") or ""


def _failed_lookup(tree: Sequence[State]) -> str:
    searches = list(evidence.searches(tree))
    if searches and all(search.error for search in searches):
        return f"every search failed: {searches[0].error}"
    return evidence.setback(tree)


def _own_values(fields: Sequence[Field], answer: Any) -> list[Value]:
    """A user's own agent gives no citations to check, so its values are taken as they come."""
    names = [field.name for field in fields]
    if isinstance(answer, dict) and answer.keys() >= set(names):
        found = [answer[name] for name in names]
    else:
        found = [as_text(answer), *[None] * (len(names) - 1)]
    return [
        Value(name=name, status=Status.NOT_FOUND if is_blank(value) else Status.ANSWERED, value=value)
        for name, value in zip(names, found, strict=True)
    ]


def _run(state: State, began: int) -> Run:
    usage, replies = total_of(state.own_spend), [entry for entry in state.history if isinstance(entry, Reply)]
    end = state.stop.at if state.stop else began
    return Run(
        agent=state.name,
        depth=state.record.depth,
        task=prompt_of(state)[:_TASK_CHARS] if state.parent_id else "",
        model=replies[0].source.partition("/")[2] if replies else "",
        status=state.status.value,
        start=max((replies[0].started if replies else end) - began, 0) / 1e6,
        end=max(end - began, 0) / 1e6,
        calls=usage.requests,
        input_tokens=usage.input_tokens + usage.cache_write_tokens,
        cached_tokens=usage.cache_read_tokens,
        output_tokens=usage.output_tokens,
        searches=usage.searches,
        cost=usage.cost,
    )
