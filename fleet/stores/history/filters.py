"""Choosing jobs. One filter is applied to those in Redis and to those in the database."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypedDict, Unpack

from fleet.core.records import digest
from fleet.core.results import as_plain

Moment = datetime | timedelta | float | str
"""A time; a time ago; seconds since the epoch; or text such as "7d" or "2027-01-31". Without a zone it is local."""

STATUSES = ("queued", "running", "paused", "done", "failed", "cancelled")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Filters(TypedDict, total=False):
    where: Mapping[str, Any] | None  # keys of meta, with their values
    status: str | None
    agent: str | None  # the root's name
    tenant: str | None
    since: Moment | None  # of the job's submission
    until: Moment | None


class JobFacts(NamedTuple):
    """What a job can be found by."""

    id: str
    created: int
    status: str
    agent: str
    tenant: str
    meta: Mapping[str, Any]

    @property
    def labels(self) -> set[str]:
        return labels_of(self.meta)


def labels_of(meta: Mapping[str, Any]) -> set[str]:
    """A value matches its own JSON as text, so that `--where user=7` finds both 7 and "7"."""
    texts = {key: value if isinstance(value, str) else json.dumps(value, sort_keys=True) for key, value in meta.items()}
    return {digest(key, text, size=16) for key, text in texts.items()}


def seconds_in(age: str) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", age)
    return float(match[1]) * _SECONDS_IN[match[2]] if match else None


def milliseconds(moment: Moment) -> int:
    if isinstance(moment, str):
        try:
            age = seconds_in(moment)
            moment = datetime.fromisoformat(moment) if age is None else timedelta(seconds=age)
        except (ValueError, OverflowError):
            raise ValueError(f"Give an age such as 7d, or a date such as 2027-01-31, not {moment!r}.") from None
    if isinstance(moment, timedelta):
        return round((time.time() - moment.total_seconds()) * 1000)
    if isinstance(moment, datetime):
        return round(moment.timestamp() * 1000)
    if not (moment == 0 or 10**8 < moment < 10**11):
        raise ValueError(f"{moment!r} is no time in seconds since the epoch. For a time ago, give a timedelta.")
    return round(moment * 1000)


def seconds_at(text: str) -> float:
    """A moment as people type it, in seconds since the epoch."""
    try:
        seconds = milliseconds(text) / 1000
    except OverflowError:
        raise ValueError(f"{text!r:.50} is too far from now.") from None
    return min(seconds, 10**10) if seconds > 10**9 else 0  # no job is older or newer


@dataclass(frozen=True)
class JobFilter:
    labels: frozenset[str] = frozenset()
    status: str | None = None
    agent: str | None = None
    tenant: str | None = None
    since: int = 0
    until: int = 2**62
    before: tuple[int, str] = (2**62, "")  # the time and id of the oldest job of the previous page

    @classmethod
    def of(cls, **filters: Unpack[Filters]) -> JobFilter:
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise TypeError(f"There is no filter {min(unknown)!r}. They are {', '.join(Filters.__annotations__)}.")
        given: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
        if not isinstance(where := given.pop("where", {}), Mapping):
            raise TypeError(f"where is a dict of keys of meta, such as {{'ticket': 'T-1'}}, not {where!r}.")
        if given.get("status", STATUSES[0]) not in STATUSES:
            raise ValueError(f"A job's status is one of {', '.join(STATUSES)}, not {given['status']!r}.")
        values: dict[str, Any] = {k: milliseconds(v) if k in ("since", "until") else str(v) for k, v in given.items()}
        return cls(frozenset(labels_of(as_plain(dict(where)))), **values)

    def matches(self, job: JobFacts) -> bool:
        return (
            all(getattr(self, name) in (None, getattr(job, name)) for name in ("status", "agent", "tenant"))
            and self.since <= job.created < self.until
            and (job.created, job.id) < self.before
            and (not self.labels or self.labels <= job.labels)
        )

    def query(self, columns: str) -> tuple[str, list[Any]]:
        """The same for `fleet_jobs j`, newest first. It starts from a label if there is one: few jobs share those."""
        first, *others = sorted(self.labels) or [""]
        source = "fleet_labels l CROSS JOIN fleet_jobs j" if first else "fleet_jobs j"
        created, id = ("l.created", "l.job") if first else ("j.created", "j.id")
        conditions: list[tuple[Any, ...]] = [
            (f"{created} >= ? AND {created} < ?", self.since, min(self.until, self.before[0] + 1)),
            (f"({created} < ? OR {id} < ?)", *self.before),
            ("l.label = ? AND l.job = j.id", first or None),
            *(("EXISTS (SELECT 1 FROM fleet_labels WHERE job = j.id AND label = ?)", label) for label in others),
            *((f"j.{name} = ?", getattr(self, name)) for name in ("status", "agent", "tenant")),
        ]
        used = [condition for condition in conditions if condition[1] is not None]
        where = " AND ".join(text for text, *_ in used)
        values = [value for _, *some in used for value in some]
        return f"SELECT {columns} FROM {source} WHERE {where} ORDER BY {created} DESC, {id} DESC", values
