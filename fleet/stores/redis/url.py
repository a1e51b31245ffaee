"""One URL names a cluster's Redis, for Fleet's store and for Celery's broker alike.

redis://[user:password@]host[:port][/db]      rediss://... for TLS, with ?ssl_ca_certs=FILE and the like
unix:///path/to/socket[?db=N]                 sentinel://[:password@]host:port,host:port[/db]?master=NAME
"""

from __future__ import annotations

import ssl
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fleet.core.errors import FleetError

CONNECT_SECONDS = 3
# Well under a lease, so that a worker finds a new master before it is given up for dead.
REPLY_SECONDS = 5


class RedisUrl:
    def __init__(self, url: str) -> None:
        self._url = url
        try:
            self._parts = parts = urlsplit(url)
            self._options = dict(parse_qsl(parts.query))
            self._login, _, self._hosts = parts.netloc.rpartition("@")
            self.db = int(self._options.get("db") or (parts.scheme != "unix" and parts.path.strip("/")) or 0)
            self._addresses = [urlsplit(f"//{host}") for host in self._hosts.split(",")]
            known = parts.scheme in ("redis", "rediss", "unix") or (parts.scheme == "sentinel" and self._master)
            valid = known and all(address.port != 0 for address in self._addresses)
        except ValueError:
            valid = False
        if not valid:  # the URL is left out, since it may hold a password
            raise FleetError(
                "That is not a Redis URL. Use redis://HOST:PORT/DB, rediss://HOST:PORT/DB, unix:///PATH or "
                "sentinel://HOST:PORT,HOST:PORT/DB?master=NAME, with any special characters in a password %-encoded."
            )

    def __str__(self) -> str:
        """Without its password."""
        return f"{self._parts.scheme}://{self._hosts}{self._parts.path}"

    @property
    def has_sentinels(self) -> bool:
        return self._parts.scheme == "sentinel"

    @property
    def _master(self) -> str:
        return self._options.get("master", "")

    @property
    def _sentinel_login(self) -> dict[str, Any]:
        return {"password": self._options.get("sentinel_password")}

    def client(self) -> redis.asyncio.Redis:
        # Fleet retries by itself, and knows which failures are worth it.
        options: dict[str, Any] = {"socket_connect_timeout": CONNECT_SECONDS, "socket_timeout": REPLY_SECONDS}
        options |= {"retry": Retry(NoBackoff(), 0), "protocol": 2}
        if not self.has_sentinels:
            return redis.asyncio.Redis.from_url(self._url, **options)
        user, _, password = map(unquote, self._login.partition(":"))
        addresses = [(address.hostname, address.port or 26379) for address in self._addresses]
        sentinel: Any = redis.asyncio.Sentinel
        found = sentinel(addresses, sentinel_kwargs=options | self._sentinel_login, **options)
        client: redis.asyncio.Redis = found.master_for(
            self._master, db=self.db, username=user or None, password=password or None
        )
        return client

    def celery_settings(self) -> dict[str, Any]:
        login = f"{self._login}@" if self._login else ""
        transport: dict[str, Any] = {"socket_connect_timeout": CONNECT_SECONDS, "socket_timeout": REPLY_SECONDS}
        # kombu would take up to 51 s to notice a master that has vanished.
        settings: dict[str, Any] = {"broker_transport_options": {**transport, "health_check_interval": 2}}
        if self._parts.scheme == "unix":
            settings["broker_url"] = f"redis+socket://{login}{self._parts.path}?virtual_host={self.db}"
        elif self.has_sentinels:
            addresses = (f"{address.hostname}:{address.port or 26379}" for address in self._addresses)
            settings["broker_url"] = ";".join(f"sentinel://{login}{address}/{self.db}" for address in addresses)
            sentinel = {"master_name": self._master, "sentinel_kwargs": self._sentinel_login | transport}
            settings["broker_transport_options"] |= sentinel
        else:
            settings["broker_url"] = f"{self._parts.scheme}://{login}{self._hosts}/{self.db}"
        if self._parts.scheme == "rediss":  # left to itself, kombu would not check the certificate
            given = {name: value for name, value in self._options.items() if name.startswith("ssl_")}
            needs = getattr(ssl, f"CERT_{given.get('ssl_cert_reqs', 'required').upper()}")
            settings["broker_use_ssl"] = {**given, "ssl_cert_reqs": needs}
        return settings
