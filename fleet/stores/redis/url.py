"""One URL names a cluster's Redis, for Fleet's store and for Celery's broker alike.

redis://[user:password@]host[:port][/db]      rediss://... for TLS, with ?ssl_ca_certs=FILE and the like
unix:///path/to/socket[?db=N]                 sentinel://[:password@]host:port,host:port[/db]?master=NAME

With `&ssl=true` a sentinel URL uses TLS. Any URL may give its login as ?username= and ?password=, as redis-py's do.
"""

from __future__ import annotations

import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fleet.core.errors import FleetError

# In seconds. Well under a lease, so that a worker finds a new master before it is given up for dead.
_TIMEOUTS = {"socket_connect_timeout": 3, "socket_timeout": 5}
_CERTIFICATES = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}


class RedisUrl:
    def __init__(self, url: str) -> None:
        try:
            self._parts = parts = urlsplit(url)
            self._options = dict(parse_qsl(parts.query))
            self._hosts = parts.netloc.rpartition("@")[2]
            self._login = {
                "username": unquote(parts.username or "") or self._options.get("username"),
                "password": unquote(parts.password or "") or self._options.get("password"),
            }
            self._address = f"{parts.scheme}://{self._hosts}{parts.path * (parts.scheme == 'unix')}"
            self.db = int(self._options.get("db") or (parts.scheme != "unix" and parts.path.strip("/")) or 0)
            self._addresses = [urlsplit(f"//{host}") for host in self._hosts.split(",")]
            known = parts.scheme in ("redis", "rediss", "unix") or (parts.scheme == "sentinel" and self._master)
            valid = known and all(address.port != 0 for address in self._addresses)
            self._tls = self._tls_options()
            self._socket: dict[str, Any] = {name: float(self._options.get(name, s)) for name, s in _TIMEOUTS.items()}
            self._socket["client_name"] = self._options.get("client_name")
            self.reply_seconds: float = self._socket["socket_timeout"]
        except (ValueError, KeyError):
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

    def _tls_options(self) -> dict[str, Any]:
        """Empty without TLS. Left to itself, kombu would not check the certificate."""
        given: dict[str, Any] = {name: value for name, value in self._options.items() if name.startswith("ssl_")}
        if not (self._parts.scheme == "rediss" or (self.has_sentinels and (given or _is_on(self._options.get("ssl"))))):
            return {}
        needs = _CERTIFICATES[given.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")]
        checks_name = needs != ssl.CERT_NONE and _is_on(given.get("ssl_check_hostname", "true"))
        if "ssl_min_version" in given:
            given["ssl_min_version"] = ssl.TLSVersion(int(given["ssl_min_version"]))
        return given | {"ssl_cert_reqs": needs, "ssl_check_hostname": checks_name}

    @property
    def _sentinel_options(self) -> dict[str, Any]:
        login = {name: self._options.get(f"sentinel_{name}") for name in ("username", "password")}
        return {**login, **self._tls, "ssl": bool(self._tls), **self._socket}

    def client(self) -> redis.asyncio.Redis:
        # Fleet retries by itself, and knows which failures are worth it.
        options: dict[str, Any] = {**self._socket, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        server = {**options, **self._login, **self._tls, "db": self.db}
        if not self.has_sentinels:
            return redis.asyncio.Redis.from_url(self._address, **server)
        addresses = [(address.hostname, address.port or 26379) for address in self._addresses]
        sentinel: Any = redis.asyncio.Sentinel
        found = sentinel(addresses, sentinel_kwargs=options | self._sentinel_options)
        client: redis.asyncio.Redis = found.master_for(self._master, ssl=bool(self._tls), **server)
        return client

    def celery_settings(self) -> dict[str, Any]:
        login = ":".join(quote(part or "", safe="") for part in self._login.values()) + "@"
        login = login.removeprefix(":@")
        # kombu would take up to 51 s to notice a master that has vanished.
        transport: dict[str, Any] = {**self._socket, "health_check_interval": 2}
        if self._parts.scheme == "unix":
            url = f"redis+socket://{login}{self._parts.path}?virtual_host={self.db}"
        elif self.has_sentinels:
            addresses = (f"{address.hostname}:{address.port or 26379}" for address in self._addresses)
            url = ";".join(f"sentinel://{login}{address}/{self.db}" for address in addresses)
            transport |= {"master_name": self._master, "sentinel_kwargs": self._sentinel_options}
        else:
            url = f"{self._parts.scheme}://{login}{self._hosts}/{self.db}"
        return {"broker_url": url, "broker_transport_options": transport, "broker_use_ssl": self._tls or False}


def _is_on(option: str | None) -> bool:
    return (option or "false").lower() not in ("false", "f", "no", "n", "0")
