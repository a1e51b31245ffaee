"""A module that uses Fleet as it is imported, and is then inherited by gunicorn's or Celery's forked workers."""

import os

from celery import Celery

from fleet import Agent, Cluster
from fleet.testing import FakeModel, tool_call


def shout(text: str) -> str:
    """A sync tool"""
    return text.upper()


def _script(request):
    return request.messages[-1].content[0]["content"] if request.turn else tool_call("shout", text=request.prompt)


echo = Agent(FakeModel(_script), name="echo", tools=[shout], reporter=None)
celery = Celery("preloaded", broker=os.environ.get("THEIR_REDIS"), backend=os.environ.get("THEIR_REDIS"))


@celery.task
def ask(text):
    return f"{echo.run(text)} {cluster.submit(echo, text).result(60).answer}"


def web(request, respond):
    respond("200 OK", [])
    return [ask(request["PATH_INFO"][1:]).encode()]


if url := os.environ.get("PRELOAD_URL"):
    cluster = Cluster(url)
    assert ask("warm") == "WARM WARM"
