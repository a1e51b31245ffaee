"""One cluster with a history database serves the whole folder. Each test has labels of its own."""

import json
import uuid

import pytest

from fleet.engine.finalize import overdue
from fleet.event_loop import wait_for
from tests.faults.rig import Rig
from tests.support.waiting import wait_until

APP = "tests.repair.app"


class World:
    """Builds plans for app.py, breaks and mends their steps, and counts what was done."""

    def __init__(self, rig):
        self.rig, self.cluster, self.prefix, self._seen = rig, rig.cluster, uuid.uuid4().hex[:6] + "-", 0

    def plan(self, name, *turns):
        return json.dumps({"name": self.prefix + name, "turns": turns})

    def ask(self, tool, name, *turns, **more):
        return [tool, {"prompt": self.plan(name, *turns), **more}]

    def use(self, tool, label):
        return [tool, {"label": self.prefix + label}]

    def set(self, kind, *labels, text=""):
        for label in labels:
            (self.rig.folder / f"{kind}-{self.prefix}{label}").write_text(text)

    def mend(self):
        for flag in self.rig.folder.glob(f"*-{self.prefix}*"):
            if not flag.name.startswith("value"):
                flag.unlink()

    def steps(self):
        """The model calls and tool calls since the last time that this was asked, sorted."""
        labels = [entry["label"].removeprefix(self.prefix) for entry in self.rig.journal(self.prefix)]
        new, self._seen = labels[self._seen :], len(labels)
        return sorted(new)

    def wait_for(self, label, count=1):
        return self.rig.wait_for(self.prefix + label, count)

    def answer(self, state):
        return state.answer.replace(self.prefix, "")

    def ended(self, job):
        job.wait_end(60)
        self.steps()
        self.mend()
        return job

    def time_out(self, job):
        """As its deadline would, without the wait."""
        wait_for(self.cluster.store.request_cancel(overdue(job.id)))
        return self.ended(job)

    def find(self, job, name):
        """The latest run that was given the plan of this name."""
        found, ids = None, [job.progress().root_id(index) for index in range(job.progress().items)]
        while nodes := self.cluster.nodes(ids):
            for node in nodes:
                if json.loads(job.load(node.id).history[0].content)["name"] == self.prefix + name:
                    found = node.id
            ids = [id for node in nodes for id in node.children]
        return found

    def move_out(self, job):
        """Until the job has left Redis, without the usual delay."""
        db = self.rig.redis.client

        def is_gone():
            if waiting := db.zrange("fleet:to-move", 0, -1):
                db.zadd("fleet:to-move", dict.fromkeys(waiting, 0), xx=True)
            return not db.exists(f"fleet:job:{job.id}")

        wait_until(is_gone, "the move to the history database")


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    with Rig(folder := tmp_path_factory.mktemp("repair"), lease=None) as rig:
        rig.env["FLEET_HISTORY_URL"] = f"sqlite:///{folder}/history.sqlite"
        rig.start_worker(app=APP)
        assert rig.cluster.workers(), rig.log
        yield rig


@pytest.fixture
def world(rig):
    world = World(rig)
    yield world
    world.mend()


@pytest.fixture(params=["in Redis", "in the database"])
def settle(request, world):
    """Waits for a job's end, mends what was broken, and leaves the job in one of the two places."""

    def settle(job):
        world.ended(job)
        if request.param == "in the database":
            world.move_out(job)
        return job

    return settle
