"""Reads an output file back before it is replaced, and turns a person's edits into reviews and notes.

Whatever else was changed in it, such as colours or added rows, is not lost either: the file is copied first.
"""

import math
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from fleet.core.errors import FleetError
from fleet.research.answer_table import PARTIAL_MARK, UNSUPPORTED_MARK, Columns, as_meant, distinct, shown, value_text
from fleet.research.answers.answer_form import typed
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Outcome, Status
from fleet.research.cells import Cell, Result
from fleet.research.documents.text import clean, fold
from fleet.research.ledger import reviews
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.schema import transaction
from fleet.research.ledger.written import Layout, Written, WrittenRow, file_digest
from fleet.research.questions import RowNames
from fleet.research.tables.row import cell_text
from fleet.research.tables.table import Table, open_table
from fleet.research.tables.workbook_writer import CUT_MARK

ASK_AGAIN = "[ask again]"
_NUMBER = re.compile(r"[+-]?\d{1,30}(?:[.,]\d{1,30})?(?:E[+-]\d\d)?", re.I)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH = re.compile("|".join(_MONTHS))
_ISO_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d)?")


@dataclass
class Edits:
    path: Path
    copy: Path
    """The file as the person left it."""
    reviews: int = 0
    notes: int = 0
    """Cells outside the answers, which are written again as they are."""
    unplaced: int = 0
    """Rows that match none that was written. They are only in the copy."""


def take_edits(ledger: Ledger, path: Path, even_if_foreign: bool = True) -> Edits | None:
    """None if there is no file, or it is as it was written. One that Fleet never wrote is only copied."""
    try:
        if not (path.is_file() and path.stat().st_size):
            return None
        with transaction(ledger.db):
            written, digest = Written(ledger, path), file_digest(path)
            if digest == written.digest:
                return None
            layout = written.layout or _recall(ledger, written)
            if not (layout or even_if_foreign):
                return None
            edits = Edits(path, ledger.directory / "edited" / f"{path.stem[:100]}-{digest[:8]}{path.suffix}")
            edits.copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, edits.copy)
            if layout:
                _Reader(ledger, written, layout, edits).read()
                written.save(layout, digest)
            return edits
    except (FleetError, OSError) as error:
        raise FleetError(
            f"{path.name} has been changed, and its edits cannot be read, so it is left alone. "
            f"Mend it, move it away or choose another --out. {error}"
        ) from None


def as_written(result: Result, columns: Columns, corpus: str, added: list[str]) -> WrittenRow:
    texts = dict(zip([*columns.own, *added], map(cell_text, result.row.cells), strict=True))
    texts |= {columns.fields[cell.name]: shown(cell) for cell in result.cells}
    outcomes = {cell.name: cell.outcome for cell in result.cells}
    return WrittenRow(result.name, result.run_id, result.key or result.name, corpus, outcomes, texts)


def _recall(ledger: Ledger, written: Written) -> Layout | None:
    """Format 1 kept no record of its output, so that is worked out from the sheets that were to be written there."""
    layout = None
    for sheet in ledger.sheets():
        if not sheet.heading.scope and ledger.name_of(sheet.heading.spec.output) == written.name:
            layout, columns = Layout(heading=sheet.heading), Columns(sheet.heading)
            for result in sheet.results():
                row = as_written(result, columns, sheet.heading.corpus, [])
                written.put(replace(row, run_id="", texts=row.texts | dict.fromkeys(columns.fields.values(), "")))
                written.put(row)
    return layout


class _Reader:
    def __init__(self, ledger: Ledger, written: Written, layout: Layout, edits: Edits) -> None:
        self._db, self._written, self._layout, self._edits = ledger.db, written, layout, edits
        self._fields = {field.name: field for field in layout.heading.spec.fields}
        self._reviews = reviews.Reviews(ledger.db, layout.heading.scope or written.name, written.name)

    def read(self) -> None:
        if self._layout.form:
            self._read_form()
        else:
            self._read_table()

    def _read_form(self) -> None:
        from fleet.research.forms.form import read_form

        spec = self._layout.heading.spec
        for row in read_form(self._edits.path, spec.ask, spec.sheet, list(self._fields.values())).rows:
            if before := next(self._written.versions(row.name), None):
                for slot in row.slots:
                    if (name := slot.field.name) in before.texts and not _same(before.texts[name], slot.text):
                        self._review(before, slot.field, name, slot.text)
                        self._written.put(before)

    def _read_table(self) -> None:
        columns = Columns(self._layout.heading)
        table = self._open(columns)
        ours = [*columns.own, *columns.fields.values(), *columns.about.values()]
        by_fold = {fold(name): name for name in ours}
        header = [as_meant(name) for name in table.columns]
        header = [name if name in ours else by_fold.get(fold(name), name) for name in distinct(header)]
        added = [name for name in header if name not in ours]
        fields = {column: self._fields[name] for name, column in columns.fields.items()}
        for before, texts in self._matched(table, header, columns):
            # An older version of the file may have the columns of fields that have since been dropped.
            added = [name for name in added if name in self._layout.added or name not in before.texts]
            changed = {c: text for c, text in texts.items() if not _same(before.texts.get(c, ""), text)}
            for column, field in fields.items():
                if column in changed:
                    self._review(before, field, column, changed[column])
                elif fold(texts.get(columns.about["status"], "")) == "approved" and before.outcomes.get(field.name):
                    self._approve(before, field, column)
            if notes := {column: text for column, text in changed.items() if column in (*columns.own, *added)}:
                self._written.note(before, notes)
                self._edits.notes += len(notes)
            if notes or changed.keys() & fields:
                self._written.put(replace(before, texts=before.texts | notes))
        self._layout.added = added

    def _open(self, columns: Columns) -> Table:
        """The header is found by any of Fleet's own columns that is left."""
        errors = []
        for name in (columns.about["run_id"], *list(columns.fields.values())[:3], columns.about["status"]):
            try:
                return open_table(self._edits.path, [name])
            except FleetError as error:
                errors.append(error)
        raise errors[0]

    def _matched(
        self, table: Table, header: list[str], columns: Columns
    ) -> Iterator[tuple[WrittenRow, dict[str, str]]]:
        """A row is known by the user's own cells or, where a spreadsheet has reformatted those, by its run."""
        names, taken, answers = RowNames(), set(), set(columns.fields.values())
        of_run = lru_cache(maxsize=1000)(self._written.of_run)  # each goes on where a row of the same run left it
        for row in table.rows:
            cells = zip(header, row.cells, strict=True)
            texts = {column: as_meant((value_text if column in answers else cell_text)(cell)) for column, cell in cells}
            run_id = texts[columns.about["run_id"]].strip() if columns.about["run_id"] in texts else None
            versions = list(self._written.versions(names.next(texts.get(column, "") for column in columns.own)))
            same_run = [version for version in versions if version.run_id == run_id]
            candidates = same_run or (of_run(run_id) if run_id else versions)
            if before := next((version for version in candidates if version.name not in taken), None):
                taken.add(before.name)
                yield before, texts
            elif any(texts.get(column) for column in answers):
                self._edits.unplaced += 1

    def _review(self, before: WrittenRow, field: Field, column: str, text: str) -> None:
        if fold(text) == ASK_AGAIN:
            self._add(before, reviews.withdrawn(field.name))
            self._discard(before, field)
        elif text.strip() and _same(_unmarked(before.texts.get(column, "")), text):
            self._approve(before, field, column)
        else:
            self._add(before, reviews.corrected(field.name, _value(field, _unmarked(text))))
        before.texts[column] = text

    def _approve(self, before: WrittenRow, field: Field, column: str) -> None:
        """The model's value with its quotes, or else the earlier correction that stood there."""
        sql, text = "SELECT data FROM outcomes WHERE id = ?", before.texts[column]
        found = self._db.execute(sql, (before.outcomes.get(field.name),)).fetchone()
        value = Outcome.model_validate_json(found[0]).value(field.name) if found else None
        if not (value and text == shown(Cell(**vars(value)))):
            self._add(before, reviews.corrected(field.name, _value(field, _unmarked(text))))
        elif value.status not in (Status.FAILED, Status.NOT_ATTEMPTED):
            self._add(before, reviews.approved(value))

    def _discard(self, before: WrittenRow, field: Field) -> None:
        """Put an empty asking after the one that gave this cell."""
        empty = Outcome(status=Status.NOT_ATTEMPTED).model_dump_json()
        sql = "INSERT INTO outcomes SELECT NULL, key, identity, json_array(?), corpus, ? FROM outcomes WHERE id = ?"
        self._db.execute(sql, (field.digest, empty, before.outcomes.get(field.name)))

    def _add(self, before: WrittenRow, cell: Cell) -> None:
        self._reviews.add(before.key, before.name, cell, before.corpus, before.outcomes.get(cell.name))
        self._edits.reviews += 1


def _unmarked(text: str) -> str:
    return text.strip().removeprefix(UNSUPPORTED_MARK.strip()).removeprefix(PARTIAL_MARK.strip()).strip()


def _value(field: Field, text: str) -> Any:
    """In the field's type where the text leaves no doubt, and else just as it was typed."""
    text = clean(text)
    if field.type == "list":
        return [item.strip() for item in text.split(";") if item.strip()]
    if field.type == "yes/no" or (field.type == "number" and not re.search(r"[.,]\d{3}$|_", text)):
        try:
            return typed(field, text)
        except ValueError:
            return text
    return text


def _same(old: str, new: str) -> bool:
    """Whether ``new`` is ``old``, or only what a spreadsheet makes of it when it opens and saves a file."""
    if old == new:
        return True
    old, new = (" ".join(clean(text).split()) for text in (old, new))
    if old == new or (new.endswith(CUT_MARK) and old.startswith(new.removesuffix(CUT_MARK))):
        return True
    if old.lower() in ("true", "false"):
        return old.lower() == new.lower()
    if _NUMBER.fullmatch(old.removesuffix("%")) and _NUMBER.fullmatch(new.removesuffix("%")):
        before, after = (float(t.replace(",", ".").rstrip("%")) / (100 if "%" in t else 1) for t in (old, new))
        return math.isclose(before, after, rel_tol=1e-4 if "E" in new else 1e-9 if before % 1 else 1e-15)
    in_digits = _MONTH.sub(lambda month: str(_MONTHS.index(month[0]) + 1), new)
    # A date takes the local order, and a range such as 10-15 is taken for a date.
    as_date = not _ISO_DATE.fullmatch(new) if _ISO_DATE.fullmatch(old) else in_digits != new
    if as_date and all(re.fullmatch(r"[\d ./-]{3,12}", text) for text in (old, in_digits)):
        had, has = (sorted(int(part) % 100 for part in re.findall(r"\d+", text)) for text in (old, in_digits))
        return had == has and all(year in old for year in re.findall(r"\d{4}", new))
    return False
