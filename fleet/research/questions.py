"""What each row asks, whether the input is a table, a folder of documents or a form."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from fleet.core.errors import FleetError
from fleet.core.records import digest
from fleet.research.answers.fields import Field
from fleet.research.documents.text import clean, fold, suggestion
from fleet.research.search.corpus import File
from fleet.research.spec import DOCUMENT_COLUMN, WORKBOOK_SUFFIXES, Spec
from fleet.research.tables.row import Formula, Row, cell_text
from fleet.research.tables.table import Table, open_table
from fleet.research.tables.template import FollowUps, Template

FORM_COLUMNS = ["sheet", "row", "question"]
_LARGEST_FORM_BYTES = 500_000  # a larger workbook is not read twice only to suggest --fill


@dataclass(slots=True)
class Question:
    row: Row
    name: str
    """Tells the row from the others, wherever it stands."""
    text: str = ""
    documents: list[str] | None = None
    fields: list[int] | None = None
    """Which of the job's fields the row has, if not all."""
    skip: str | None = None
    """Why it cannot be asked."""

    @property
    def key(self) -> str | None:
        """Rows with the same key ask the same thing."""
        return None if self.skip else digest(self.text, *self.documents or (), size=16)


@dataclass
class Questions:
    columns: list[str]
    rows: Iterator[Question]
    fields: list[Field]
    from_spreadsheet: bool = False
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the input was read."""


class RowNames:
    """Names a table's rows by their cells, and numbers those that are alike."""

    def __init__(self) -> None:
        self._seen = Counter[str]()

    def next(self, cells: Iterable[str]) -> str:
        name = digest([" ".join(cell.split()) for cell in cells])
        self._seen[name] += 1
        return f"{name}.{self._seen[name]}"


def read_questions(spec: Spec, files: Mapping[str, File]) -> Questions:
    """``files`` are the corpus's."""
    if spec.fill:
        return _of_form(spec)
    if spec.input.is_dir():
        table = Table([DOCUMENT_COLUMN], [0], (Row(line, [name]) for line, name in enumerate(files, 1)))
        template = Template(f"{spec.ask or 'Answer for this document.'}\nDocument: {{{DOCUMENT_COLUMN}}}")
        if len(template.names) > 1:
            raise FleetError(f"A folder has no columns, so --ask may name only {{{DOCUMENT_COLUMN}}}.")
        return Questions(table.columns, _of_table(table, template, 0, _Files(files, spec)), spec.fields)
    template, table = _open(spec)
    # The document's column is the last that was asked for.
    column = table.needed[-1] if spec.document else None
    notes = [f"{table.skipped:,} of its rows stand above the header and are left out."] * bool(table.skipped)
    notes += ["It looks like a form. --fill writes the answers into a copy of it."] * looks_like_a_form(spec)
    rows = _of_table(table, template, column, _Files(files if spec.document else {}, spec))
    return Questions(table.columns, rows, spec.fields, table.from_spreadsheet, notes)


def _open(spec: Spec) -> tuple[Template, Table]:
    def opened(template: Template) -> tuple[Template, Table]:
        needed = [*template.names, *filter(None, [spec.document])]
        return template, open_table(spec.input, needed, sheet=spec.sheet, encoding=spec.encoding)

    about_the_document = f"\nDocument: {{{spec.document}}}"
    if spec.document and spec.ask:
        return opened(Template(spec.ask + about_the_document))
    try:
        return opened(Template(spec.ask))
    except FleetError as error:
        if spec.document and spec.asks_for_fields:
            return opened(Template("Answer for this document." + about_the_document))
        if looks_like_a_form(spec):
            raise FleetError(f"{error} It looks like a form: --fill answers all of it, in a copy.") from None
        raise


def _of_table(table: Table, template: Template, document_column: int | None, files: "_Files") -> Iterator[Question]:
    names, follow_ups = RowNames(), FollowUps()
    for row in table.rows:
        question = Question(row, names.next(map(cell_text, row.cells)))
        needed = [row.cells[column] for column in table.needed]
        values = [clean(cell_text(cell)).strip() for cell in needed]
        columns = [table.columns[column].strip() for column in table.needed]
        question.skip = next(filter(None, map(_obstacle, columns, needed, values)), None)
        if not question.skip:
            question.text = template.fill(values)
            if template.is_one_column:
                question.text = follow_ups.in_context(question.text)
            if document_column is not None:
                question.documents, question.skip = files.named_by(cell_text(row.cells[document_column]))
        yield question


def _obstacle(name: str, cell: Any, text: str) -> str | None:
    """Why a cell cannot be asked about."""
    if isinstance(cell, Formula):
        return f"its {name!r} cell is a formula with no result; open the workbook and save it again"
    return None if text else f"its {name!r} cell is empty"


class _Files:
    """Finds the files that a cell names: by path, by a name that only one file has, or by their folder."""

    def __init__(self, files: Mapping[str, File], spec: Spec) -> None:
        self._files, self._root = files, fold(spec.corpus.name) if spec.corpus else ""
        self._by_name, self._by_folder = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for name in files:
            path = PurePosixPath(name)
            for alias in (name, name.removesuffix(path.suffix), path.name, path.stem):
                self._by_name[fold(alias)].add(name)
            for folder in path.parents[:-1]:
                self._by_folder[fold(str(folder))].add(name)

    def named_by(self, cell: str) -> tuple[list[str] | None, str | None]:
        """The files, or else why there are none."""
        found: set[str] = set()
        pieces = [cell] if self._lookup(cell)[0] else re.split(r"[;|\n]" if re.search(r"[;|\n]", cell) else ",", cell)
        for piece in filter(str.strip, pieces):
            names, is_folder = self._lookup(piece)
            if not names:
                # Looking for a near miss takes as long as the corpus is large, for each such row.
                near = suggestion(piece, self._files) if len(self._files) <= 1000 else ""
                return None, f"the corpus has no file named {piece.strip()!r}{'.' * bool(near)}{near}"
            if len(names) > 1 and not is_folder:
                return None, f"{piece.strip()!r} may be {' or '.join(sorted(names)[:3])}; give its whole path"
            found |= names
        if not any(self._files[name].digest for name in found):
            problems = [f"{name} could not be read: {self._files[name].problem}" for name in sorted(found)]
            return None, problems[0] if problems else "it names no file"
        return sorted(found), None

    def _lookup(self, text: str) -> tuple[set[str], bool]:
        if text in self._files or (text := text.strip().replace("\\", "/").removeprefix("./")) in self._files:
            return {text}, False
        whole = fold(text).strip("/")
        for name in (whole, f"/{whole}".partition(f"/{self._root}/")[2]):
            if name in self._by_name or name in self._by_folder:
                return self._by_folder.get(name) or self._by_name[name], name in self._by_folder
        return set(), False


def looks_like_a_form(spec: Spec) -> bool:
    if spec.input.suffix.lower() not in WORKBOOK_SUFFIXES or spec.agent or spec.document:
        return False
    from fleet.research.forms.form import read_form

    try:
        return spec.input.stat().st_size <= _LARGEST_FORM_BYTES and read_form(spec.input, spec.ask).looks_like_one
    except (FleetError, OSError):
        return False


def _of_form(spec: Spec) -> Questions:
    from fleet.research.forms.form import read_form

    form = read_form(spec.input, spec.ask, spec.sheet, spec.fields)
    if not form.headers:
        raise FleetError(
            f"{spec.input} has no sheet{f' {spec.sheet!r}' if spec.sheet else ''} with a column of questions and one "
            "for answers. Name the first with --ask '{COLUMN}', and the others with --field COLUMN."
        )
    filled = {name: {c.name: None for each in blocks for c in each.answers} for name, blocks in form.headers.items()}
    columns = {fold(column) for own in filled.values() for column in own}
    for missing in (each.name for each in spec.fields if fold(each.name) not in columns):
        raise FleetError(f"{spec.input} has no column named {missing!r}. With --fill, --field names its own columns.")
    fields: dict[Field, int] = {}
    questions = []
    for row in form.rows:
        if not (row.hidden or row.answered) and (empty := [slot.field for slot in row.slots if not slot.text]):
            own = [fields.setdefault(each, len(fields)) for each in empty]
            questions.append(
                Question(Row(row.line, [row.sheet, row.line, row.label]), row.name, row.question, None, own)
            )
    notes = [f"{name}: filling {', '.join(own)}." for name, own in filled.items()]
    notes += [f"No questions found on: {', '.join(form.other_sheets)}."] * bool(form.other_sheets)
    left = {
        "headings": form.headings,
        "hidden rows": sum(row.hidden for row in form.rows),
        "answered rows": sum(row.answered and not row.hidden for row in form.rows),
    }
    if any(left.values()):
        notes.append(f"Left as they are: {', '.join(f'{what} {count:,}' for what, count in left.items() if count)}.")
    return Questions(FORM_COLUMNS, iter(questions), list(fields), True, notes + form.warnings[:20])
