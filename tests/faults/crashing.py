"""The app of app.py, in a worker that goes wrong as its environment says. Only workers may import it."""

import itertools
import os
import signal
import time

from fleet.stores.redis.store import RedisStore
from tests.faults.app import root, write  # noqa: F401

_claim, _commit = RedisStore.claim, RedisStore.commit
_boundaries = itertools.count(1)


def _boundary(label):
    """There is one before each write is sent, and one after it has been applied."""
    if os.environ.get("FAULTS_CRASH") in (str(next(_boundaries)), label):
        write("crash", label)
        os.kill(os.getpid(), signal.SIGKILL)


async def _then(label, pending, freeze=False):
    reply = await pending
    _boundary(f"after {label}")
    if freeze:
        write("freeze", label)
        signal.raise_signal(signal.SIGSTOP)  # to this thread, so that it runs no further
    return reply


def claim(store, lease):
    _boundary("before claim")
    return _then("claim", _claim(store, lease))


def commit(store, lease, number, step):
    kinds = [entry.kind for entry in step.entries]
    label = f"{step.then} {' '.join(kinds)}".strip()
    _boundary(f"before {label}")
    return _then(label, _commit(store, lease, number, step), os.environ.get("FAULTS_FREEZE") in kinds)


RedisStore.claim, RedisStore.commit = claim, commit

if offset := int(os.environ.get("FAULTS_CLOCK", 0)):
    _time_ns = time.time_ns
    time.time_ns = lambda: _time_ns() + offset * 10**9
    time.time = lambda: time.time_ns() / 1e9
