"""Counts, filters and searches a sheet's rows without decoding them all.

The ledger has the statuses and cost of each row. What takes decoding is cached in SQLite files, which may be deleted at
any time: the marks of reviewed rows, and from the first search on, the text of all. Each use first brings in the rows
that the ledger has changed since.
"""

import functools
import math
import re
import sqlite3
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from fleet.core.records import digest
from fleet.research.answer_table import value_text
from fleet.research.answers.outcome import Status
from fleet.research.cells import Cell, Result
from fleet.research.grid.rows import Totals, marks_of
from fleet.research.ledger.sheet import Sheet, cost_and_seconds
from fleet.research.tables.row import Row, cell_text

Order = Literal["table", "cost", "seconds"]

_CACHE = """
PRAGMA {0}.journal_mode = WAL;
PRAGMA {0}.synchronous = OFF;
CREATE TABLE IF NOT EXISTS {0}.{0} (position INTEGER PRIMARY KEY, name, outcomes, {1});
CREATE TABLE IF NOT EXISTS {0}.seen (layout, review);
"""
_CHANGED = """
SELECT position FROM rows LEFT JOIN {0} AS had USING (position) WHERE sheet = :sheet
    AND iif(had.position IS NULL, {1}, had.name IS NOT rows.name OR had.outcomes IS NOT rows.outcomes)
UNION SELECT position FROM reviews CROSS JOIN rows USING (key) WHERE id > :review AND sheet = :sheet
UNION SELECT position FROM reviews CROSS JOIN rows ON name = row WHERE id > :review AND sheet = :sheet
ORDER BY position"""
_GRID = """
WITH grid AS (SELECT position, rows.outcomes, coalesce(lines.marks, marks(statuses, key IS NULL)) AS marks,
    coalesce(lines.cost, rows.cost) AS cost, coalesce(lines.seconds, rows.seconds, 0) AS seconds
    FROM rows LEFT JOIN lines USING (position) WHERE sheet = ?)
"""
_attaching = threading.Lock()
_ACCENTS = re.compile("[\u0300-\u036f]")
_PLAIN_LETTERS = str.maketrans({"ß": "ss", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})


def searchable(text: str) -> str:
    """Without case and accents, as `searchable` in page/embedded.js."""
    text = text.lower() if text.isascii() else unicodedata.normalize("NFKD", text).lower()
    return text if text.isascii() else _ACCENTS.sub("", text).translate(_PLAIN_LETTERS)


def _marks(result: Result) -> str:
    return f"|{'|'.join(marks_of(result))}|"


@functools.cache
def _marks_if_unreviewed(statuses: str | None, unasked: bool) -> str:
    cells = [Cell(name="", status=Status(each)) for each in (statuses or Status.NOT_ATTEMPTED).split("|")]
    return _marks(Result(0, Row(0, []), "", cells, [], name="any", key=None if unasked else "any"))


class GridIndex:
    """Each answers one query."""

    def __init__(self, folder: Path, sheet: Sheet) -> None:
        self._sheet, self._folder, heading = sheet, folder, sheet.heading
        fields = [field.digest for field in heading.spec.fields]
        self._layout = digest(fields, heading.spec.ask, heading.scope, heading.corpus)
        self._db = sqlite3.connect(sheet.db.execute("PRAGMA database_list").fetchone()[2], 120, isolation_level=None)
        self._db.create_function("marks", 2, _marks_if_unreviewed, deterministic=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._db.close()

    def _cache(self, name: str, columns: str, layout: str, wanted: str, of: Callable[[Result], Sequence[Any]]) -> None:
        """Attach a cache, which has ``columns`` for the reviewed rows and for those where ``wanted`` holds."""
        db, sheet = self._db, self._sheet
        db.execute(f"ATTACH ? AS {name}", (str(self._folder / f"{name}.sqlite"),))
        with _attaching:  # SQLite does not wait for a lock while it changes a new file's journal mode
            db.executescript(_CACHE.format(name, columns))
        with db:
            db.execute("BEGIN")
            db.execute(f"UPDATE {name}.seen SET review = review")  # locks this file; IMMEDIATE takes the ledger too
            (latest,) = db.execute("SELECT coalesce(max(id), 0) FROM reviews").fetchone()
            seen = db.execute(f"SELECT review FROM {name}.seen WHERE layout = ?", (layout,)).fetchone()
            db.execute(f"DELETE FROM {name} WHERE position >= ?", (sheet.size() if seen else 0,))
            since = {"sheet": sheet.id, "review": seen[0] if seen else 0}
            changed = db.execute(_CHANGED.format(name, wanted), since).fetchall()
            put = f"""REPLACE INTO {name} SELECT position, name, outcomes{", ?" * len(columns.split())}
                      FROM rows WHERE sheet = ? AND position = ?"""
            results = results_at(sheet, (position for (position,) in changed))
            db.executemany(put, ((*of(result), sheet.id, result.position) for result in results))
            db.execute(f"DELETE FROM {name}.seen")
            db.execute(f"INSERT INTO {name}.seen VALUES (?, ?)", (layout, latest))

    def _grid(self, query: str, *values: str) -> list[Any]:
        self._cache(
            "lines",
            "marks, cost, seconds",
            f"{self._layout} {self._sheet.id}",
            "statuses IS NULL AND rows.outcomes IS NOT NULL",  # as earlier formats stored them
            lambda result: (_marks(result), *cost_and_seconds(result.outcomes)),
        )
        return self._db.execute(_GRID + query, (self._sheet.id, *values)).fetchall()

    def totals(self) -> Totals:
        totals = Totals()
        rows = self._grid("SELECT marks, outcomes, cost FROM grid")
        for marks, count in Counter(row[0] for row in rows).items():
            totals.add(marks.strip("|").split("|"), None, count)
        # Rows that ask the same question share their outcomes, which were paid for once.
        if paid := {outcomes: cost for _, outcomes, cost in rows if cost is not None}:
            totals.cost = math.fsum(paid.values())
        return totals

    def matches(self, mark: str = "", words: str = "", order: Order = "table") -> list[int]:
        """The positions of the rows that have the mark, and all the words."""
        if wanted := searchable(words).split():
            self._cache("texts", "text", self._layout, "1", lambda result: [_text_of(result)])
        source = "grid JOIN texts USING (position)" if wanted else "grid"
        by = "position" if order == "table" else f"{order} DESC, position"
        sql = f"SELECT position FROM {source} WHERE instr(marks, ?){' AND instr(text, ?)' * len(wanted)} ORDER BY {by}"
        return [position for (position,) in self._grid(sql, f"|{mark}|" if mark else "|", *wanted)]


def results_at(sheet: Sheet, positions: Iterable[int]) -> Iterator[Result]:
    """Neighbours are read in one pass. A position past the end is left out."""
    following, results = None, iter(list[Result]())
    for position in positions:
        results = results if position == following else sheet.results(position)
        if result := next(results, None):
            yield result
        following = position + 1


def _text_of(result: Result) -> str:
    texts = [result.question, result.run_id, *map(cell_text, result.row.cells)]
    for cell in result.cells:
        texts += [value_text(cell.value), *(f"{each.source}\n{each.quote}" for each in cell.citations)]
        texts += [cell.problem] * bool(result.outcomes)
    return searchable("\n".join(texts)).encode(errors="replace").decode()
