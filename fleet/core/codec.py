"""The stored format: msgpack lists, with the format version first in every record.

Within a version, a newer Fleet may add fields and kinds of entry. Fields that have their default are left out, so an
older Fleet reads whatever uses nothing new. For the rest it raises NewerFormat, and a worker leaves that run to others.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

import msgpack

from fleet.core.errors import FleetError
from fleet.core.history import Entry
from fleet.core.limits import Limits
from fleet.core.records import JobSpec, Record, as_address

FORMAT_VERSION = 1
T = TypeVar("T")


class NewerFormat(FleetError):
    """A later release of Fleet stored this, and can read it."""


def _values(cls: Any, *first: str) -> Callable[[Any], tuple[Any, ...]]:
    """A function that gives an instance's fields in order, without those at the end that have their default."""
    fields = [field for field in dataclasses.fields(cls) if field.init]
    read, defaults = operator.attrgetter(*first, *(f.name for f in fields)), [*first, *(f.default for f in fields)]

    def values(instance: Any) -> tuple[Any, ...]:
        found: tuple[Any, ...] = read(instance)
        end = len(defaults)
        while found[end - 1] == defaults[end - 1]:
            end -= 1
        return found[:end]

    return values


def _changed(instance: Any) -> dict[str, Any]:
    fields = dataclasses.fields(instance)
    return {field.name: value for field in fields if (value := getattr(instance, field.name)) != field.default}


_ENTRY_TYPES = {cls.kind: cls for cls in typing.get_args(Entry)}
_ENTRY_VALUES = {cls: _values(cls, "kind") for cls in _ENTRY_TYPES.values()}
_RECORD_VALUES = _values(Record)
_signature = functools.cache(inspect.signature)  # reading one takes longer than decoding a job


def pack(value: Any) -> bytes:
    # msgpack sizes its buffer for 256 kB unless told otherwise, which costs more than packing a small value.
    packed: bytes = msgpack.Packer(buf_size=2048).pack(value)
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, strict_map_key=False)  # whatever could be packed must come back


def pack_entries(entries: Iterable[Entry]) -> bytes:
    return pack([_ENTRY_VALUES[type(entry)](entry) for entry in entries])


def unpack_entries(packed: bytes) -> list[Entry]:
    return [_from_values(_ENTRY_TYPES.get(kind) or _unknown(kind), values) for kind, *values in unpack(packed)]


def unpack_chunks(chunks: Iterable[bytes]) -> list[Entry]:
    return [entry for chunk in chunks for entry in unpack_entries(chunk)]


def split_entries(packed: bytes) -> Iterator[tuple[str, bytes]]:
    """The kind of each entry, and a chunk that holds it alone. For a reader who needs only a few of many."""
    unpacker = msgpack.Unpacker(max_buffer_size=0)
    unpacker.feed(packed)
    count, start = unpacker.read_array_header(), unpacker.tell()
    for _ in range(count):
        unpacker.skip()
        entry = packed[start : (start := unpacker.tell())]
        at = 1 if entry[0] != 0xDC else 3  # after the list's header comes the kind, as a short string
        yield entry[at + 1 : at + 1 + (entry[at] & 0x1F)].decode(), b"\x91" + entry


def pack_record(record: Record) -> bytes:
    return pack((FORMAT_VERSION, _RECORD_VALUES(record)))


def unpack_record(packed: bytes) -> Record:
    record = _from_values(Record, _current(packed))
    record.address = as_address(record.address)
    return record


def pack_job(job: JobSpec) -> bytes:
    return pack((FORMAT_VERSION, _changed(job) | {"limits": _changed(job.limits)}))


@functools.lru_cache(maxsize=256)
def unpack_job(packed: bytes) -> JobSpec:
    values = _current(packed)
    limits = _from_names(Limits, values["limits"])
    addresses = {name: as_address(values[name]) for name in ("address", "then") if name in values}
    return _from_names(JobSpec, values | {"limits": limits} | addresses)


def _from_values(cls: Callable[..., T], values: list[Any]) -> T:
    try:
        return cls(*values)
    except TypeError:
        if len(values) > len(inspect.signature(cls).parameters):
            _unknown(f"a field of {cls.__name__}")
        raise


def _from_names(cls: Callable[..., T], values: dict[str, Any]) -> T:
    if unknown := values.keys() - _signature(cls).parameters.keys():
        _unknown(min(unknown))
    return cls(**values)


def _unknown(what: object) -> NoReturn:
    if not isinstance(what, str):
        raise TypeError(f"{what!r:.50} is not a name")
    raise NewerFormat(
        f"A later release of Fleet stored this, with something new ({what:.50}). Upgrade Fleet to open it."
    )


def _current(packed: bytes) -> Any:
    version, values = unpack(packed)
    if version != FORMAT_VERSION:
        raise unreadable_version("This", version, FORMAT_VERSION)
    return values


def unreadable_version(what: str, found: int, known: int) -> FleetError:
    return NewerFormat(
        f"{what} was stored in format version {found}, and this Fleet reads version {known}. Upgrade Fleet to open it."
    )
