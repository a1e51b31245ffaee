"""The queries on finished runs and jobs. Each function runs inside one transaction, and is safe to repeat.

What Redis had for a run or a job is kept as it was and never looked into, so only `stores/redis/` knows its fields.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

from fleet.core import codec
from fleet.stores.history import blobs, stats
from fleet.stores.history.database import Sql, compress, decompress
from fleet.stores.history.filters import JobFacts, JobFilter

_DAY = 86_400_000
_RUNS_AT_ONCE = 5000


class RunRow(NamedTuple):
    id: str
    job: JobFacts
    as_of: int
    failed: int  # 1 if it ended in any way but done
    node: bytes
    setup: str | None  # a digest
    log: bytes  # from `pack_log`
    stats: stats.Stats


class JobRow(NamedTuple):
    job: JobFacts
    as_of: int
    cell: bytes
    spec: bytes


def pack_log(chunks: Sequence[bytes], totals: bytes, counted: stats.Stats) -> bytes:
    """With what the run added to the statistics, which is taken back if it is written again."""
    return compress(codec.pack([chunks, totals, [(*key, *stat) for key, stat in counted.items()]]))


def _unless_pruned(sql: Sql, jobs: Sequence[JobFacts]) -> set[str]:
    ids = list({job.id for job in jobs})
    pruned = set(sql.among("SELECT job, created FROM fleet_pruned WHERE job IN (??)", ids))
    return {job.id for job in jobs if (job.id, job.created) not in pruned}


def save_runs(sql: Sql, runs: Sequence[RunRow], setups: dict[tuple[str, str], bytes]) -> None:
    """`setups` is by job and digest."""
    kept = _unless_pruned(sql, [run.job for run in runs])
    stored = sql.among("SELECT id, as_of, log FROM fleet_runs WHERE id IN (??)", [run.id for run in runs])
    earlier = {id: (as_of, log) for id, as_of, log in stored}
    runs = [run for run in runs if run.job.id in kept and run.as_of >= earlier.get(run.id, (0,))[0]]
    changes: dict[str, stats.Stats] = {run.job.id: {} for run in runs}
    for run in runs:
        for kind, name, *stat in codec.unpack(decompress(earlier[run.id][1]))[2] if run.id in earlier else ():
            stats.add(changes[run.job.id], (kind, name), [-each for each in stat])
        for key, added in run.stats.items():
            stats.add(changes[run.job.id], key, added)
    stats.record(sql, [(job, changes[id]) for id, job in {run.job.id: run.job for run in runs}.items()])
    forget_runs(sql, [run.id for run in runs if run.id in earlier])
    sql.many("INSERT INTO fleet_runs VALUES (?, ?, ?, ?, ?, ?, ?)", [(run.id, run.job.id, *run[2:7]) for run in runs])
    rows = [(*key, compress(setup)) for key, setup in setups.items() if key[0] in kept]
    sql.many("INSERT INTO fleet_setups VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)


def save_jobs(sql: Sql, jobs: Sequence[JobRow]) -> None:
    kept = _unless_pruned(sql, [row.job for row in jobs])
    jobs = [row for row in jobs if row.job.id in kept]
    sql.many(
        "INSERT INTO fleet_jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET as_of = excluded.as_of,"
        " status = excluded.status, cell = excluded.cell, spec = excluded.spec"
        " WHERE excluded.as_of >= fleet_jobs.as_of",
        [
            (job.id, as_of, job.created, job.status, job.agent, job.tenant, cell, spec)
            for job, as_of, cell, spec in jobs
        ],
    )
    labels = [(job.id, label, job.created) for job, *_ in jobs for label in job.labels]
    sql.many("INSERT INTO fleet_labels VALUES (?, ?, ?) ON CONFLICT DO NOTHING", labels)


def save_inputs(sql: Sql, job: JobFacts, first: int, inputs: Sequence[bytes]) -> None:
    rows = [(job.id, first + i, compress(each)) for i, each in enumerate(inputs)] if _unless_pruned(sql, [job]) else []
    sql.many("INSERT INTO fleet_inputs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)


def append(sql: Sql, run_id: str, chunk: bytes, as_of: int) -> bool:
    """False if there is no such run, or it has the chunk."""
    for (log,) in sql.rows("SELECT log FROM fleet_runs WHERE id = ?", run_id):
        chunks, *rest = codec.unpack(decompress(log))
        if chunk not in chunks:
            log = compress(codec.pack([[*chunks, chunk], *rest]))
            sql.run("UPDATE fleet_runs SET log = ?, as_of = ? WHERE id = ?", log, as_of, run_id)
            return True
    return False


def amend_job(sql: Sql, id: str, change: Callable[[bytes], bytes], as_of: int) -> None:
    for (cell,) in sql.rows("SELECT cell FROM fleet_jobs WHERE id = ?", id):
        sql.run("UPDATE fleet_jobs SET cell = ?, as_of = ? WHERE id = ?", change(cell), as_of, id)


def logs(sql: Sql, ids: Sequence[str], most_bytes: float = float("inf")) -> dict[str, list[Any] | None]:
    """The chunks, setup and totals of these runs, in order, until so many bytes have been read."""
    query = (
        "SELECT r.id, r.log, s.setup FROM fleet_runs r"
        " LEFT JOIN fleet_setups s ON s.job = r.job AND s.digest = r.setup WHERE r.id IN (??)"
    )
    found: dict[str, list[Any] | None] = {}
    ids, size = list(dict.fromkeys(ids)), 0
    while len(found) < len(ids) and size < most_bytes:
        page = ids[len(found) : 2 * len(found) + 4]  # growing, since the size of a log is unknown until it is read
        found |= dict.fromkeys(page)
        for id, log, setup in sql.among(query, page):
            chunks, totals, _ = codec.unpack(decompress(log))
            found[id], size = [chunks, setup and decompress(setup), totals], size + sum(map(len, chunks))
    return found


def nodes(sql: Sql, ids: Sequence[str]) -> dict[str, bytes]:
    return dict(sql.among("SELECT id, node FROM fleet_runs WHERE id IN (??)", ids))


def failed(sql: Sql, job_id: str) -> list[str]:
    return [id for (id,) in sql.rows("SELECT id FROM fleet_runs WHERE job = ? AND failed = 1", job_id)]


def jobs(sql: Sql, ids: Sequence[str]) -> dict[str, list[bytes]]:
    """The cell and the spec of each."""
    return {id: row for id, *row in sql.among("SELECT id, cell, spec FROM fleet_jobs WHERE id IN (??)", ids)}


def find_jobs(sql: Sql, chosen: JobFilter, limit: int | None, without: Set[str]) -> dict[str, list[bytes]]:
    """Jobs among `without` take no place within the limit. Few have a row, so it asks again only if it met one."""
    query, values = chosen.query("j.id, j.cell, j.spec")
    asked = wanted = min(limit or 2**62, 2**62)
    while True:
        rows = sql.rows(f"{query} LIMIT ?", *values, asked)
        found = {id: row for id, *row in rows if id not in without}
        if len(rows) < asked or len(found) >= wanted:
            return found
        asked *= 2


def inputs(sql: Sql, job_id: str, first: int, count: int) -> list[bytes]:
    query = "SELECT input FROM fleet_inputs WHERE job = ? AND item >= ? AND item < ? ORDER BY item"
    return [decompress(each) for (each,) in sql.rows(query, job_id, first, first + count)]


def forget_runs(sql: Sql, ids: Sequence[str]) -> None:
    sql.among("DELETE FROM fleet_runs WHERE id IN (??)", ids)


def forget_jobs(sql: Sql, jobs: Sequence[JobFacts]) -> tuple[int, bool]:
    """Gives how many runs went, and whether the jobs have too. They go last, so that they can be pruned again."""
    ids, now = [job.id for job in jobs], int(time.time() * 1000)
    rows = [(job.id, job.created, now) for job in jobs]
    sql.many("INSERT INTO fleet_pruned VALUES (?, ?, ?) ON CONFLICT DO NOTHING", rows)
    runs = [id for (id,) in sql.among(f"SELECT id FROM fleet_runs WHERE job IN (??) LIMIT {_RUNS_AT_ONCE}", ids)]
    forget_runs(sql, runs)
    if len(runs) >= _RUNS_AT_ONCE:
        return len(runs), False
    stats.forget(sql, ids)
    blobs.forget(sql, ids)
    for table, column in (("setups", "job"), ("labels", "job"), ("inputs", "job"), ("jobs", "id")):
        sql.among(f"DELETE FROM fleet_{table} WHERE {column} IN (??)", ids)
    return len(runs), True


def expire(sql: Sql, live_ids: set[str]) -> None:
    """After a day, remove tombstones, and the blobs of jobs that were never submitted."""
    yesterday = int(time.time() * 1000) - _DAY
    sql.run("DELETE FROM fleet_pruned WHERE at < ?", yesterday)
    blobs.forget(sql, [id for id in blobs.owners_without_a_job(sql, yesterday) if id not in live_ids])
