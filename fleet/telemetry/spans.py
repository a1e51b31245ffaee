"""A finished run's spans, read off its history and named by OpenTelemetry's GenAI conventions.

Nothing is measured for tracing alone, and no span is held open. So a run that crossed many workers is still one
span, and whoever has the State can produce the same spans again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import orjson

from fleet.core.history import FOLLOW_UP, InputMessage, Note, Reply, Rewind, Stop, ToolResult
from fleet.core.messages import text_of
from fleet.core.records import JobSpec, digest
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.usage import Tally, total_of
from fleet.telemetry.redaction import redact
from fleet.telemetry.tracing import job_span_id, run_span_id, tool_span_id
from fleet.telemetry.waits import waits_of

_LONGEST_ERROR, _LONGEST_CONTENT = 1000, 16_000  # characters
_WAITS = {reason: f"fleet.wait.{reason}_seconds" for reason in ("queue", "quota", "approval")}


@dataclass(slots=True)
class Span:
    name: str
    trace_id: str
    id: str
    parent_id: str
    start: int  # microseconds
    end: int
    attributes: dict[str, Any]
    error: str | None = None  # its description
    client: bool = False
    link: tuple[str, str] | None = None

    def fail(self, kind: str, description: str = "") -> None:
        self.attributes["error.type"] = kind
        self.error = redact(description)[:_LONGEST_ERROR]


def spans_of(state: State, job: JobSpec | None = None, content: bool = False) -> list[Span]:
    """`job` is needed for the root of a batch's item, and `state.spend` for a run that has subagents."""
    record, stop, history = state.record, state.stop, state.history
    assert stop
    own = Span(
        f"invoke_agent {record.name}",
        record.trace_id,
        run_span_id(record, state.rewinds, state.follow_ups),
        record.parent_span_id,
        record.created,
        stop.at,
        {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": record.name,
            "fleet.run.id": record.id,
            "fleet.job.id": record.job,
            "fleet.outcome": str(stop.status),
            "fleet.cause": stop.cause,
            "fleet.worker": stop.worker,
        },
    )
    # A State that was continued has had spans for all that precedes its previous end.
    ends = [i for i, entry in enumerate(history) if isinstance(entry, Stop)]
    first = ends[-2] + 1 if len(ends) > 1 else 0
    steps: dict[int, Span] = {}  # by position in the history
    turn, asked_at, delegated = 0, record.created, False
    for position, entry in enumerate(history):
        if isinstance(entry, Reply):
            turn, asked_at = turn + entry.kept, entry.at
            if position >= first:
                steps[position] = _chat(entry, own, digest(own.id, position, size=8))
        elif isinstance(entry, Rewind):
            turn, asked_at, own.start = entry.turn, entry.at, entry.at
            own.link = (record.trace_id, run_span_id(record, state.rewinds - 1, state.follow_ups))
            own.parent_id = entry.parent_span_id or run_span_id(record)
            own.attributes |= {"fleet.attempt": state.rewinds + 1, "fleet.attempt.reason": str(entry.reason)}
        elif isinstance(entry, Note) and entry.key == FOLLOW_UP and position >= first:
            own.start, own.link = entry.at, (record.trace_id, run_span_id(record, state.rewinds, entry.value - 1))
            own.attributes["fleet.follow_up"] = entry.value
        elif isinstance(entry, ToolResult) and position >= first:
            steps[position] = span = _tool(entry, own, tool_span_id(record, turn, entry.call_id, state.rewinds))
            if entry.child_ids:  # some may have been started by an earlier attempt at the call
                span.start, delegated = asked_at, True
    own.attributes |= _totals(total_of(state.spend if delegated else state.own_spend))
    _add_waits(state, first, own, steps)
    if stop.status not in ("done", "stopped"):
        own.fail(str(stop.status), stop.detail)
    if job and job.batch and not record.lineage:
        own.link, own.attributes["fleet.item"] = (job.trace_id, job_span_id(job)), record.item
    if content:
        _add_content(state, own, steps)
    return [own, *steps.values()]


def batch_span(job: JobSpec, status: str, items: int, failed: int, used: Tally, ended: int) -> Span:
    """What the traces of a batch's items link to."""
    attributes = {
        "gen_ai.operation.name": "invoke_workflow",
        "fleet.job.id": job.id,
        "fleet.outcome": status,
        "fleet.items": items,
        "fleet.items_failed": failed,
        **_totals(used),
    }
    name = f"invoke_workflow {job.name}"
    return Span(name, job.trace_id, job_span_id(job), job.parent_span_id, job.created, ended, attributes)


def _chat(reply: Reply, run: Span, id: str) -> Span:
    provider, _, model = reply.source.partition("/")
    tally = reply.tally
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        "gen_ai.response.finish_reasons": (reply.stop_reason,),
        "gen_ai.usage.input_tokens": tally.prompt_tokens,
        "gen_ai.usage.output_tokens": tally.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": tally.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": tally.cache_write_tokens,
        "fleet.worker": reply.worker,
    }
    if reply.retries:
        attributes["fleet.retries"] = reply.retries
    if (cost := tally.cost) is not None:
        attributes["fleet.cost_usd"] = cost
    run.attributes["gen_ai.provider.name"] = provider
    return Span(f"chat {model}", run.trace_id, id, run.id, reply.started, reply.at, attributes, client=True)


def _tool(result: ToolResult, run: Span, id: str) -> Span:
    name = result.call.name
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": result.call_id,
        "fleet.outcome": result.outcome,
        "fleet.worker": result.worker,
    }
    span = Span(f"execute_tool {name}", run.trace_id, id, run.id, result.started, result.at, attributes)
    if result.outcome != "done":
        span.fail(result.outcome)  # without its text, which may quote the arguments or a subagent's answer
    return span


def _totals(used: Tally) -> dict[str, Any]:
    """Not under gen_ai.usage, where a backend that adds spans up would count these tokens again."""
    totals: dict[str, Any] = {
        "fleet.total.input_tokens": used.prompt_tokens,
        "fleet.total.output_tokens": used.output_tokens,
    }
    if (cost := used.cost) is not None:
        totals["fleet.total.cost_usd"] = cost
    return totals


def _add_waits(state: State, first: int, own: Span, steps: dict[int, Span]) -> None:
    """Each wait goes on the step that it held up, and their sums on the run."""
    for wait in waits_of(state, state.history):
        if wait.ended_by < first:
            continue
        key, seconds, step = _WAITS[wait.reason], wait.seconds, steps.get(wait.ended_by)
        own.attributes[key] = round(own.attributes.get(key, 0.0) + seconds, 6)
        if wait.call_id:
            later = (span for position, span in steps.items() if position >= wait.ended_by)
            if step := next((s for s in later if s.attributes.get("gen_ai.tool.call.id") == wait.call_id), None):
                step.start = min(step.start, wait.start)
        if step and seconds >= 0.001:
            step.attributes[key] = seconds


def _add_content(state: State, own: Span, steps: dict[int, Span]) -> None:
    said = [entry for entry in state.history if isinstance(entry, InputMessage) and not entry.feedback]
    if said:
        prompt = said[-1].content
        own.attributes["gen_ai.input.messages"] = _message(
            "user", prompt if isinstance(prompt, str) else text_of(prompt)
        )
    if state.stop and state.stop.answer is not None:
        own.attributes["gen_ai.output.messages"] = _message(
            "assistant", as_text(state.stop.answer), finish_reason=state.stop.cause
        )
    for position, span in steps.items():
        entry = state.history[position]
        if isinstance(entry, Reply):
            span.attributes["gen_ai.output.messages"] = _message(
                "assistant", entry.text, finish_reason=entry.stop_reason
            )
        elif isinstance(entry, ToolResult):
            span.attributes["gen_ai.tool.call.arguments"] = _clipped(as_text(entry.call.args))
            span.attributes["gen_ai.tool.call.result"] = _clipped(entry.content)


def _message(role: str, text: str, **more: str) -> str:
    return orjson.dumps([{"role": role, "parts": [{"type": "text", "content": _clipped(text)}], **more}]).decode()


def _clipped(text: str) -> str:
    return redact(text[: 2 * _LONGEST_CONTENT])[:_LONGEST_CONTENT]  # cut last, or half a secret might stay
