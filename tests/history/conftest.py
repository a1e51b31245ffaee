import contextlib

import pytest

from fleet import Cluster
from fleet.event_loop import wait_for
from fleet.stores.redis.connection import Link
from fleet.stores.redis.mover import Mover
from tests.faults.rig import Redis
from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("history"))
    yield server
    server.stop()


@pytest.fixture
def db(shared_redis):
    shared_redis.client.flushall()
    shared_redis.client.config_set("maxmemory", 0)
    return shared_redis.client


@pytest.fixture(params=["sqlite", "postgres"])
def history_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/history.sqlite"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def cluster(shared_redis, db):
    with Cluster(shared_redis.url) as cluster:
        yield cluster


@pytest.fixture
def mover(shared_redis, db, history_url):
    link = Link(shared_redis.url, "mover")
    mover = Mover(link, history_url, 1000)
    wait_for(mover.move())
    yield mover
    wait_for(link.close())


@pytest.fixture
def move(mover, db):
    """Moves all that can move, without the usual delay."""

    def move():
        while True:
            if waiting := db.zrange("fleet:to-move", 0, -1):
                db.zadd("fleet:to-move", dict.fromkeys(waiting, 0), xx=True)
            if not wait_for(mover.move()):
                return

    return move
