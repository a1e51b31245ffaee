"""Spans in OTLP's wire format.

The SDK's encoder builds each attribute as an object, which costs several times as much as writing the bytes.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fleet.telemetry.spans import Span

NO_SPANS = b"\x0a\x00"  # a valid request that stores nothing
_LARGEST_REQUEST = 2**21  # gRPC servers refuse more than 4 MiB
_KIND_AND_TIMES = struct.Struct("<BBBQBQ")  # fields 6, 7 and 8 of a Span
_INTERNAL, _CLIENT, _ERROR = 1, 3, b"\x18\x02"


@functools.lru_cache(maxsize=2048)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _field(number: int, content: bytes) -> bytes:
    """Text, bytes or a nested message. The numbers are those of opentelemetry/proto/trace/v1/trace.proto."""
    return b"%c%b%b" % (number << 3 | 2, _varint(len(content)), content)


def _value(value: Any) -> bytes:
    if isinstance(value, str):
        return _field(1, value.encode(errors="backslashreplace"))
    if isinstance(value, bool):
        return b"\x10%c" % value
    if isinstance(value, int):
        return b"\x18" + _varint(value % 2**64)
    if isinstance(value, float):
        return struct.pack("<Bd", 0x21, value)
    return _field(5, b"".join(_field(1, _value(each)) for each in value))


@functools.lru_cache(maxsize=256)
def _name(number: int, name: str) -> bytes:
    return _field(number, name.encode(errors="backslashreplace"))


def _pair(key: str, value: Any) -> bytes:
    return _name(1, key) + _field(2, _value(value))


@functools.lru_cache(maxsize=1024, typed=True)  # most are the same from span to span
def _attribute(key: str, value: Any) -> bytes:
    return _field(9, _pair(key, value))


def _span(span: Span) -> bytes:
    start, end = span.start * 1000, max(span.start, span.end) * 1000  # the two may come from different clocks
    parts = [
        bytes.fromhex(f"0a10{span.trace_id}1208{span.id}{span.parent_id and '2208'}{span.parent_id}"),
        _name(5, span.name),
        _KIND_AND_TIMES.pack(0x30, _CLIENT if span.client else _INTERNAL, 0x39, start, 0x41, end),
        *map(_attribute, span.attributes, span.attributes.values()),
    ]
    if span.link:
        parts.append(_field(13, _field(1, bytes.fromhex(span.link[0])) + _field(2, bytes.fromhex(span.link[1]))))
    if span.error is not None:
        parts.append(_field(15, _field(2, span.error.encode()) + _ERROR))
    return _field(2, b"".join(parts))


def requests_for(spans: Iterable[Span], resource: Mapping[str, Any]) -> Iterator[bytes]:
    """Serialised ExportTraceServiceRequests."""
    source = _field(1, b"".join(_field(1, _pair(key, value)) for key, value in resource.items()))
    scope = _field(1, _field(1, b"fleet"))
    body = bytearray()
    for span in spans:
        body += _span(span)
        if len(body) >= _LARGEST_REQUEST:
            yield _field(1, source + _field(2, scope + body))
            body.clear()
    if body:
        yield _field(1, source + _field(2, scope + body))
