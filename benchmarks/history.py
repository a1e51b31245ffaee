"""The figures of docs/history.md and of the sizing section in docs/deployment.md.

python -m benchmarks.history flow [--runs N] [--kilobytes N] [--tree] [--postgres]
    Runs with large histories pass through a Redis of 256 MB, on two workers with default settings.
python -m benchmarks.history lookups [--runs N] [--per-job N] [--postgres]
    Copies of one job's rows fill a history database, and each command is timed from a cold start.
"""

import argparse
import contextlib
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from fleet import Agent, Limits, tool
from fleet.core import codec
from fleet.event_loop import wait_for
from fleet.stores.history import tables
from fleet.stores.history.database import Sql, decompress
from fleet.stores.history.filters import JobFacts
from fleet.stores.history.stats import Stat
from fleet.stores.redis.history import database_of, status_of
from fleet.testing import FakeModel, tool_call
from tests.faults.rig import Rig
from tests.support.postgres import Postgres
from tests.support.waiting import wait_until

MAXMEMORY = 256 * 10**6
PAGE = 200_000
_chance = random.Random(1)
_words = ["".join(_chance.choices("etaoinshrdlucmfwyp", k=_chance.randint(2, 9))) for _ in range(5000)]
TEXT = " ".join(_chance.choices(_words, [1 / rank for rank in range(1, 5001)], k=400_000))  # compresses like prose


@tool(read_only=True)
async def fetch(size: int) -> str:
    """Reads a page"""
    start = random.randrange(len(TEXT) - size)
    return TEXT[start : start + size]


def read_pages(request):
    left = int(request.prompt.partition("#")[0]) - request.turn * PAGE
    return tool_call("fetch", size=min(left, PAGE)) if left > 0 else "ok"


def fan_out(request):
    size, count = request.prompt.split()
    return "ok" if request.turn else [tool_call("reader", prompt=f"{size}#{i}") for i in range(int(count))]


OPTIONS = {"delay": 0.2, "context_window": 10**8}  # so wide that nothing is compacted
reader = Agent(FakeModel(read_pages, **OPTIONS), name="reader", description="Reads", tools=[fetch])
lead = Agent(FakeModel(fan_out, **OPTIONS), name="lead", tools=[reader])


def flow(rig, args):
    workers = [psutil.Process(pid) for pid in rig.workers]
    size, limits, began = args.kilobytes * 1000, Limits(budget=math.inf, max_runs=10**6), time.monotonic()
    if args.tree:
        job = rig.cluster.submit("lead", f"{size} {args.runs}", limits)
    else:
        job = rig.cluster.map("reader", (f"{size}#{i}" for i in range(args.runs)), limits)
    worker_peak = 0
    while not job.progress().ended or wait_for(status_of(rig.cluster.store.link)).waiting:
        worker_peak = max(worker_peak, *(worker.memory_info().rss for worker in workers))
        time.sleep(0.1)
    info, done = rig.redis.client.info(), rig.cluster.stats()["reader"]
    assert (done.total, done.failures, job.status()) == (args.runs, 0, "done")
    stored = wait_for(wait_for(database_of(rig.cluster.store.link)).read(Sql.size))
    cpu = [info["used_cpu_user"] + info["used_cpu_sys"], sum(sum(worker.cpu_times()[:2]) for worker in workers)]
    print(f"{args.runs:,} runs of {args.kilobytes} kB in {time.monotonic() - began:.0f} s")
    print(f"Redis: peak {info['used_memory_peak'] / 1e6:.0f} MB, {info['used_memory'] / 1e6:.1f} MB at the end")
    print(f"database: {stored / args.runs / 1000:.1f} kB a run; largest worker: {worker_peak / 2**20:.0f} MiB")
    print("CPU a run: Redis {:.2f} ms, workers {:.2f} ms".format(*(1000 * each / args.runs for each in cpu)))
    return info["used_memory_peak"] > MAXMEMORY


def fill(sql, first, count, per_job):
    """Each copy has its own ids, time, tenant and meta in the indexes, and the model job's stored bytes."""
    node, log = sql.rows("SELECT node, log FROM fleet_runs WHERE id = 'model'")[0]
    cell, spec = tables.jobs(sql, ["model"])["model"]
    stats = {(kind, name): Stat(*stat) for kind, name, *stat in codec.unpack(decompress(log))[2]}
    now, numbers = int(time.time() * 1000) - 10**6, range(first, first + count)
    jobs = [JobFacts(f"j{n}", now - n * 2500 * per_job, "done", "reader", f"t{n % 50}", {"ticket": n}) for n in numbers]
    runs = [tables.RunRow(f"{j.id}.{i}", j, 1, 0, node, None, log, stats) for j in jobs for i in range(per_job)]
    tables.save_runs(sql, runs, {})
    tables.save_jobs(sql, [tables.JobRow(job, 1, cell, spec) for job in jobs])


def lookups(rig, args):
    rig.cluster.submit("reader", "100#", id="model").wait_end()
    wait_until(lambda: not rig.redis.client.exists("fleet:job:model"))
    for pid in list(rig.workers):
        rig.stop_worker(pid)
    database, jobs, step = (
        wait_for(database_of(rig.cluster.store.link)),
        args.runs // args.per_job,
        20_000 // args.per_job,
    )
    for first in range(0, jobs, step):
        wait_for(database.write(lambda sql, first=first: fill(sql, first, min(step, jobs - first), args.per_job)))
    print(f"{rig.cluster.stats()['reader'].total:,} runs in {jobs:,} jobs")
    commands = ["status", "show model", "jobs", f"jobs --where ticket={jobs - 1}", "jobs --status failed"]
    commands += [
        "jobs --tenant t7 --since 7d",
        "stats",
        "stats --by tenant --since 7d",
        "stats --by tool --where ticket=5",
    ]
    for command in commands:
        began, cpu = time.monotonic(), sum(psutil.Process().cpu_times()[2:4])
        words = [sys.executable, "-m", "fleet", *command.split(), "--url", rig.url]
        subprocess.run(words, check=True, capture_output=True)
        cpu = sum(psutil.Process().cpu_times()[2:4]) - cpu
        print(f"{time.monotonic() - began:.2f} s ({cpu:.2f} s of CPU)  fleet {command}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["flow", "lookups"])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--kilobytes", type=int, default=200)
    parser.add_argument("--per-job", type=int, default=10)
    parser.add_argument("--tree", action="store_true")
    parser.add_argument("--postgres", action="store_true")
    args = parser.parse_args()
    args.runs = args.runs or (20_000 if args.what == "flow" else 10**6)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = f"sqlite:///{folder}/history.sqlite"
        if args.postgres:
            url = stack.enter_context(contextlib.closing(Postgres())).url()
        rig = stack.enter_context(Rig(folder, lease=None, maxmemory=MAXMEMORY, appendfsync="everysec"))
        for _ in range(2):
            rig.start_worker("--log-level", "warning", app="benchmarks.history", FLEET_HISTORY_URL=url)
        return (flow if args.what == "flow" else lookups)(rig, args)


if __name__ == "__main__":
    sys.exit(main())
