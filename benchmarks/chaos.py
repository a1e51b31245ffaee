"""Run a large job while workers are killed and frozen and Redis is restarted, then check every promise.

python benchmarks/chaos.py [--subagents N] [--faults N] [--seed N] [--lease SECONDS]

It uses the agents and checks of tests/faults, and exits with 1 if a promise was broken.
"""

import argparse
import functools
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
from tests.faults import promises
from tests.faults.plans import call, child, expected, inside, plan, unmarked, windowed
from tests.faults.rig import Rig
from tests.support.waiting import wait_until

SUBAGENTS_AN_ITEM = 20
WORKERS, OPTIONS = 3, ("--concurrency", "100", "--log-level", "warning")
FAULTS = ("kill", "freeze", "kill", "Redis killed", "kill", "freeze", "Redis stopped", "kill", "freeze", "kill")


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
    def __init__(self, rig, chance, lease):
        self.rig, self.chance, self.lease = rig, chance, lease
        self.frozen = {}  # process id -> when it wakes
        self.woken = []

    def mend(self):
        for pid in [pid for pid, until in self.frozen.items() if time.monotonic() > until]:
            del self.frozen[pid]
            self.woken.append((pid, len(self.rig.journal())))
            os.kill(pid, signal.SIGCONT)
        if self.rig.replace_dead(*OPTIONS):
            raise SystemExit(f"A worker died by itself:\n{self.rig.log[-3000:]}")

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
        if len(self.frozen) == WORKERS:
            self.frozen[min(self.frozen, key=self.frozen.get)] = 0
            self.mend()
        pid = self.chance.choice(sorted(rig.workers.keys() - self.frozen.keys()))
        if fault == "freeze":  # some wake in time, and most have lost their lease by then
            os.kill(pid, signal.SIGSTOP)
            self.frozen[pid] = time.monotonic() + self.chance.uniform(0.5, 2) * self.lease
        else:
            rig.stop_worker(pid)
            rig.start_worker(*OPTIONS)


def run(rig, saboteur, args):
    chance, items = saboteur.chance, args.subagents // SUBAGENTS_AN_ITEM
    prompts = [item(f"i{index}", args.seconds) for index in range(items)]
    faults = chance.sample([FAULTS[i % len(FAULTS)] for i in range(args.faults)], args.faults)
    # Each strikes when the job has finished so many runs, so that all of them land on a busy cluster.
    due = sorted(chance.uniform(0.02, 0.9) * args.subagents for _ in faults)
    struck = Counter()
    for _ in range(WORKERS):
        rig.start_worker(*OPTIONS)
    began = moved = time.monotonic()
    job, finished = rig.cluster.map("root", prompts, Limits(budget=100)), 0
    while not (progress := job.progress()).ended and time.monotonic() - moved < 10 * args.lease + 30:
        if finished != (finished := progress.runs - progress.runs_open):
            moved = time.monotonic()
        saboteur.mend()
        if faults and finished >= due[0]:
            saboteur.strike(fault := faults.pop())
            struck[fault] += 1
            del due[0]
        time.sleep(0.02)
    seconds = time.monotonic() - began
    while saboteur.frozen:  # they must get their chance to do harm
        saboteur.mend()
        time.sleep(0.1)
    for pid in list(rig.workers):
        wait_until(functools.partial(rig.worker_id, pid), "a worker's heartbeat")
        rig.stop_worker(pid, signal.SIGTERM)
    return job, prompts, struck, seconds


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
    with tempfile.TemporaryDirectory() as folder, Rig(folder, args.lease, appendfsync=args.appendfsync) as rig:
        saboteur = Saboteur(rig, random.Random(args.seed), args.lease)
        job, prompts, struck, seconds = run(rig, saboteur, args)
        states, attempts = promises.states_of(job), rig.journal()
        repeated = promises.repeated(states, attempts, saboteur.first_after_waking(attempts))
        late = len(promises.repeated(states, attempts)) - len(repeated)
        answers = [unmarked(item.output or str(item.error)) for item in job.results(wait=False)]
        broken = {
            "faults that were not injected": [None] * (args.faults - struck.total()),
            "answers wrong or out of order": [a for a, p in zip(answers, prompts, strict=True) if a != expected(p)],
            "recorded steps repeated": repeated,
            "runs stuck": promises.stuck(job, states),
            "replies not counted once": [None] * abs(promises.miscounted(job, states)),
        }
        rig.cluster.prune()
        broken["keys leaked"] = promises.leaked(rig.redis.client)
    steps = {(attempt["run"], attempt["label"]) for attempt in attempts}
    unknown = sum(getattr(entry, "outcome", "") == "unknown" for state in states for entry in state.history)
    print(f"{len(states) - len(prompts):,} subagents in {len(prompts):,} trees, {seconds:.0f} s, seed {args.seed}")
    print("faults:", ", ".join(f"{count} {fault}" for fault, count in sorted(struck.items())))
    print(f"{len(steps):,} calls; {len(attempts) - len(steps):,} made again after being lost in flight")
    print(f"{late:,} were just starting as their worker froze, and went out after another had recorded that step")
    print(f"{unknown:,} unmarked tools were lost in flight, and reported as unknown")
    for name, found in broken.items():
        print(f"{name}: {len(found)}", *filter(None, found[:5]))
    return any(broken.values())


if __name__ == "__main__":
    sys.exit(main())
