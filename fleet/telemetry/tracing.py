"""Trace and span ids. They follow from the run and the call, so every worker arrives at the same ones."""

from __future__ import annotations

import functools
import os
from contextvars import ContextVar
from typing import Any, NamedTuple

from opentelemetry import context, trace

from fleet.core.messages import ToolCall
from fleet.core.records import JobSpec, Record, digest
from fleet.core.state import State

current_run: ContextVar[Record | None] = ContextVar("fleet_current_run", default=None)
"""The run on whose behalf this code is running, for the log."""


class Origin(NamedTuple):
    trace_id: str
    parent_span_id: str
    sampled: bool


def origin() -> Origin:
    """Where a job that is submitted now hangs: under the caller's span if there is one, or in a new trace."""
    caller = trace.get_current_span().get_span_context()
    if caller.is_valid:
        return Origin(f"{caller.trace_id:032x}", f"{caller.span_id:016x}", caller.trace_flags.sampled)
    return Origin(os.urandom(16).hex(), "", True)


def is_sampled(of: Record | JobSpec) -> bool:
    """The sampler is shown only the trace id, so that all workers keep or drop the same traces, whole."""
    sampler = getattr(trace.get_tracer_provider(), "sampler", None)
    if not of.sampled or sampler is None:
        return of.sampled
    return _keeps(sampler, of.trace_id)


@functools.lru_cache(maxsize=1024)
def _keeps(sampler: Any, trace_id: str) -> bool:
    return bool(sampler.should_sample(context.Context(), int(trace_id, 16), "").decision.is_sampled())


def job_span_id(job: JobSpec) -> str:
    return digest("job", job.id, job.created, size=8)


def run_span_id(record: Record, rewinds: int = 0, follow_ups: int = 0) -> str:
    return digest(record.id, record.created + rewinds, *[follow_ups] * bool(follow_ups), size=8)


def tool_span_id(record: Record, turn: int, call_id: str, rewinds: int = 0) -> str:
    return digest(record.id, record.created + rewinds, turn, call_id, size=8)


def span_above(parent: Record, turn: int, call_id: str, rewinds: int, follow_ups: int = 0) -> str:
    """What a subagent's span hangs under: the call that asked for it, or else its parent."""
    return tool_span_id(parent, turn, call_id, rewinds) if call_id else run_span_id(parent, rewinds, follow_ups)


def traceparent(record: Record) -> str:
    """The W3C header of the run's own span."""
    return f"00-{record.trace_id}-{run_span_id(record)}-{int(record.sampled):02x}"


def span_context(trace_id: str, span_id: str, sampled: bool = True) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, trace.TraceFlags(int(sampled)))


def enter_tool(state: State, call: ToolCall) -> Any:
    """Make spans that the tool starts nest under its call's."""
    record = state.record
    ids = span_context(record.trace_id, tool_span_id(record, state.turn, call.id, state.rewinds), is_sampled(record))
    return context.attach(trace.set_span_in_context(trace.NonRecordingSpan(ids)))


def leave_tool(token: Any) -> None:
    context.detach(token)
