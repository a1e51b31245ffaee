"""From a finished row's runs to its outcome. Citations are checked again here, whatever the workers concluded."""

from collections.abc import Sequence
from typing import Any

from fleet.core.history import Charge, Reply, RunStatus
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.stopped import shortfall
from fleet.core.usage import Spend, Usage, add_to
from fleet.research.answers import evidence
from fleet.research.answers.citations import check_answer, is_blank
from fleet.research.answers.outcome import Outcome, Run, Status, Value, row_status
from fleet.research.spec import Spec

_TASK_CHARS = 300


def outcome_of(spec: Spec, tree: Sequence[State]) -> Outcome:
    """``tree`` is the row's root and every run below it."""
    root = tree[0]
    assert root.stop, "only a finished row has an outcome"
    values: list[Value] = []
    searches = [] if spec.agent else list(evidence.searches(tree))
    if reason := shortfall(root.name or "the agent", root.stop):
        status = Status.NOT_ATTEMPTED if root.status == RunStatus.CANCELLED else Status.FAILED
    else:
        values = _own_values(spec, root.stop.answer) if spec.agent else _checked_values(spec, root.stop.answer, tree)
        status = row_status(values)
        lacking = any(value.status is not Status.ANSWERED for value in values)
        if lacking and (reason := _obstacle(tree, searches)):
            status, values = Status.FAILED, []
    began = min((reply.started for reply in root.history if isinstance(reply, Reply)), default=root.stop.at)
    return Outcome(
        status=status,
        values=values,
        reason=reason or "",
        cost=root.usage.cost,
        run_id=root.id,
        trace_id=root.record.trace_id,
        began=began / 1e6,
        runs=[_run(state, began) for state in tree],
        queries=sorted({search.query for search in searches if search.query}),
    )


def _checked_values(spec: Spec, answer: Any, tree: Sequence[State]) -> list[Value]:
    values = check_answer(spec.fields, answer, evidence.in_tree(tree))
    if row_status(values) is Status.UNSUPPORTED and evidence.came_back_empty(tree):
        return [Value(name=value.name, status=Status.NOT_FOUND, citations=value.citations) for value in values]
    return values


def _obstacle(tree: Sequence[State], searches: list[evidence.Search]) -> str | None:
    """What may be why nothing was found. Such a row must be tried again, while "not found" is kept for good."""
    for run in tree:
        if run.stop and run.status != RunStatus.DONE:
            return shortfall(run.name, run.stop)
    if searches and all(search.error for search in searches):
        return f"every search failed: {searches[0].error}"
    return evidence.setback(tree)


def _own_values(spec: Spec, answer: Any) -> list[Value]:
    """A user's own agent gives no citations to check, so its values are taken as they come."""
    names = [field.name for field in spec.fields]
    if isinstance(answer, dict) and answer.keys() >= set(names):
        found = [answer[name] for name in names]
    else:
        found = [as_text(answer), *[None] * (len(names) - 1)]
    return [
        Value(name=name, status=Status.NOT_FOUND if is_blank(value) else Status.ANSWERED, value=value)
        for name, value in zip(names, found, strict=True)
    ]


def _run(state: State, began: int) -> Run:
    spend: Spend = {}
    for entry in state.history:
        if isinstance(entry, Reply | Charge):
            add_to(spend, entry.source, entry.tally)
    usage, replies = Usage.of(spend), [entry for entry in state.history if isinstance(entry, Reply)]
    end = state.stop.at if state.stop else began
    return Run(
        agent=state.name,
        depth=state.record.depth,
        task=state.messages[0].text[:_TASK_CHARS] if state.parent_id and state.transcript else "",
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
