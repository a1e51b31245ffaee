"""Where spans go: to the program's own OpenTelemetry provider, or else to the collector that OTEL_* names."""

from __future__ import annotations

import atexit
import functools
import multiprocessing.util
import os
import threading
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from fleet import event_loop as loop
from fleet.core.records import JobSpec
from fleet.core.state import State
from fleet.telemetry import collector, otlp, trace_settings
from fleet.telemetry.collector import Export
from fleet.telemetry.sender import MOST_WAITING, Sender
from fleet.telemetry.spans import Span, spans_of
from fleet.telemetry.tracing import is_sampled, span_context

if TYPE_CHECKING:
    from fleet.engine.run import Run

_QUEUED_SPANS = 100_000  # the SDK's default of 2,048 drops most of a burst
_FLUSH_EVERY = 512  # spans, so that the default queue of a program's own provider never fills
_EXIT_SECONDS = 30
_locks: dict[int, threading.Lock] = {}  # by process id, since a fork may inherit one that is held


class Spans:
    """Hands spans to the program's own provider. As an observer, it does so as soon as a run has finished."""

    def __init__(self, tracer: Any) -> None:
        self._tracer, self._content = tracer, trace_settings.captures_content()

    @staticmethod
    def if_wanted() -> Spans | None:
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider) and trace_settings.collector():
                _install_provider()
            provider = trace.get_tracer_provider()
            if hasattr(provider, "made_by_fleet"):
                return _direct(os.getpid())
        tracer = provider.get_tracer("fleet")
        return Spans(tracer) if hasattr(tracer, "span_processor") else None

    def of(self, state: State, job: JobSpec | None = None) -> list[Span]:
        return spans_of(state, job, self._content) if state.stop and is_sampled(state.record) else []

    def send(self, spans: list[Span]) -> Export:
        """It blocks."""
        for start in range(0, len(spans), _FLUSH_EVERY):
            self._hand_over(spans[start : start + _FLUSH_EVERY])
            self.flush()
        return Export.ACCEPTED

    def flush(self) -> None:
        self._tracer.span_processor.force_flush()

    def finishing(self, run: Run) -> None:
        pass

    def left(self, run: Run) -> None:
        if run.finished:
            self._hand_over(self.of(run.state))

    def _hand_over(self, spans: list[Span]) -> None:
        from opentelemetry.sdk.trace import ReadableSpan

        tracer = self._tracer
        for span in spans:
            status = trace.Status() if span.error is None else trace.Status(trace.StatusCode.ERROR, span.error)
            readable = ReadableSpan(
                span.name,
                span_context(span.trace_id, span.id),
                span_context(span.trace_id, span.parent_id) if span.parent_id else None,
                tracer.resource,
                span.attributes,
                links=[trace.Link(span_context(*span.link))] if span.link else (),
                kind=trace.SpanKind.CLIENT if span.client else trace.SpanKind.INTERNAL,
                status=status,
                start_time=span.start * 1000,
                end_time=max(span.end, span.start) * 1000,  # the two ends may come from different clocks
                instrumentation_scope=tracer._instrumentation_scope,
            )
            tracer.span_processor.on_end(readable)


class _Direct(Spans):
    """Sends spans itself, and so knows whether they arrived. The provider serves the spans that tools make."""

    def __init__(self) -> None:
        super().__init__(trace.get_tracer("fleet"))
        self._post = collector.connect()

    def send(self, spans: list[Span]) -> Export:
        for request in otlp.requests_for(spans, self._tracer.resource.attributes):
            if (result := self._post(request)) is not Export.ACCEPTED:
                return result
        self.flush()
        return Export.ACCEPTED

    def left(self, run: Run) -> None:
        if run.finished and len(self._sender) < MOST_WAITING:
            self._sender.add([self.of(run.state)])  # now, since its owner may continue the State

    @functools.cached_property
    def _sender(self) -> Sender[list[Span]]:
        sender = Sender[list[Span]](lambda runs: self.send([span for spans in runs for span in spans]))
        owner = os.getpid()

        def flush() -> None:
            if os.getpid() == owner:  # a fork inherits the queue, but not the thread that empties it
                sender.flush(_EXIT_SECONDS)

        atexit.register(flush)
        multiprocessing.util.Finalize(None, flush, exitpriority=0)  # its children skip atexit
        loop.before_exit.append(flush)  # background runs finish later than that
        return sender


@functools.cache
def _direct(process_id: int) -> _Direct:
    """One for each process, since a fork keeps no threads."""
    return _Direct()


def _install_provider() -> None:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "fleet"}))
    provider: Any = TracerProvider(resource=resource)
    provider.made_by_fleet = True
    provider.add_span_processor(BatchSpanProcessor(otlp.sdk_exporter(), max_queue_size=_QUEUED_SPANS))
    trace.set_tracer_provider(provider)
