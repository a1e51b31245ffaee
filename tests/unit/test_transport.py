"""The parts of kombu that the transport replaces or leans on. A failure here means that kombu has changed them."""

import inspect

import pytest
from kombu.transport import redis, virtual

from fleet.cluster.celery import transport

OURS = {"take_urgent", "_do_nothing", "_lists_of", "_deliver_all"}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (transport._WakeUps, redis.Channel),
        (transport._SentinelWakeUps, redis.SentinelChannel),
        (transport._QoS, redis.QoS),
        (transport.Transport, redis.Transport),
    ],
)
def test_every_method_that_is_meant_to_replace_one_of_kombus_does(ours, theirs):
    replaced = {name for name, value in vars(ours).items() if inspect.isfunction(value)} - OURS
    assert replaced and replaced <= set(dir(theirs))


def test_kombu_still_polls_and_names_its_lists_as_the_transport_and_the_script_expect():
    assert "self._in_poll = self.client.connection" in inspect.getsource(redis.Channel._brpop_start)
    assert "self._brpop_sent_at = monotonic()" in inspect.getsource(redis.Channel._brpop_start)
    assert list(inspect.signature(virtual.Transport._deliver).parameters) == ["self", "message", "queue"]
    assert (redis.Channel.sep, list(redis.Channel.priority_steps)) == ("\x06\x16", [0, 3, 6, 9])
