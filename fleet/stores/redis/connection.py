"""The connection to Redis. All that a loop asks for in one tick travels as one call of the program, in order."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import logging
import os
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

import msgpack
import redis.asyncio
from redis import exceptions

from fleet.core.errors import FleetError
from fleet.stores.base import Unreachable
from fleet.stores.history.database import Database
from fleet.stores.redis.program import program
from fleet.stores.redis.url import RedisUrl

log = logging.getLogger("fleet")

_MOST_OPERATIONS = 128  # Redis serves nobody else during a script
_FULL_BYTES = 2**18  # while it applies a call, Redis holds up to three more copies of it
_LARGEST_OPERATION = 500 * 2**20  # past proto-max-bulk-len, Redis drops the connection
_MOST_IDS = 1000
_QUIET_SECONDS = 3
_SLOWEST_REPLY_SECONDS = 600
_MASTER_CHECK_SECONDS = 0.25
_CLOSED = "This cluster has been closed. Use its jobs and States inside the `with` block."
_through_outages = functools.partial(contextlib.suppress, redis.RedisError, OSError)
_WRITING = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
_TRANSIENT = ("BUSY", "MISCONF", "MASTERDOWN", "NOREPLICAS", "READONLY")


def _is_outage(error: Exception) -> bool:
    down = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError, exceptions.MasterDownError)
    return isinstance(error, (*down, OSError)) or str(error).startswith(_TRANSIENT)


class _Operation(NamedTuple):
    name: str
    packed: bytes
    parse: Callable[[Any], Any] | None
    future: asyncio.Future[Any]


class Link:
    """Every operation is safe to repeat, so after an outage the unanswered ones are simply sent again."""

    def __init__(self, url: str, worker: str = "", patience: float = float("inf")) -> None:
        self.url = RedisUrl(url)
        self.on_master: Callable[[tuple[str, int]], None] = lambda address: None  # each time Sentinel names it
        self.worker, self.patience = worker, patience
        self._channel = f"fleet:{self.url.db}:"  # channels, unlike keys, are shared by all of a server's databases
        self._closed = False
        self._reset()
        _links.add(self)

    def _reset(self) -> None:
        """Everything that belongs to one process. A forked child starts afresh."""
        self.loop: asyncio.AbstractEventLoop | None = None  # the one that first uses it
        self.down_since: float | None = None
        self.database: Database | None = None  # see history.py
        self._client: Any = None
        self._reply_seconds: float = self.url.reply_seconds
        self._waiting: deque[_Operation] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._connection: Any = None
        self._has_connected = False
        self._takes_functions = True
        self._listeners: dict[str, list[Callable[[bytes | None], None]]] = {}
        self._pubsub: Any = None
        self._reader: asyncio.Task[None] | None = None
        self._master: tuple[str, int] | None = None  # as Sentinel last named it
        self._follower: asyncio.Task[None] | None = None
        self._subscribing = asyncio.Lock()
        self._changed_channels: set[str] = set()
        self._changer: asyncio.Task[None] | None = None
        # Redis's msgpack predates the bin type, so text and bytes both travel as raw strings.
        self._packer = msgpack.Packer(use_bin_type=False)

    @property
    def client(self) -> Any:
        self._client = self._client or self.url.client()
        return self._client

    def call(self, *request: Any, parse: Callable[[Any], Any] | None = None) -> asyncio.Future[Any]:
        """Queue an operation. It is applied even if the future is cancelled."""
        if self._closed:
            raise FleetError(_CLOSED)
        packed = self._packer.pack(request)  # here, so that one which cannot be packed fails none of the others
        if len(packed) > _LARGEST_OPERATION:
            raise FleetError(f"Redis takes {_LARGEST_OPERATION >> 20} MiB in one write, not {len(packed) >> 20}.")
        self.loop = asyncio.get_running_loop()
        future = self.loop.create_future()
        self._waiting.append(_Operation(request[0], packed, parse, future))
        if self._sender is None:
            self._sender = asyncio.create_task(self._send_all(), context=contextvars.Context())  # it is no one run's
        return future

    async def each(self, operation: str, ids: Sequence[str], *more: Any) -> list[Any]:
        """One reply for each id, asked for in pieces that do not hold Redis up."""
        found: list[Any] = []
        while len(found) < len(ids):
            found += await self.call(operation, ids[len(found) : len(found) + _MOST_IDS], *more)
        return found

    async def server_info(self) -> dict[str, Any]:
        """INFO and `appendfsync`, as far as they are allowed: ACLs deny the one, and managed services the other."""
        found: dict[str, Any] = {}
        for ask in (self.client.info, lambda: self.client.config_get("appendfsync")):
            with _through_outages():
                found |= await ask()
        return found

    async def is_out_of_memory(self) -> bool:
        """Whether Redis refuses an ordinary write. This one would change nothing."""
        with _through_outages():
            try:
                await self.client.set("fleet:nothing", "", xx=True)
            except exceptions.OutOfMemoryError:
                return True
        return False

    async def rewrite_files(self) -> None:
        """Have Redis write its files afresh, so that they lose what was deleted. Where that is denied, do nothing."""

        async def idle() -> dict[str, Any]:
            while any(map((info := dict(await self.client.info("persistence"))).get, _WRITING)):
                await asyncio.sleep(0.02)
            return info

        with _through_outages():
            if (await idle())["aof_enabled"]:
                await self.client.bgrewriteaof()
            if (await idle()).get("rdb_saves") or (await self.client.config_get("save"))["save"]:
                await self.client.bgsave()
                await idle()

    async def _send_all(self) -> None:
        try:
            while self._waiting:
                batch = self._next_batch()
                try:
                    header = self._packer.pack_array_header(len(batch))
                    replies = await self._send(b"".join([header, *(each.packed for each in batch)]))
                except Exception as error:
                    replies = [(False, error)] * len(batch)
                except asyncio.CancelledError:
                    self._waiting.extendleft(batch)  # for `close` to fail
                    raise
                self._waiting.extendleft(reversed(batch[len(replies) :]))  # the reply was full before their turn
                for (name, _, parse, future), (ok, reply) in zip(batch, replies, strict=False):
                    if future.done():
                        continue
                    try:
                        if not ok:
                            raise reply if isinstance(reply, Exception) else RuntimeError(f"{name}: {reply!r}")
                        future.set_result(parse(reply) if parse else reply)
                    except Exception as error:
                        future.set_exception(error)
        finally:
            self._sender = None

    def _next_batch(self) -> list[_Operation]:
        batch: list[_Operation] = []
        size = 0
        while self._waiting and len(batch) < _MOST_OPERATIONS and size < _FULL_BYTES:
            batch.append(self._waiting.popleft())
            size += len(batch[-1].packed)
        return batch

    async def _send(self, operations: bytes) -> Any:
        while True:
            try:
                self._connection = self._connection or await self.client.connection_pool.get_connection()
                if self._is_to_old_master(self._connection):
                    raise exceptions.ConnectionError("Sentinel has named another master")
                reply = await self._call_program(0, self._channel, self.worker, operations)
            except (exceptions.RedisError, OSError) as error:
                await self._before_retry(error)
                continue
            if not self._has_connected and self.url.has_sentinels:
                self._follower = asyncio.create_task(self._follow_master())
            self._has_connected = True
            if self.down_since is not None:
                self.down_since = None
                log.warning("Redis at %s is back.", self.url)
            return msgpack.unpackb(reply, raw=True)

    async def _call_program(self, *arguments: Any) -> Any:
        name, library, script, sha = program()
        if self._takes_functions:
            try:
                try:
                    return await self._exchange("FCALL", name, *arguments)
                except exceptions.ResponseError as error:
                    if "Function not found" not in str(error):
                        raise
                await self._exchange("FUNCTION", "LOAD", "REPLACE", library)
                return await self._exchange("FCALL", name, *arguments)
            except exceptions.ResponseError as error:  # an ACL, a managed service or a full Redis may refuse either
                if _is_outage(error):
                    raise
                self._takes_functions = False
        try:
            return await self._exchange("EVALSHA", sha, *arguments)
        except exceptions.NoScriptError:
            return await self._exchange("EVAL", script, *arguments)

    async def _exchange(self, *command: Any) -> Any:
        """The time allowed doubles after a timeout and shrinks slowly, so that any reply gets over any link."""
        connection, began = self._connection, time.monotonic()
        connection.socket_timeout = None  # with one, redis-py makes a task for each write
        try:
            async with asyncio.timeout(self._reply_seconds):
                await connection.send_command(*command)
                reply = await connection.read_response(disable_decoding=True)
        except TimeoutError:
            self._reply_seconds = min(2 * self._reply_seconds, _SLOWEST_REPLY_SECONDS)
            raise exceptions.TimeoutError("it did not answer in time") from None
        finally:
            connection.socket_timeout = self.url.reply_seconds
        self._reply_seconds = max(self.url.reply_seconds, 3 * (time.monotonic() - began), 0.95 * self._reply_seconds)
        return reply

    async def _before_retry(self, error: Exception) -> None:
        """Wait a moment before the next try, or raise if trying again is of no use."""
        if not _is_outage(error):
            denied = isinstance(error, exceptions.NoPermissionError)
            fix = "Its ACL must allow EVAL and EVALSHA." if denied else "Fleet needs Redis 7 or later."
            raise FleetError(f"Redis at {self.url} refused Fleet's script: {error}. {fix}")
        if connection := self._connection:
            self._connection = None
            await connection.disconnect(nowait=True)
            await self.client.connection_pool.release(connection)
        if self.down_since is None and self._has_connected:
            self.down_since = time.monotonic()
            log.warning("Lost Redis at %s (%s). Trying again.", self.url, error)
        loading = isinstance(error, exceptions.BusyLoadingError)
        if not loading and (self.down_since is None or time.monotonic() - self.down_since > self.patience):
            raise Unreachable(
                f"Cannot reach Redis at {self.url}: {str(error).rstrip('.')}. "
                "Check that it is running, and that --url or FLEET_URL is right."
            )
        await asyncio.sleep(0.2)

    async def _follow_master(self) -> None:
        """A master that is replaced while it is alive takes writes for some 10 s more, and then throws them away."""
        pool = self.client.connection_pool
        while True:
            await asyncio.sleep(_MASTER_CHECK_SECONDS)
            with _through_outages():
                self._master = await pool.get_master_address()
                self.on_master(self._master)
                for connection in (self._connection, self._pubsub and self._pubsub.connection):
                    if self._is_to_old_master(connection):  # this ends a read that is under way
                        await connection.disconnect(nowait=True)

    def _is_to_old_master(self, connection: Any) -> bool:
        """If so, it must not be used again: redis-py would open it to the same address."""
        return bool(self._master and connection and (connection.host, connection.port) != self._master)

    async def subscribe(self, topic: str, listener: Callable[[bytes | None], None]) -> None:
        """Call `listener` with each signal, and with None whenever some may have been missed."""
        listeners = self._listeners.setdefault(self._channel + topic, [])
        listeners.append(listener)
        if self._reader is None:
            self._reader = asyncio.create_task(self._read_signals())
        elif len(listeners) == 1:
            self._change_subscription(self._channel + topic)

    @contextlib.asynccontextmanager
    async def listening(self, topic: str, listener: Callable[[bytes | None], None]) -> AsyncIterator[None]:
        await self.subscribe(topic, listener)
        try:
            yield
        finally:
            self._listeners[channel := self._channel + topic].remove(listener)
            if not self._listeners[channel]:
                del self._listeners[channel]
                self._change_subscription(channel)

    def _change_subscription(self, channel: str) -> None:
        """A server's streams open by the thousand, so changes travel together. No listener waits for Redis."""
        self._changed_channels.add(channel)
        self._changer = self._changer or asyncio.create_task(self._send_changes(), context=contextvars.Context())

    async def _send_changes(self) -> None:
        try:
            while self._changed_channels:
                async with self._subscribing:
                    changed, self._changed_channels = self._changed_channels, set()
                    wanted = {channel for channel in changed if channel in self._listeners}
                    for how, channels in (("subscribe", wanted), ("unsubscribe", changed - wanted)):
                        if self._pubsub and channels:
                            with _through_outages():  # the reader subscribes afresh when it reconnects
                                await getattr(self._pubsub, how)(*channels)
        finally:
            self._changer = None

    async def _read_signals(self) -> None:
        while True:
            pubsub = self.client.pubsub()
            try:
                with _through_outages():
                    async with self._subscribing:
                        await pubsub.subscribe(self._channel, *self._listeners)
                        self._pubsub = pubsub
                    await self._listen(pubsub)
            finally:
                self._pubsub = None
                with _through_outages():
                    await pubsub.aclose()
            await asyncio.sleep(0.2)

    async def _listen(self, pubsub: Any) -> None:
        """Return when a ping goes unanswered. A machine that has vanished closes no connection."""
        pinged = False
        while (message := await pubsub.get_message(timeout=_QUIET_SECONDS)) or not pinged:
            if self._is_to_old_master(pubsub.connection):
                return
            if pinged := message is None:
                await pubsub.ping()
            elif message["type"] in ("message", "subscribe"):
                for listener in self._listeners.get(message["channel"].decode(), [])[:]:
                    listener(message["data"] if message["type"] == "message" else None)

    async def close(self) -> None:
        self._closed = True
        if self.database:
            self.database.close()
        tasks = {task for task in (self._reader, self._sender, self._follower, self._changer) if task}
        while tasks:  # redis-py writes under `wait_for`, which in Python 3.11 can swallow a cancellation
            for task in tasks:
                task.cancel()
            _, tasks = await asyncio.wait(tasks, timeout=0.05)
        for *_, future in self._waiting:
            if not future.done():
                future.set_exception(FleetError(_CLOSED))
        await self.client.connection_pool.disconnect()
        for sentinel in getattr(getattr(self.client.connection_pool, "sentinel_manager", None), "sentinels", ()):
            await sentinel.aclose()


_links: weakref.WeakSet[Link] = weakref.WeakSet()
_inherited: list[object] = []


def _after_fork() -> None:
    """The parent's sockets are kept, since closing them would also take them out of the parent's event loop."""
    for link in _links:
        _inherited.append(dict(vars(link)))
        link._reset()


os.register_at_fork(after_in_child=_after_fork)
