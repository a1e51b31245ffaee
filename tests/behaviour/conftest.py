"""A test that takes `place` runs twice: in this process, and on two real workers."""

import asyncio
import contextlib

import pytest

from fleet import Cluster, JobPaused, Message, RunCancelled, RunFailed, State
from fleet import event_loop as loop
from fleet.engine import local
from tests.behaviour import app
from tests.support.waiting import wait_until


class InProcess:
    distributed = False

    def run(self, agent, prompt, limits=None, reporter=None, **options):
        """The root's State, however it ended."""
        state = prompt if isinstance(prompt, State) else State(messages=[Message.user(prompt)])
        try:
            agent.copy(reporter=reporter).run(state, limits, **options)
        except Exception as error:
            if error is not state.exception and not isinstance(error, RunFailed | RunCancelled | JobPaused):
                raise
        return state

    def cancel_when(self, agent, prompt, condition):
        """The root's State, once the cancel has settled."""
        state = State(messages=[Message.user(prompt)])
        running = asyncio.run_coroutine_threadsafe(agent.copy(reporter=None).arun(state), loop.shared_loop())
        wait_until(condition)
        running.cancel()
        wait_until(lambda: state.status.finished)
        return state

    def finish_background(self):
        loop.wait_for(local.background_work())


class OnWorkers:
    distributed = True

    def __init__(self, cluster):
        self.cluster = cluster

    def run(self, agent, prompt, limits=None, reporter=None, **options):
        self.job = self.cluster.submit(agent, prompt, limits, **options)
        try:
            return self.job.result(60, reporter=reporter)
        except (RunFailed, RunCancelled, JobPaused) as error:
            return error.state

    def cancel_when(self, agent, prompt, condition):
        self.job = self.cluster.submit(agent, prompt)
        wait_until(condition)
        self.job.cancel()
        wait_until(lambda: self.job.progress().ended)
        return self.job.load(self.job.id)

    def finish_background(self):
        with contextlib.suppress(JobPaused):
            self.job.wait_end(60)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster.local(app, workers=2, concurrency=50, directory=tmp_path_factory.mktemp("fleet")) as cluster:
        yield cluster
        for progress in cluster.jobs(only_open=True):  # background work would keep the workers alive
            cluster.cancel(progress.spec.id)


@pytest.fixture(autouse=True)
def no_background_work_is_left():
    yield
    loop.wait_for(local.background_work(cancel=True))


@pytest.fixture(params=["process", "cluster"])
def place(request):
    return InProcess() if request.param == "process" else OnWorkers(request.getfixturevalue("cluster"))
