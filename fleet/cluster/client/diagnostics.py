"""What `fleet doctor` checks. A failure loses work or stops jobs; a warning may be intended."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fleet.cluster.client.cluster import Cluster
from fleet.core.errors import FleetError
from fleet.event_loop import wait_for
from fleet.stores.history.database import Sql
from fleet.stores.redis import history
from fleet.stores.redis.snapshots import JobStatus
from fleet.telemetry import collector, otlp, trace_settings

_PROVIDER_SECONDS = 10
_COLLECTOR_SECONDS = 3
_NEARLY_FULL = 0.6  # from here on, a batch's inputs are not taken in


class Finding(NamedTuple):
    check: str
    level: Literal["ok", "warning", "failed"]
    message: str


def check_redis(cluster: Cluster) -> Iterator[Finding]:
    cluster.workers()  # raises with the cause if Redis is away, too old or refuses the script
    info = wait_for(cluster.store.link.server_info())
    used, most = info.get("used_memory", 0), info.get("maxmemory", 0)
    yield Finding("redis", "ok", f"version {info.get('redis_version', 'unknown')} at {cluster.store.link.url}")
    if "redis_version" not in info:
        fix = "Allow it with `+info`, or see that Redis persists its data and has `maxmemory-policy noeviction`."
        yield Finding("settings", "warning", f"INFO is denied, so persistence and memory are unchecked. {fix}")
        return

    if not info.get("aof_enabled") and (info.get("connected_slaves") or "appendfsync" not in info):
        risk = "jobs survive a restart only through a replica"  # all that a service such as ElastiCache offers
        yield Finding("persistence", "warning", f"no append-only file, so {risk}. Keep one, with automatic failover.")
    elif not info.get("aof_enabled"):
        yield Finding("persistence", "failed", "a restart of Redis would lose jobs. Set `appendonly yes`.")
    elif info.get("aof_last_write_status", "ok") != "ok":
        yield Finding("persistence", "failed", "Redis cannot write its append-only file. Check its disk.")
    elif info.get("appendfsync") == "no":
        yield Finding(
            "persistence", "warning", "a power cut could lose about 30 s of work. Set `appendfsync everysec`."
        )
    else:
        yield Finding("persistence", "ok", f"append-only file, synced: {info.get('appendfsync', 'unknown')}")

    if (policy := info.get("maxmemory_policy")) == "noeviction":
        yield Finding("eviction", "ok", policy)
    else:
        yield Finding("eviction", "failed", f"the policy is {policy}. Set `maxmemory-policy noeviction`.")

    memory = f"{used / 2**20:,.0f} MiB used" + (f" of {most / 2**20:,.0f}" if most else ", no limit")
    if most and used > most * _NEARLY_FULL:
        yield Finding("memory", "warning", f"{memory}, so new work will wait. Run `fleet prune`, or raise maxmemory.")
    else:
        yield Finding("memory", "ok", memory)


def check_history(cluster: Cluster) -> Finding:
    link = cluster.store.link
    if not (database := wait_for(history.database_of(link))):
        return Finding("history", "ok", "in Redis until it is pruned, since no worker has FLEET_HISTORY_URL")
    try:
        size = wait_for(database.read(Sql.size))
    except FleetError as error:
        return Finding("history", "failed", str(error))
    status = wait_for(history.status_of(link))
    if status.trouble:
        return Finding("history", "failed", f"the workers cannot move finished runs. {status.trouble}")
    return Finding("history", "ok", f"{database}, {size / 2**20:,.0f} MiB, with {status.waiting:,} waiting to move")


def check_workers(cluster: Cluster) -> Iterator[Finding]:
    workers = cluster.workers()
    served = {queue for worker in workers for queue in worker.queues}
    if workers:
        slots = sum(worker.concurrency for worker in workers)
        yield Finding("workers", "ok", f"{len(workers)} with {slots:,} slots, serving {', '.join(sorted(served))}")
    elif cluster.embedded:
        yield Finding("workers", "ok", "none now; commands start their own")
    else:
        yield Finding("workers", "failed", "none is alive. Start one with `fleet worker APP`.")

    jobs = [job for job in cluster.jobs(only_open=True) if job.status != JobStatus.PAUSED]
    for queue in sorted({queue for job in jobs for queue in job.queues} - served):
        fix = f"Start `fleet worker APP --queues {queue}`."
        yield Finding("queues", "failed", f"runs wait in {queue!r}, which no worker serves. {fix}")

    mine = importlib.metadata.version("fleet-agents")
    if others := [f"{worker.name} has {worker.version}" for worker in workers if worker.version != mine]:
        yield Finding("versions", "warning", f"this is {mine}, but {', '.join(others)}. Finish the rollout.")
    else:
        yield Finding("versions", "ok", mine)

    definitions: dict[tuple[str, str], set[str]] = {}
    for worker in workers:
        for name, fingerprint in worker.agents.items():
            for queue in worker.queues:
                definitions.setdefault((queue, name), set()).add(fingerprint)
    if differing := sorted({name for (_, name), found in definitions.items() if len(found) > 1}):
        yield Finding(
            "agents", "warning", f"workers of one queue differ on {', '.join(differing)}. Deploy one version."
        )


def check_key() -> Finding:
    """Listing models is free."""
    if not os.environ.get("ANTHROPIC_API_KEY"):
        return Finding("key", "warning", "ANTHROPIC_API_KEY is not set here. Workers need it to call Claude.")
    import anthropic

    with anthropic.Anthropic(timeout=_PROVIDER_SECONDS, max_retries=0) as client:
        host = client.base_url.host
        try:
            client.models.list(limit=1)
        except (anthropic.AuthenticationError, anthropic.PermissionDeniedError) as error:
            return Finding("key", "failed", f"{host} refused it with {error.status_code}. Check ANTHROPIC_API_KEY.")
        except anthropic.APIStatusError as error:
            return Finding("key", "warning", f"it is set, but {host} answered the check with {error.status_code}.")
        except anthropic.APIConnectionError:
            return Finding("key", "failed", f"cannot reach {host}. Check the network, and ANTHROPIC_BASE_URL if set.")
    return Finding("key", "ok", f"{host} accepts it")


def check_collector() -> Finding:
    if (endpoint := trace_settings.collector()) is None:
        return Finding("collector", "warning", "traces are off here. Set OTEL_EXPORTER_OTLP_ENDPOINT to export them.")
    where = f"{endpoint.netloc.rpartition('@')[2]} over {'gRPC' if trace_settings.uses_grpc() else 'HTTP'}"
    if collector.connect(_COLLECTOR_SECONDS)(otlp.NO_SPANS) is collector.Export.ACCEPTED:
        return Finding("collector", "ok", where)
    fix = "Check that it runs, and OTEL_EXPORTER_OTLP_PROTOCOL: port 4317 takes grpc, and 4318 http/protobuf."
    return Finding("collector", "failed", f"nothing accepts spans at {where}. {fix}")
