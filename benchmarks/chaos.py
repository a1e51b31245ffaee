"""Run a large job while everything around it goes wrong, then check every promise.

Workers are killed and frozen, also in the middle of moving runs to the history, and Redis and PostgreSQL are
restarted. The workers are of two releases, and the older one lacks an
agent and cannot read all that the newer one stores. Beside the large job run agents whose own code raises or calls
sys.exit(), and small jobs with a key of the wrong type, which makes Fleet's Lua script fail.

python benchmarks/chaos.py [--subagents N] [--faults N] [--seed N] [--lease SECONDS]

It uses the agents and checks of tests/faults, and exits with 1 if a promise was broken.
"""

import argparse
import contextlib
import functools
import importlib
import logging
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from fleet import Limits
from fleet.stores.redis.store import LEASE_SECONDS
from tests.faults import promises, unruly
from tests.faults.plans import call, child, expected, fan, inside, plan, unmarked, windowed
from tests.faults.rig import Rig
from tests.support.postgres import Postgres
from tests.support.waiting import wait_until

SUBAGENTS_AN_ITEM = 20
OLD, NEW = unruly.__name__, "tests.faults.next_release"
APPS, OPTIONS = (OLD, NEW, NEW), ("--concurrency", "100", "--log-level", "warning")
FAULTS = (
    "kill",
    "freeze",
    "kill before a move's write",
    "Redis killed",
    "kill after a move's write",
    "database killed",
)
FAULTS += ("Redis stopped", "kill", "freeze", "kill", "freeze", "kill")
SPOILED_KEYS = ("fleet:kids:{}", "fleet:job:{}:halts", "fleet:job:{}:setups", "fleet:job:{}:backlog:fleet")


def item(name, seconds):
    """A tree three deep, with every kind of child and both kinds of tool."""

    def leaf(suffix, tool=None):
        turns = [[call(tool, f"{name}.{suffix}/{tool}", seconds=seconds)]] if tool else []
        return plan(f"{name}.{suffix}", *turns, seconds=seconds)

    def branch(suffix):
        leaves = [leaf(f"{suffix}{i}", tool) for i, tool in enumerate(("read", "effect", None))]
        return child(f"{name}.{suffix}", [["node", {"prompt": each}] for each in leaves], seconds=seconds)

    first = [*map(branch, "abc"), windowed([leaf(f"w{i}") for i in range(6)])]
    return plan(name, first, [inside(leaf("x", "read")), inside(leaf("y", "effect"), here=True)], seconds=seconds)


class Saboteur:
    def __init__(self, rig, database, chance, lease):
        self.database = database
        self.rig, self.chance, self.lease = rig, chance, lease
        self.frozen = {}  # process id -> when it wakes
        self.woken, self.doomed = [], 0
        self.apps = {rig.start_worker(*OPTIONS, app=app): app for app in APPS}  # by process id
        self.spoiled = {}  # key -> when it is repaired
        self.bystanders = []

    def mend(self):
        for pid in [pid for pid, until in self.frozen.items() if time.monotonic() > until]:
            del self.frozen[pid]
            self.woken.append((pid, len(self.rig.journal())))
            os.kill(pid, signal.SIGCONT)

        for key in [key for key, until in self.spoiled.items() if time.monotonic() > until]:
            del self.spoiled[key]
            if self.rig.redis.client.type(key) == b"stream":
                self.rig.redis.client.delete(key)
        for pid in [pid for pid, process in self.rig.workers.items() if not process.is_alive()]:
            if not self.doomed or self.rig.workers[pid].exitcode != -signal.SIGKILL:
                raise SystemExit(f"A worker died by itself:\n{self.rig.log[-3000:]}")
            self.doomed -= 1
            self.frozen.pop(pid, None)
            self.replace(pid)

    def first_after_waking(self, attempts):
        """A worker can freeze between checking its lease and making a call. That one call goes out when it wakes."""
        firsts = (next((each for each in attempts[known:] if each["pid"] == pid), None) for pid, known in self.woken)
        return {attempt["mark"] for attempt in firsts if attempt}

    def strike(self, fault):
        rig = self.rig
        if fault.startswith("Redis"):
            rig.redis.stop(signal.SIGKILL if fault == "Redis killed" else signal.SIGTERM)
            time.sleep(self.chance.uniform(0, self.lease / 2))
            return rig.redis.start()
        if "move" in fault:  # the next worker to get there kills itself
            self.doomed += 1
            return (rig.folder / f"die-{fault.split()[1]}-writing-{os.urandom(4).hex()}").touch()
        if fault.startswith("database"):
            self.database.stop()
            time.sleep(self.chance.uniform(0, self.lease / 2))
            return self.database.start()
        if len(self.frozen) == len(APPS):
            self.frozen[min(self.frozen, key=self.frozen.get)] = 0
            self.mend()
        pid = self.chance.choice(sorted(rig.workers.keys() - self.frozen.keys()))
        if fault == "freeze":  # some wake in time, and most have lost their lease by then
            os.kill(pid, signal.SIGSTOP)
            self.frozen[pid] = time.monotonic() + self.chance.uniform(0.5, 2) * self.lease
        else:
            self.replace(pid)

    def replace(self, pid):
        self.rig.stop_worker(pid)
        self.apps[self.rig.start_worker(*OPTIONS, app=self.apps[pid])] = self.apps[pid]

    def spoil(self):
        """Start a small job, one of whose keys has the wrong type for a lease."""
        id = f"bystander{len(self.bystanders)}"
        key = SPOILED_KEYS[len(self.bystanders) % len(SPOILED_KEYS)].format(id)
        self.rig.redis.client.xadd(key, {"of": "a type that Fleet does not use"})
        self.spoiled[key] = time.monotonic() + self.lease
        self.bystanders.append(self.rig.cluster.submit("root", fan(id, 3), id=id))


def in_this_process(prompt):
    try:
        return unruly.guardian.run(prompt)
    except SystemExit as exit:  # on a worker it fails its tree
        return f"SystemExit: {exit.code}"


def submit(cluster, args):
    """Each batch, with the answers that it must give. Unruly code must come to what it does with no faults."""
    trees = [item(f"i{index}", args.seconds) for index in range(args.subagents // SUBAGENTS_AN_ITEM)]
    split, slips = len(trees) // 10, unruly.PROMPTS * max(args.subagents // 1000, 1)
    calm = {prompt: in_this_process(prompt) for prompt in unruly.PROMPTS}
    batches = [
        ("root", trees[split:], expected, {}),
        ("newcomer", trees[:split], expected, {"window": 5}),  # narrow windows spread these two over the run
        ("guardian", slips, calm.get, {"window": 3}),
    ]
    return {
        cluster.map(agent, prompts, Limits(budget=100), meta={"checked": True}, **options): list(
            map(answer_to, prompts)
        )
        for agent, prompts, answer_to, options in batches
    }


def run(rig, saboteur, jobs, args):
    chance = saboteur.chance
    faults = chance.sample([FAULTS[i % len(FAULTS)] for i in range(args.faults)], args.faults)
    # Each strikes when the jobs have finished so many runs, so that all of them land on a busy cluster.
    due = sorted(chance.uniform(0.02, 0.9) * args.subagents for _ in faults)
    struck, finished, moved = Counter(), 0, time.monotonic()
    while time.monotonic() - moved < 10 * args.lease + 30:
        progresses = [job.progress() for job in (*jobs, *saboteur.bystanders)]
        if all(progress.ended for progress in progresses):
            break
        if finished != (finished := sum(progress.runs - progress.runs_open for progress in progresses)):
            moved = time.monotonic()
        saboteur.mend()
        if faults and finished >= due[0]:
            saboteur.spoil()
            saboteur.strike(fault := faults.pop())
            struck[fault] += 1
            del due[0]
        time.sleep(0.05)
    while saboteur.frozen or saboteur.spoiled or saboteur.doomed:  # each must get its chance to do harm
        if saboteur.doomed and not rig.redis.client.exists("fleet:to-move"):
            rig.cluster.submit("root", plan("something to move"))
        saboteur.mend()
        time.sleep(0.1)
    for pid in list(rig.workers):
        wait_until(functools.partial(rig.worker_id, pid), "a worker's heartbeat")
        rig.stop_worker(pid, signal.SIGTERM)
    return struck


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--subagents", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lease", type=float, default=LEASE_SECONDS)
    parser.add_argument("--seconds", type=float, default=0.2, help="how long each call takes")
    # With everysec, a Redis that is killed during a sync loses writes, and that is outside the promises.
    parser.add_argument("--appendfsync", default="always", choices=["always", "everysec", "no"])
    args = parser.parse_args()
    importlib.import_module(NEW)  # to read what it stores; not at the top, which the older workers import too
    logging.getLogger("fleet").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Postgres()) as database,
        Rig(folder, args.lease, appendfsync=args.appendfsync) as rig,
    ):
        rig.env["FLEET_HISTORY_URL"] = database.url()
        saboteur = Saboteur(rig, database, random.Random(args.seed), args.lease)
        jobs, began = submit(rig.cluster, args), time.monotonic()
        struck, attempts = run(rig, saboteur, jobs, args), rig.journal()
        seconds, late = time.monotonic() - began, saboteur.first_after_waking(attempts)
        stored = {job: promises.states_of(job) for job in jobs}
        states = [state for each in stored.values() for state in each]
        repeated = promises.repeated(states, attempts, late)
        answers = [unmarked(item.output or str(item.error)) for job in jobs for item in job.results(wait=False)]
        right = [answer for each in jobs.values() for answer in each]
        bystanders = Counter(str(job.status()) for job in saboteur.bystanders)
        broken = {
            "faults that were not injected": [None] * (args.faults - struck.total()),
            "answers wrong or out of order": [a for a, b in zip(answers, right, strict=True) if a != b],
            "recorded steps repeated": repeated,
            "runs stuck": [run for job in jobs for run in promises.stuck(job, stored[job])],
            "jobs with a spoiled key that never ended": [j.id for j in saboteur.bystanders if not j.progress().ended],
            "replies not counted once": [None] * sum(abs(promises.miscounted(job, stored[job])) for job in jobs),
        }
        counted = rig.cluster.stats("tenant", where={"checked": True})[""].total
        broken["runs lost or doubled in the history's statistics"] = [None] * abs(counted - len(states))
        moved = sum(not rig.redis.client.exists(f"fleet:run:{state.id}") for state in states)
        rig.cluster.prune()
        broken["keys leaked"] = promises.leaked(rig.redis.client)
        old = {pid for pid, app in saboteur.apps.items() if app == OLD}
        slips = sum(state.name == "guardian" for state in states)
    steps = {(attempt["run"], attempt["label"]) for attempt in attempts}
    unknown = sum(getattr(entry, "outcome", "") == "unknown" for state in states for entry in state.history)
    print(f"{args.subagents:,} subagents in {len(right) - slips:,} trees, {seconds:.0f} s, seed {args.seed}")
    print("faults:", ", ".join(f"{count} {fault}" for fault, count in sorted(struck.items())))
    print(f"{moved:,} of {len(states):,} runs had left Redis for the history by the end")
    print(f"{slips:,} more trees raised or exited in a tool, validate, rule, reporter or factory")
    print("jobs with a spoiled key:", ", ".join(f"{count} {status}" for status, count in sorted(bystanders.items())))
    print(f"{sum(attempt['pid'] in old for attempt in attempts):,} attempts were made on the older release")
    print(f"{len(steps):,} calls; {len(attempts) - len(steps):,} made again after being lost in flight")
    late = len(promises.repeated(states, attempts)) - len(repeated)
    print(f"{late:,} were just starting as their worker froze, and went out after another had recorded that step")
    print(f"{unknown:,} unmarked tools were lost in flight, and reported as unknown")
    for name, found in broken.items():
        print(f"{name}: {len(found)}", *filter(None, found[:5]))
    return any(broken.values())


if __name__ == "__main__":
    sys.exit(main())
