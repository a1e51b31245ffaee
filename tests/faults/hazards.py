"""An app whose tools are hard on their worker. It is also someone's web application and Celery project."""

import asyncio
import multiprocessing
import os
import threading
import time

from celery import Celery, shared_task

from fleet import Agent, tool
from fleet.testing import FakeModel, tool_call
from tests.faults import app, preloaded

root, echo = app.root, preloaded.echo
celery = Celery("theirs", broker=os.environ.get("THEIR_REDIS"), backend=os.environ.get("THEIR_REDIS"))


@shared_task
def double(number):
    return 2 * number


@tool
def pool() -> str:
    """Uses a pool of processes"""
    with multiprocessing.Pool(2) as processes:
        return str(sum(processes.map(abs, range(10))))


@tool
def children() -> str:
    """Lets one child end, and terminates others as soon as they are born"""
    codes = []
    for seconds in (0, 600, 600, 600):
        child = multiprocessing.Process(target=time.sleep, args=[seconds])
        child.start()
        if seconds:
            child.terminate()
        child.join(30)
        codes.append(child.exitcode)
        child.kill()
    return str(codes)


@tool
def compute() -> str:
    """Computes in Python on many threads, until its gate opens"""
    go, stop = threading.Event(), []

    def spin():
        go.wait()
        while not stop:
            sum(range(100))

    for _ in range(100):
        threading.Thread(target=spin).start()
    app.write("start", "compute")
    go.set()
    while app.is_shut("compute"):
        time.sleep(0.05)
    stop.append(True)
    return "computed"


@tool
async def stop_loop() -> str:
    """Stops the event loop"""
    asyncio.get_running_loop().stop()
    await asyncio.sleep(600)


@tool
def their_task() -> str:
    """Calls a task of the user's own"""
    return str(double.delay(21).get(timeout=60))


def _script(request):
    return request.messages[-1].content[0]["content"] if request.turn else tool_call(request.prompt)


user = Agent(FakeModel(_script), name="user", tools=[pool, children, compute, stop_loop, their_task], reporter=None)
namesake = Agent(FakeModel(["ours"]), name="namesake", queue="celery")
