"""Whether a cell must be asked again because the corpus changed."""

import json
import sqlite3
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache

from fleet.research.answers.outcome import Outcome, Status
from fleet.research.search.corpus import Hit

Search = Callable[[str], Sequence[Hit]]


class Changes:
    """What is new, edited or gone in the corpus of version ``current``, against any earlier version."""

    def __init__(self, db: sqlite3.Connection, current: str, search: Search) -> None:
        self._db, self._current = db, current
        self._since = cache(self._changed_since)
        self._found_by = lru_cache(maxsize=4096)(lambda query: {hit.source for hit in search(query)})

    def affect(self, outcome: Outcome | None, version: str, documents: Collection[str] | None) -> bool:
        """Whether a changed file is one of the row's own, or among its hits then or now. Searching again is free."""
        if version == self._current:
            return False
        changed = self._since(version)
        if documents:
            return not changed.isdisjoint(documents)
        if outcome is None:
            return False
        cited = (citation.source for value in outcome.values for citation in value.citations)
        if not changed.isdisjoint([*outcome.seen, *cited]):
            return True
        if not outcome.queries:
            return any(value.status is not Status.ANSWERED for value in outcome.values)
        return any(not changed.isdisjoint(self._found_by(query)) for query in outcome.queries)

    def _changed_since(self, version: str) -> set[str]:
        return {name for name, _ in self._files(version) ^ self._files(self._current)}

    def _files(self, version: str) -> set[tuple[str, str]]:
        (digests,) = self._db.execute("SELECT digests FROM corpora WHERE version = ?", (version,)).fetchone()
        return set(json.loads(digests).items())
