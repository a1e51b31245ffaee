"""kombu's Redis transport, for messages that are only wake-ups.

Nothing is acknowledged and nothing is restored: leases and the sweep recover what a crash loses, in seconds
rather than after a visibility timeout. Messages are taken in batches, and only while the pool has room.
"""

from __future__ import annotations

import contextlib
import logging
import math
import socket
import time
import weakref
from collections.abc import Iterable
from queue import Empty
from typing import Any, Protocol

import orjson
from kombu.transport import redis, virtual
from redis.exceptions import AuthenticationError, OutOfMemoryError, RedisError

from fleet.core.errors import FleetError

log = logging.getLogger("fleet")

# From the first list that has any, and only half of them, so that another idle worker gets some too.
_TAKE = """
for _, key in ipairs(KEYS) do
  local count = math.min(tonumber(ARGV[1]), math.ceil(redis.call('LLEN', key) / 2))
  if count > 0 then return { key, unpack(redis.call('RPOP', key, count)) } end
end
"""
MOST_AT_ONCE = 64
_REPORT_SECONDS = 30
# A queue's lists in the order of taking, as `list_for` in queues.lua fills them: small and large jobs with a priority
# above zero, small and large ordinary jobs, and jobs below zero.
_LISTS, _SMALL_JOBS_LISTS = (1, 3, 0, 6, 9), (1, 0)
_sentinel_pools: weakref.WeakSet[Any] = weakref.WeakSet()


class Intake(Protocol):
    def room(self, urgent: bool = False) -> int: ...

    def start_delivered(self) -> None:
        """Start the requests that have been delivered."""


class _QoS(virtual.QoS):
    restore_at_shutdown = False

    def can_consume(self) -> bool:
        # A BRPOP that was sent must be read even if there is no room now, or its message would be stuck.
        channel = self.channel
        return bool(channel._in_poll or channel.intake is None or channel.intake.room() > 0)

    def _do_nothing(self, *args: Any, **options: Any) -> None:
        pass

    append = ack = reject = restore_visible = _do_nothing


class _WakeUps(redis.Channel):
    QoS: Any = _QoS
    _in_poll: Any
    _brpop_sent_at: Any
    intake: Intake | None = None  # set on the channel that consumes tasks

    def _queue_bind(self, *binding: Any) -> None:
        # The store's script pushes to the lists itself, so a worker needs no binding and can start on a full Redis.
        with contextlib.suppress(OutOfMemoryError):
            super()._queue_bind(*binding)  # type: ignore[no-untyped-call]

    def _lists_of(self, queues: Iterable[str], numbers: tuple[int, ...] = _LISTS, prefix: str = "") -> list[str]:
        suffixes = [f"{self.sep}{number}" if number else "" for number in numbers]
        return [prefix + queue + suffix for suffix in suffixes for queue in queues]

    def _size(self, queue: str) -> int:
        """Without a transaction, which a full Redis refuses."""
        with self.conn_or_acquire() as client:
            return sum(map(client.llen, self._lists_of([queue])))

    def maybe_refresh_binding_expiry(self) -> None:
        with contextlib.suppress(OutOfMemoryError):
            super().maybe_refresh_binding_expiry()  # type: ignore[no-untyped-call]

    def _brpop_start(self, timeout: float | None = None) -> None:
        """Wait for one message. A script follows in the same write, so that more come in the same round trip."""
        if not (queues := self._queue_cycle.consume(len(self.active_queues))):
            return
        keys = self._lists_of(queues, _LISTS, self.global_keyprefix)
        more = min(self.intake.room() if self.intake else 1, MOST_AT_ONCE) - 1
        self._in_poll = connection = self.client.connection
        self._brpop_sent_at = time.monotonic()
        commands = ("BRPOP", *keys, timeout or self.brpop_timeout or 0), ("EVAL", _TAKE, len(keys), *keys, more)
        connection.send_packed_command(connection.pack_commands(commands))

    def _brpop_read(self, **options: Any) -> bool:
        connection = self.client.connection
        try:
            replies = [connection.read_response() for _ in range(2)]
        except RedisError:  # a reply may be left unread
            connection.disconnect()
            raise
        finally:
            self._in_poll = None
        if not self._deliver_all(replies):
            raise Empty
        return True

    def take_urgent(self) -> None:
        """Small jobs have lists of their own, and may use the slots that others must leave free."""
        if self.intake and (room := min(self.intake.room(urgent=True), MOST_AT_ONCE)) > 0:
            keys = self._lists_of(self.active_queues, _SMALL_JOBS_LISTS, self.global_keyprefix)
            with self.conn_or_acquire() as client:
                self._deliver_all([client.eval(_TAKE, len(keys), *keys, room)])

    def _deliver_all(self, replies: list[list[bytes] | None]) -> bool:
        """Each reply is the name of a list and then its messages, or nothing."""
        for key, *messages in filter(None, replies):
            queue = key.decode().removeprefix(self.global_keyprefix).rsplit(self.sep, 1)[0]
            self._queue_cycle.rotate(queue)
            for message in messages:
                try:
                    self.connection._deliver(orjson.loads(message), queue)
                except (ValueError, LookupError, TypeError, AttributeError) as error:
                    log.warning("Dropped a message in the queue %s that cannot be read: %r", queue, error)
        if self.intake:
            self.intake.start_delivered()
        return any(replies)


class _SentinelWakeUps(_WakeUps, redis.SentinelChannel):
    from_transport_options = redis.SentinelChannel.from_transport_options

    def _get_pool(self, asynchronous: bool = False) -> Any:
        pool = super()._get_pool(asynchronous)  # type: ignore[no-untyped-call]
        _sentinel_pools.add(pool)
        return pool


def leave_old_master(master: tuple[str, int]) -> None:
    """Break Celery's connections to any other server, which would last until each had timed out. From any thread."""
    for pool in list(_sentinel_pools):
        for connection in [*pool._in_use_connections, *pool._available_connections]:
            if (sock := connection._sock) and (connection.host, connection.port) != master:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)


class Transport(redis.Transport):
    Channel = _WakeUps

    def establish_connection(self) -> Any:
        """Celery's own retries back off to 30 s, which would keep workers idle long after Redis is back."""
        reported = -math.inf
        while True:
            try:
                return super().establish_connection()  # type: ignore[no-untyped-call]
            except AuthenticationError as error:  # the URL cannot change while this process lives
                raise FleetError(f"Redis refused the login of Celery's connection: {error}") from None
            except self.connection_errors as error:
                if time.monotonic() - reported > _REPORT_SECONDS:
                    reported = time.monotonic()
                    log.warning("This worker takes no work until Celery can reach Redis: %s", error)
            time.sleep(0.2)


class SentinelTransport(Transport, redis.SentinelTransport):
    Channel = _SentinelWakeUps
