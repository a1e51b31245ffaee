"""A worker's Prometheus metrics: what it has done itself, and how the whole cluster stands."""

from __future__ import annotations

import asyncio
from collections import Counter as Tallies
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleet.cluster.worker.worker import Worker
from fleet.core.errors import FleetError
from fleet.core.history import Charge, Reply, ToolResult
from fleet.core.usage import NANOS_PER_DOLLAR
from fleet.event_loop import wait_for
from fleet.observers import Observer, Visit
from fleet.stores.redis.connection import Link
from fleet.stores.redis.history import HistoryStatus, status_of
from fleet.stores.redis.jobs import Jobs
from fleet.stores.redis.snapshots import JobStatus, Progress
from fleet.telemetry.waits import waits_of

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_MOST_NAMES = 200  # models make up names of tools and subagents, and each name is a series for ever
_REDIS_SECONDS = 3
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")


class Metrics(Collector, Observer):
    """An observer of runs. It counts a run's steps when the run leaves the worker."""

    def __init__(self, worker: Worker, loop_lag: Callable[[], float]) -> None:
        self._worker, self._loop_lag, self._link = worker, loop_lag, Link(worker.url, patience=_REDIS_SECONDS)
        self._names: set[str] = set()
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"fleet_{name}", meaning, labels, registry=registry)

        def durations(name: str, meaning: str, label: str) -> Histogram:
            return Histogram(f"fleet_{name}_duration_seconds", meaning, [label], buckets=_SECONDS, registry=registry)

        self._finished = counter("runs_finished", "Runs that ended on this worker", "agent", "outcome")
        self._tokens = counter("tokens", "Tokens used; input leaves out cached ones", "model", "kind")
        self._spend = counter("spend_dollars", "Cost of model calls and priced tools", "model")
        self._retries = counter("model_retries", "Requests repeated after a 429 or another transient error", "model")
        self._runs = durations("run", "From a run's making to its end", "agent")
        self._calls = durations("model_call", "Model calls that were answered", "model")
        self._tools = durations("tool_call", "Tool calls, with their subagents", "tool")
        self._waits = durations("wait", "Time in the queue, for quota or money, and for approval", "reason")
        for agent in worker.app.paths:  # Prometheus misses the increase with which a series first appears
            self._spend.labels(self._bounded(agent.model.source))

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def left(self, visit: Visit) -> None:
        state = visit.state
        for entry in state.recent[visit.inherited :]:
            if isinstance(entry, Reply | Charge):
                self._count_usage(entry)
            elif isinstance(entry, ToolResult):
                self._tools.labels(self._bounded(entry.call.name)).observe((entry.at - entry.started) / 1e6)
        for wait in waits_of(state, state.recent):
            # A decision is appended while the run is off every worker, so it is counted at the run's end.
            if visit.finished if wait.reason == "approval" else wait.ended_by >= visit.inherited:
                self._waits.labels(wait.reason).observe(wait.seconds)
        if visit.finished and state.stop:
            agent = self._bounded(state.name)
            self._finished.labels(agent, str(state.stop.status)).inc()
            self._runs.labels(agent).observe(max(state.stop.at - (state.began or state.record.created), 0) / 1e6)

    def _count_usage(self, entry: Reply | Charge) -> None:
        model, tally = self._bounded(entry.source), entry.tally
        self._spend.labels(model).inc(0 if tally.unpriced else tally.nanos / NANOS_PER_DOLLAR)
        for kind in _TOKEN_KINDS:
            self._tokens.labels(model, kind).inc(getattr(tally, f"{kind}_tokens"))
        if isinstance(entry, Reply):
            self._retries.labels(model).inc(entry.retries)
            self._calls.labels(model).observe((entry.at - entry.started) / 1e6)

    def _bounded(self, name: str) -> str:
        if len(self._names) < _MOST_NAMES:
            self._names.add(name)
        return name if name in self._names else "other"

    def collect(self) -> Iterator[Metric]:
        worker, slots = self._worker, self._worker.runner.slots
        yield GaugeMetricFamily("fleet_worker_slots", "Runs that this worker may advance at once", slots.size)
        yield GaugeMetricFamily("fleet_worker_busy_slots", "Slots in use", slots.busy)
        yield GaugeMetricFamily("fleet_event_loop_lag_seconds", "How far the runs' loop is behind", self._loop_lag())
        dropped = worker.spans.dropped if worker.spans else 0
        yield CounterMetricFamily("fleet_untraced_runs", "Runs whose spans were given up", dropped)
        held = worker.store.holdings.total
        yield GaugeMetricFamily("fleet_worker_history_bytes", "Size of the runs held here, with a step each", held)
        yield CounterMetricFamily("fleet_history_moved_runs", "Runs that it moved to the history", worker.mover.moved)
        lost = worker.heartbeat.recoveries
        yield _labelled("fleet_recoveries", "What this worker's sweeps found lost", "kind", lost, CounterMetricFamily)
        found = wait_for(self._ask_redis()) if worker.heartbeat_store.link.down_since is None else None
        yield GaugeMetricFamily("fleet_redis_up", "Whether this worker reaches Redis", int(found is not None))
        if found:
            yield from _of_jobs(found[0])
            yield from _of_redis(found[1])
            yield from _of_history(found[2])

    async def _ask_redis(self) -> tuple[list[Progress], dict[str, Any], HistoryStatus] | None:
        try:
            async with asyncio.timeout(_REDIS_SECONDS):
                return (
                    await Jobs(self._link).find(only_open=True),
                    await self._link.server_info(),
                    await status_of(self._link),
                )
        except (FleetError, OSError):
            return None


def _labelled(name: str, meaning: str, label: str, values: Tallies[str], kind: Any = GaugeMetricFamily) -> Any:
    family = kind(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _of_jobs(jobs: list[Progress]) -> Iterator[Metric]:
    statuses = Tallies(queued=0, running=0, paused=0)
    runs = Tallies(queued=0, running=0, throttled=0, waiting=0)
    backlog = Tallies(workers=0, limits=0, pause=0)
    for job in jobs:
        statuses[str(job.status)] += 1
        known = {"queued": job.runs_queued, "running": job.runs_working, "throttled": job.runs_throttled}
        runs.update(known, waiting=job.runs_open - sum(known.values()))
        unstarted = 0 if job.status == JobStatus.CANCELLED else job.items - job.items_started
        beyond_window = max(unstarted - (job.spec.window - (job.items_started - job.items_finished)), 0)
        if job.status == JobStatus.PAUSED:
            backlog["pause"] += job.runs_queued + unstarted
        elif job.runs_throttled:  # more workers would only wait too
            backlog["limits"] += job.runs_queued + unstarted
        else:
            backlog.update(workers=job.runs_queued + unstarted - beyond_window, limits=beyond_window)
    yield _labelled("fleet_jobs", "The cluster's open jobs", "status", statuses)
    yield _labelled("fleet_runs", "The cluster's open runs", "state", runs)
    yield _labelled("fleet_backlog", "The cluster's queued runs and unstarted items", "waiting_for", backlog)


def _of_history(status: HistoryStatus) -> Iterator[Metric]:
    failing = int(bool(status.trouble))
    yield GaugeMetricFamily("fleet_history_failing", "Whether the latest move to the history database failed", failing)
    yield GaugeMetricFamily("fleet_history_backlog", "Finished runs and jobs that have yet to move", status.waiting)


def _of_redis(info: dict[str, Any]) -> Iterator[Metric]:
    """A managed Redis may leave some of these out."""
    cpu = info.get("used_cpu_sys", 0) + info.get("used_cpu_user", 0)
    yield CounterMetricFamily("fleet_redis_cpu_seconds", "CPU time of Redis", cpu)
    yield GaugeMetricFamily("fleet_redis_memory_bytes", "Memory that Redis uses", info.get("used_memory", 0))
    yield GaugeMetricFamily("fleet_redis_memory_limit_bytes", "Its maxmemory, or 0", info.get("maxmemory", 0))
