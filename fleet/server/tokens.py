"""Bearer tokens. The operator's may do anything. A tenant's is signed with it, so no server has to store one."""

from __future__ import annotations

import base64
import functools
import hashlib
import hmac
import json
import time
from dataclasses import dataclass

_PREFIX = "fleet-tenant"


@dataclass(frozen=True)
class Grant:
    """What a token allows."""

    tenant: str | None = None  # None for the operator
    expires: float | None = None  # seconds since the epoch

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()


class Tokens:
    def __init__(self, operator: str) -> None:
        self.operator = operator

    @functools.cached_property
    def _key(self) -> bytes:
        """Slow to derive, since a tenant could use its own token to test guesses at the operator's."""
        return hashlib.scrypt(self.operator.encode(), salt=_PREFIX.encode(), n=2**14, r=8, p=1)

    def for_tenant(self, tenant: str, seconds: float | None = None) -> str:
        claims = json.dumps([tenant, None if seconds is None else time.time() + seconds])
        return self._signed(_encoded(claims.encode()))

    def _signed(self, claims: str) -> str:
        return f"{_PREFIX}.{claims}.{_encoded(hmac.digest(self._key, claims.encode(), 'sha256'))}"

    def grant(self, token: str) -> Grant | None:
        """None for a token that is not one of ours."""
        if hmac.compare_digest(token.encode(), self.operator.encode()):
            return Grant()
        claims = token.removeprefix(f"{_PREFIX}.").partition(".")[0]
        if not hmac.compare_digest(token.encode(), self._signed(claims).encode()):
            return None
        return Grant(*json.loads(base64.urlsafe_b64decode(f"{claims}==")))


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
