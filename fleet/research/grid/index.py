"""Counts, filters and searches a sheet's rows without decoding them all.

It is a cache in a SQLite file of its own, which may be deleted at any time. Each use first indexes the rows that the
ledger has changed since, so it also follows a table from one run's sheet to the next.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, Self

from fleet.core.records import digest
from fleet.research.answer_table import value_text
from fleet.research.cells import Result
from fleet.research.grid.rows import Totals, marks_of, seconds_of
from fleet.research.ledger.sheet import Sheet
from fleet.research.tables.row import cell_text

Order = Literal["table", "cost", "seconds"]

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS lines (position INTEGER PRIMARY KEY, name, outcomes, marks, cost, seconds);
CREATE TABLE IF NOT EXISTS texts (position INTEGER PRIMARY KEY, text);
CREATE TABLE IF NOT EXISTS seen (layout, review);
"""
_CHANGED = """
SELECT position FROM ledger.rows LEFT JOIN lines USING (position)
WHERE sheet = :sheet AND (lines.name IS NOT rows.name OR lines.outcomes IS NOT rows.outcomes)
UNION SELECT position FROM ledger.reviews CROSS JOIN ledger.rows USING (key) WHERE id > :review AND sheet = :sheet
UNION SELECT position FROM ledger.reviews CROSS JOIN ledger.rows ON name = row WHERE id > :review AND sheet = :sheet
ORDER BY position"""
_ACCENTS = re.compile("[\u0300-\u036f]")
_PLAIN_LETTERS = str.maketrans({"ß": "ss", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})


def searchable(text: str) -> str:
    """Without case and accents, as `searchable` in page/embedded.js."""
    text = text.lower() if text.isascii() else unicodedata.normalize("NFKD", text).lower()
    return text if text.isascii() else _ACCENTS.sub("", text).translate(_PLAIN_LETTERS)


class GridIndex:
    def __init__(self, path: Path, sheet: Sheet) -> None:
        self._sheet = sheet
        path.parent.mkdir(exist_ok=True)
        self._db = sqlite3.connect(path, timeout=120, isolation_level=None)
        self._db.executescript(_TABLES)
        self._db.execute("ATTACH ? AS ledger", (sheet.db.execute("PRAGMA database_list").fetchone()[2],))

    def __enter__(self) -> Self:
        with self._db:
            self._db.execute("BEGIN")
            self._db.execute("UPDATE seen SET review = review")  # locks this file; BEGIN IMMEDIATE takes the ledger too
            self._catch_up()
        return self

    def __exit__(self, *exception: object) -> None:
        self._db.close()

    def _catch_up(self) -> None:
        db, heading = self._db, self._sheet.heading
        layout = digest(
            [field.digest for field in heading.spec.fields], heading.spec.ask, heading.scope, heading.corpus
        )
        (latest,) = db.execute("SELECT coalesce(max(id), 0) FROM ledger.reviews").fetchone()
        seen = db.execute("SELECT review FROM seen WHERE layout = ?", (layout,)).fetchone()
        for table in ("lines", "texts"):
            db.execute(f"DELETE FROM {table} WHERE position >= ?", (self._sheet.size() if seen else 0,))
        changed = db.execute(_CHANGED, {"sheet": self._sheet.id, "review": seen[0] if seen else latest}).fetchall()
        line = """REPLACE INTO lines SELECT position, name, outcomes, ?, ?, ?
                  FROM ledger.rows WHERE sheet = ? AND position = ?"""
        for result in results_at(self._sheet, (position for (position,) in changed)):
            costs = [outcome.cost for outcome in result.outcomes if outcome.cost is not None]
            facts = (f"|{'|'.join(marks_of(result))}|", sum(costs) if costs else None, seconds_of(result))
            db.execute(line, (*facts, self._sheet.id, result.position))
            db.execute("REPLACE INTO texts VALUES (?, ?)", (result.position, _text_of(result)))
        db.execute("DELETE FROM seen")
        db.execute("INSERT INTO seen VALUES (?, ?)", (layout, latest))

    def totals(self) -> Totals:
        totals = Totals()
        for marks, rows in self._db.execute("SELECT marks, count(*) FROM lines GROUP BY marks"):
            totals.add(marks.strip("|").split("|"), None, rows)
        # Rows that ask the same question share their outcomes, which were paid for once.
        paid = "SELECT sum(cost) FROM (SELECT DISTINCT outcomes, cost FROM lines WHERE cost IS NOT NULL)"
        (totals.cost,) = self._db.execute(paid).fetchone()
        return totals

    def matches(self, mark: str = "", words: str = "", order: Order = "table") -> list[int]:
        """The positions of the rows that have the mark, and all the words."""
        wanted = searchable(words).split()
        source = "lines JOIN texts USING (position)" if wanted else "lines"
        by = "position" if order == "table" else f"{order} DESC, position"
        sql = f"SELECT position FROM {source} WHERE instr(marks, ?){' AND instr(text, ?)' * len(wanted)} ORDER BY {by}"
        return [position for (position,) in self._db.execute(sql, (f"|{mark}|" if mark else "|", *wanted))]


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
