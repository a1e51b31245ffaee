"""Where spans go: to the program's own OpenTelemetry provider, or else to the collector that OTEL_* names."""

from __future__ import annotations

import functools
import importlib
import multiprocessing.util
import os
import threading
from typing import Any

from opentelemetry import trace

from fleet.core.records import JobSpec
from fleet.core.state import State
from fleet.event_loop import before_exit
from fleet.observers import Observer, Visit
from fleet.telemetry import collector, otlp, trace_settings
from fleet.telemetry.collector import Export
from fleet.telemetry.sender import MOST_WAITING, Sender
from fleet.telemetry.spans import Span, spans_of
from fleet.telemetry.tracing import is_sampled, span_context

_QUEUED_SPANS = 100_000  # the SDK's default of 2,048 drops most of a burst
_FLUSH_EVERY = 512  # spans, so that the default queue of a program's own provider never fills
_EXIT_SECONDS = 30
_locks: dict[int, threading.Lock] = {}  # by process id, since a fork may inherit one that is held


class Spans(Observer):
    """Hands spans to the program's own provider."""

    def __init__(self, tracer: Any) -> None:
        self._tracer, self.captures_content = tracer, trace_settings.captures_content()

    @staticmethod
    def if_wanted() -> Spans | None:
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider) and trace_settings.collector():
                _install_provider()
            if hasattr(trace.get_tracer_provider(), "made_by_fleet"):
                return _direct(os.getpid())
        tracer = trace.get_tracer("fleet")
        return Spans(tracer) if hasattr(tracer, "span_processor") else None

    def of(self, state: State, job: JobSpec | None = None) -> list[Span]:
        return spans_of(state, job, self.captures_content) if state.stop and is_sampled(state.record) else []

    def left(self, visit: Visit) -> None:
        if visit.finished:
            self._to_provider(self.of(visit.state))

    def send(self, spans: list[Span]) -> Export:
        """Block until they have been sent."""
        for start in range(0, len(spans), _FLUSH_EVERY):
            self._to_provider(spans[start : start + _FLUSH_EVERY])
            self._tracer.span_processor.force_flush()
        return Export.ACCEPTED

    def _to_provider(self, spans: list[Span]) -> None:
        from opentelemetry.sdk.trace import ReadableSpan
        from opentelemetry.sdk.util.instrumentation import InstrumentationScope

        for span in spans:
            readable = ReadableSpan(
                span.name,
                span_context(span.trace_id, span.id),
                span_context(span.trace_id, span.parent_id) if span.parent_id else None,
                self._tracer.resource,
                span.attributes,
                links=[trace.Link(span_context(*span.link))] if span.link else (),
                kind=trace.SpanKind.CLIENT if span.client else trace.SpanKind.INTERNAL,
                status=trace.Status() if span.error is None else trace.Status(trace.StatusCode.ERROR, span.error),
                start_time=span.start * 1000,
                end_time=max(span.end, span.start) * 1000,  # the two ends may come from different clocks
                instrumentation_scope=InstrumentationScope("fleet"),
            )
            self._tracer.span_processor.on_end(readable)


class _Direct(Spans):
    """Sends spans itself, and so knows whether they arrived. The provider serves only the spans that tools make."""

    def __init__(self) -> None:
        super().__init__(trace.get_tracer("fleet"))
        self._post = collector.connect()

    def left(self, visit: Visit) -> None:
        if visit.finished and len(self._sender) < MOST_WAITING:
            self._sender.add([self.of(visit.state)])  # read now, since its owner may continue the State

    def send(self, spans: list[Span]) -> Export:
        for request in otlp.requests_for(spans, self._tracer.resource.attributes):
            if (result := self._post(request)) is not Export.ACCEPTED:
                return result
        self._tracer.span_processor.force_flush()
        return Export.ACCEPTED

    @functools.cached_property
    def _sender(self) -> Sender[list[Span]]:
        sender = Sender[list[Span]](lambda runs: self.send([span for spans in runs for span in spans]))
        flush = functools.partial(sender.flush, _EXIT_SECONDS)
        # Unlike atexit, this also runs in a child of multiprocessing, and never in a fork that has merely inherited it.
        multiprocessing.util.Finalize(None, flush, exitpriority=0)
        before_exit.append(flush)  # background runs may finish later than that
        return sender


@functools.cache
def _direct(process_id: int) -> _Direct:
    """One for each process, since a fork keeps no threads."""
    return _Direct()


def _install_provider() -> None:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    protocol = "grpc" if trace_settings.uses_grpc() else "http"
    exporter = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter")
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "fleet"}))
    provider: Any = TracerProvider(resource=resource)
    provider.made_by_fleet = True
    provider.add_span_processor(BatchSpanProcessor(exporter.OTLPSpanExporter(), max_queue_size=_QUEUED_SPANS))
    trace.set_tracer_provider(provider)
