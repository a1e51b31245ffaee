"""Seeded random orders of delivery, reply, crash and cancel.

Redis and the runners are real, but the test stands in for Celery and the clock, so that it chooses what happens next.
A crashed runner stays alive, like a frozen worker that wakes: its calls still return, and it still tries to write.
FLEET_TEST_SEEDS=2000 looks further.
"""

import asyncio
import os
import random

import orjson
import pytest

from fleet import Limits
from fleet.cluster.celery.messages import message_for
from fleet.engine.addresses import App
from fleet.engine.host import Membership
from fleet.engine.runner import Runner
from fleet.engine.slots import Slots
from fleet.stores.base import CancelRequest
from fleet.stores.redis.connection import Link
from fleet.stores.redis.store import RedisStore
from tests.faults import app, promises
from tests.faults.plans import call, expected, inside, plan, unmarked, windowed
from tests.faults.rig import Rig

MOST_CRASHES = 4  # one more in a row would set a run aside


def random_plan(chance, name="r", depth=2):
    def one_call(label):
        kind = chance.choice(["read", "effect"] + ["node", "node", "batch", "inside", "here"] * bool(depth))
        if kind in ("read", "effect"):
            return call(kind, label)
        if kind == "batch":
            return windowed([plan(f"{label}.{i}") for i in range(chance.randint(1, 5))])
        below = random_plan(chance, label, depth - 1)
        return ["node", {"prompt": below}] if kind == "node" else inside(below, here=kind == "here")

    turns = range(chance.randint(name == "r", 2))
    return plan(name, *([one_call(f"{name}.{turn}{i}") for i in range(chance.randint(1, 3))] for turn in turns))


class World:
    def __init__(self, rig, chance):
        self.rig, self.chance, self.calls, self.messages = rig, chance, [], []
        self.everyone, self.cancelled, self.cancel_rate = [], [], chance.choice([0, 0.02, 0.08])
        self.alive = [self.new_runner(), self.new_runner()]

    def new_runner(self):
        name = f"w{len(self.everyone)}"
        store = RedisStore(Link(self.rig.url, name), message_for, lease=600)
        self.everyone.append(
            Runner(store, Slots(self.chance.choice([1, 3, 50])), store, Membership(App(app), name, ["fleet"]))
        )
        return self.everyone[-1]

    async def linger(self, label, *unused):
        self.calls.append(reply := asyncio.get_running_loop().create_future())
        await reply

    async def settle(self):
        quiet = 0
        while quiet < 12:
            await asyncio.sleep(0)
            busy = [sender for runner in self.everyone if (sender := runner.store.link._sender)]
            quiet = 0 if busy and await asyncio.wait(busy) else quiet + 1
        self.calls = [reply for reply in self.calls if not reply.done()]
        for key in ("fleet:celery:fleet", "fleet:celery:fleet\x06\x166"):
            self.messages += [orjson.loads(m)["headers"]["id"] for m in self.rig.redis.client.rpop(key, 999) or ()]

    async def act(self, job):
        chance, roll = self.chance, self.chance.random()
        runner = chance.choice(self.alive)
        if roll < 0.05 and len(self.everyone) < 2 + MOST_CRASHES:
            await runner.store.workers.retire(runner.name, crashed=True)
            self.alive[self.alive.index(runner)] = self.new_runner()
        elif roll > 1 - self.cancel_rate:
            going = [state for state in promises.states_of(job) if not state.stop]
            (target,) = chance.choices([s.id for s in going], [1 + 20 * bool(s.parent_id and s.calls) for s in going])
            if await runner.store.request_cancel(CancelRequest(target, "by chance")):
                self.cancelled.append((target, len(self.rig.journal())))
        elif self.messages and (roll < 0.5 or not self.calls):
            run_id = chance.choice(self.messages)
            if chance.random() < 0.8:  # or else it is delivered again
                self.messages.remove(run_id)
            runner.tasks.spawn(runner.advance(run_id))
        elif self.calls and roll < 0.9:
            chance.choice(self.calls).set_result(None)
        else:  # signals come late, and in no order
            runner.finished_elsewhere(None)
            runs = list(runner.held.values())
            for run, request in zip(
                runs, await runner.store.cancel_requests([run.state.id for run in runs]), strict=True
            ):
                if request:
                    run.interrupt(request)

    async def play(self, job):
        try:
            async with asyncio.timeout(30):
                await self.settle()
                while not job.progress().ended:
                    await self.act(job)
                    await self.settle()
            for reply in self.calls:  # what crashed runners still have in flight
                reply.set_result(None)
            await self.settle()
        finally:
            for runner in self.everyone:
                for task in runner.tasks:
                    task.cancel()
                await asyncio.gather(*runner.tasks, return_exceptions=True)
                await runner.store.link.close()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("orders")) as rig:
        yield rig


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLEET_TEST_SEEDS", 50))))
def test_whatever_the_order_the_job_ends_with_nothing_lost_repeated_or_leaked(shared, seed, monkeypatch):
    chance = random.Random(seed)
    prompt, world = random_plan(chance), World(shared, chance)
    shared.redis.client.flushall()
    monkeypatch.setenv("FAULTS_FOLDER", str(shared.folder))
    monkeypatch.setattr(app, "linger", world.linger)
    job = shared.cluster.submit("root", prompt, Limits(max_depth=4))
    asyncio.run(world.play(job))

    states = promises.check(job, shared.journal)
    doomed = set()
    for target, begun in world.cancelled:
        below = {state.id for state in states if target in (state.id, *state.record.lineage)}
        assert not [attempt["label"] for attempt in shared.journal()[begun:] if attempt["run"] in below]
        doomed |= below
    assert not [state.stop for state in states if state.status != "done" and state.id not in doomed]
    assert doomed or unmarked(states[0].answer) == expected(prompt)
    shared.cluster.prune()
    assert promises.leaked(shared.redis.client) == []
