"""What fleet/cluster/ leans on in Celery and kombu. A failure here means that an upgrade has moved something."""

import inspect

import orjson
import pytest
import redis
from celery.events.dispatcher import EventDispatcher
from celery.worker import state
from celery.worker.control import Panel
from celery.worker.request import Request
from kombu.transport import redis as transport

from fleet import Cluster, State
from fleet.cluster.celery.app import celery_app
from fleet.cluster.celery.messages import TASK, message_for
from fleet.core.records import Record
from fleet.stores.base import Child


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Cluster.local(directory=tmp_path_factory.mktemp("fleet")) as cluster:
        yield cluster.url


def test_our_message_is_what_celery_would_send_for_a_chord_header(url):
    record = Record("child", name="researcher", lineage=["root", "parent"], parent_id="parent", trace_id="1" * 32)
    ours = orjson.loads(message_for(Child(State.of(record), joins=True, group="group", position=3)))
    with celery_app(url) as app, redis.Redis.from_url(url) as client, app.connection() as connection:
        body = app.signature(TASK, immutable=True, task_id="parent")
        ids = {"task_id": "child", "root_id": "root", "parent_id": "parent", "group_id": "group", "group_index": 3}
        app.send_task(TASK, shadow="researcher", chord=body, ignore_result=True, **ids)
        theirs = orjson.loads(client.rpop("fleet:celery:fleet"))
        channel = connection.default_channel
        messages = (channel.Message(each, channel=channel, accept={"application/x-msgpack"}) for each in (ours, theirs))
        mine, celerys = (Request(message, app=app) for message in messages)
    del ours["headers"]["traceparent"]
    assert ours["headers"].items() <= theirs["headers"].items()
    assert (ours["content-type"], ours["content-encoding"]) == (theirs["content-type"], theirs["content-encoding"])
    assert (mine.args, mine.kwargs) == (celerys.args, celerys.kwargs)
    assert app.signature(mine.chord) == app.signature(celerys.chord)


def test_priority_lists_are_named_as_the_script_names_them(url):
    with celery_app(url) as app, app.connection() as connection:
        channel = connection.default_channel
        assert [channel._q_for_pri("q", step) for step in channel.priority_steps] == [
            "q",
            *(f"q\x06\x16{step}" for step in (3, 6, 9)),
        ]


def test_the_transport_still_reads_through_the_methods_that_we_replace(url):
    with celery_app(url) as app, app.connection() as connection:
        channel = connection.default_channel
        assert channel.handlers["BRPOP"] == channel._brpop_read
        assert not channel._in_poll and callable(channel._queue_cycle.rotate) and callable(channel.connection._deliver)
    assert "can_consume" in inspect.getsource(transport.MultiChannelPoller.on_poll_start)


def test_the_worker_still_keeps_its_books_where_the_pool_writes_them():
    assert all(map(callable, (state.task_reserved, state.task_accepted, state.task_ready)))
    assert isinstance(state.requests, dict) and "should_stop" in inspect.getsource(state.maybe_shutdown)
    assert "buffer_limit" in inspect.signature(EventDispatcher).parameters
    assert {"revoke", "terminate"} <= Panel.data.keys()
