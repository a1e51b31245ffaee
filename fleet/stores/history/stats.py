"""Counts, failures, cost and time by agent, model, tool or tenant. They are added up as runs move."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from fleet.core.history import Charge, Reply, RunStatus, ToolResult
from fleet.core.state import State
from fleet.core.usage import NANOS_PER_DOLLAR
from fleet.stores.history.database import Sql
from fleet.stores.history.filters import JobFacts, JobFilter

By = Literal["agent", "model", "tool", "tenant"]

_DAY = 86_400_000


class Stat(NamedTuple):
    """Of runs for an agent or a tenant, and of calls for a model or a tool."""

    total: int = 0
    failures: int = 0
    nanos: int = 0
    unpriced: int = 0
    micros: int = 0

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.nanos / NANOS_PER_DOLLAR

    @property
    def seconds(self) -> float:
        return self.micros / 1e6

    def plus(self, other: Iterable[int]) -> Stat:
        return Stat(*map(operator.add, self, other))


Stats = dict[tuple[str, str], Stat]
"""By kind (agent, model or tool) and name."""

_COLUMNS = ("count", "failures", "nanos", "unpriced", "micros")


def add(stats: dict[Any, Stat], key: object, stat: Iterable[int]) -> None:
    stats[key] = stats.get(key, Stat()).plus(stat)


def stats_of(state: State) -> Stats:
    """What a finished run did itself, without its subagents' cost or what it was started with."""
    stats: Stats = {}
    agent, began = ("agent", state.name), None
    # A run that continues a State starts with that State's history, which ends in the new prompt.
    prompts = [i for i, e in enumerate(state.history) if e.kind == "message" and e.at <= state.record.created]
    for entry in state.history[max(prompts, default=0) :]:
        if isinstance(entry, Reply | Charge):
            money = Stat(0, 0, entry.tally.nanos, entry.tally.unpriced)
            kind, _, name = entry.source.partition("/")
            add(stats, agent, money)
            add(stats, (kind, name) if kind == "tool" else ("model", entry.source), money)
        if isinstance(entry, Reply):
            began = began or entry.started
            failures, took = entry.retries + (not entry.kept), max(entry.at - entry.started, 0)
            add(stats, ("model", entry.source), Stat(1 + entry.retries, failures, micros=took))
        elif isinstance(entry, ToolResult):
            took = max(entry.at - entry.started, 0)
            add(stats, ("tool", entry.call.name[:100]), Stat(1, int(entry.outcome != "done"), micros=took))
    took = max(state.stop.at - began, 0) if state.stop and began else 0
    add(stats, agent, Stat(1, int(state.status != RunStatus.DONE), micros=took))
    return stats


def record(sql: Sql, changes: Iterable[tuple[JobFacts, Stats]]) -> None:
    tallies = [(job.id, job.created, job.tenant, *key, *stat) for job, stats in changes for key, stat in stats.items()]
    _add_rows(sql, "fleet_tallies", "job, kind, name", tallies)
    _add_to_totals(sql, [row[1:] for row in tallies], 1)


def forget(sql: Sql, job_ids: Sequence[str]) -> None:
    returned = f"created, tenant, kind, name, {', '.join(_COLUMNS)}"
    _add_to_totals(sql, sql.among(f"DELETE FROM fleet_tallies WHERE job IN (??) RETURNING {returned}", job_ids), -1)
    sql.run("DELETE FROM fleet_totals WHERE count = 0 AND nanos = 0 AND unpriced = 0")


def _add_to_totals(sql: Sql, rows: Sequence[Sequence[Any]], sign: int) -> None:
    totals: dict[tuple[Any, ...], Stat] = {}
    for created, tenant, kind, name, *stat in rows:
        add(totals, (created - created % _DAY, tenant, kind, name), [sign * each for each in stat])
    _add_rows(sql, "fleet_totals", "kind, created, tenant, name", [(*key, *stat) for key, stat in totals.items()])


def _add_rows(sql: Sql, table: str, key: str, rows: Sequence[Sequence[Any]]) -> None:
    if rows:
        sums = ", ".join(f"{column} = {table}.{column} + excluded.{column}" for column in _COLUMNS)
        marks = ",".join("?" * len(rows[0]))
        sql.many(f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT ({key}) DO UPDATE SET {sums}", rows)


def query(sql: Sql, by: By, chosen: JobFilter, live_ids: Sequence[str]) -> dict[str, Stat]:
    """`live_ids` are the chosen jobs that are still in Redis, some of whose runs may have moved."""
    kind, group = ("agent", "tenant") if by == "tenant" else (by, "name")
    sums = ", ".join(f"SUM({column})" for column in _COLUMNS)

    def select(table: str, condition: str) -> str:
        return f"SELECT {group}, {sums} FROM {table} WHERE kind = ? AND {condition} GROUP BY {group}"

    if chosen.labels or chosen.status or chosen.agent is not None:
        jobs, values = chosen.query("j.id")
        rows = sql.rows(select("fleet_tallies", f"job IN ({jobs})"), kind, *values)
        counted = {id for (id,) in sql.among(f"SELECT id FROM ({jobs}) AS chosen WHERE id IN (??)", live_ids, *values)}
        rows += sql.among(select("fleet_tallies", "job IN (??)"), [id for id in live_ids if id not in counted], kind)
    else:  # whole days come from their totals, and only the ends of the period from single jobs
        first = min(chosen.since + -chosen.since % _DAY, chosen.until)
        last = max(chosen.until - chosen.until % _DAY, first)
        tenant = [] if chosen.tenant is None else [chosen.tenant]
        condition = "created >= ? AND created < ?" + " AND tenant = ?" * len(tenant)
        periods = ("tallies", chosen.since, first), ("totals", first, last), ("tallies", last, chosen.until)
        rows = [
            row
            for table, *ends in periods
            for row in sql.rows(select(f"fleet_{table}", condition), kind, *ends, *tenant)
        ]
    found: dict[str, Stat] = {}
    for name, *stat in rows:
        add(found, name, map(int, stat))
    return found
