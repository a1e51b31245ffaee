"""Reads a workbook as a form: each question, and the cells that are there for its answer."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

from openpyxl.utils.cell import range_boundaries

from fleet.core.records import digest
from fleet.research.answers.fields import ANSWER, Field
from fleet.research.documents.text import clean, fold
from fleet.research.forms.columns import AnswerColumn, Grid, Header, find_headers, text_at
from fleet.research.tables.row import Formula, Row, cell_text
from fleet.research.tables.template import FollowUps, Template
from fleet.research.tables.workbook import reading, sheets
from fleet.research.tables.xlsx import Package, Worksheet, covers

MAX_CHOICES = 300
_PLACEHOLDER = re.compile(
    r"(?i)\W*(please )?(select|choose)( (one|an option|from (the )?list))?\W*|yes ?/ ?no"
    r"|[<\[(](please )?(enter|insert|type|add|provide|your)\b.{0,60}[>\])]"
    r"|(please )?(enter|insert|type) .{1,40} here\W*"
)
_VAGUE = re.compile(r"(?i)(?=.*\b(it|they|them|these|those)\b)(\S+ ){0,5}\S+")  # such as "Who is it?"
_TITLE = re.compile(r"(?!(?i:if|please|describe|explain|list|provide)\b)(?:[^\s?]+ ){0,5}[^\s?]*[^\s?.:]")
_REMARK = "This column of the form: a sentence or two for its reader, with the facts behind the answer"


@dataclass(frozen=True)
class Slot:
    """Where one field of one question goes."""

    field: Field
    column: AnswerColumn
    text: str
    """What stands there now."""


@dataclass(frozen=True)
class FormRow:
    name: str
    """The same for this row in a filled copy, wherever it stands there."""
    sheet: str
    line: int
    label: str
    question: str
    slots: list[Slot]
    hidden: bool
    answered: bool
    section: str
    """The heading above it."""


@dataclass
class Form:
    rows: list[FormRow] = field(default_factory=list)
    headers: dict[str, list[Header]] = field(default_factory=dict)
    headings: int = 0
    other_sheets: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What cannot be filled or kept."""
    looks_like_one: bool = False
    """It has drop-downs, headings or several sheets of questions, which a plain table's output would lose."""


def read_form(path: Path, ask: str | None = None, only: str | None = None, chosen: Sequence[Field] = ()) -> Form:
    """``only`` names one sheet, and ``chosen`` the answer columns, if they are not to be recognised."""
    form, readers = Form(), sheets(path, hidden=True)
    with reading(path), Package(path) as package:
        for name in sheets(path):
            if only is None or fold(name) == fold(only):
                _SheetReader(package, readers, name).read(form, ask, chosen)
        if package.is_signed:
            form.warnings.append("The workbook's digital signature will not hold for the filled copy.")
    form.looks_like_one |= bool(form.headings) or len(form.headers) > 1
    form.rows = _told_apart(form.rows)
    return form


def _told_apart(rows: list[FormRow]) -> list[FormRow]:
    """The same words under another heading, or on another sheet, may be about something else."""
    places = defaultdict[str, set[tuple[str, str]]](set)
    for row in rows:
        places[row.question].add((row.sheet, row.section))
    return [
        replace(row, question=f"{row.question}\nPart of the form: {', '.join(filter(None, [row.sheet, row.section]))}")
        if len(places[row.question]) > 1
        else row
        for row in rows
    ]


def _is_under(number: str, parent: str) -> bool:
    """As 4.2.1 and 4.2a are under 4.2, and 4.21 is not."""
    parent = parent.rstrip(".")
    return bool(re.search(r"\d|^\w$", parent) and re.match(rf"{re.escape(parent)}(?:[.\- (]+\w|(?<=\d)[a-z])", number))


class _SheetReader:
    def __init__(self, package: Package, readers: dict[str, Callable[[], Iterator[Row]]], name: str) -> None:
        self._package, self._readers, self._name = package, readers, name
        self._sheet, self._merges = Worksheet(package, name), package.merges(name)
        self._lists = list(self._sheet.drop_downs())
        self._grid: Grid = {
            row.line: ["" if isinstance(cell, Formula) else clean(cell_text(cell)) for cell in row.cells]
            for row in readers[name]()
            if row.filled()
        }
        self._choices = cache(self._resolve)

    def read(self, form: Form, ask: str | None, chosen: Sequence[Field]) -> None:
        template, names, seen = Template(ask), [each.name for each in chosen], Counter[str]()
        headers = find_headers(self._grid, template.names if ask else None, names, self._has_list)
        if headers:
            form.headers[self._name] = headers
        else:
            form.other_sheets.append(self._name)
        for header in headers:
            form.looks_like_one |= any(self._has_list(column.index) for column in header.answers)
            headings = self._headings(header)
            form.headings += len(headings)
            for line, section, label, question in self._questions(header, headings, template):
                name = digest(self._name, [cell.strip() for cell in self._grid[line][: max(header.asked) + 1]])
                seen[name] += 1
                slots = [slot for column in header.answers if (slot := self._slot(line, column, header, chosen, form))]
                answered = any(slot.text for slot in slots if slot.column is header.answers[0])
                hidden, name = self._sheet.hides_row(line), f"{name}.{seen[name]}"
                form.rows.append(FormRow(name, self._name, line, label, question, slots, hidden, answered, section))

    def _questions(
        self, header: Header, headings: dict[int, str], template: Template
    ) -> Iterator[tuple[int, str, str, str]]:
        """Each one's line, its heading, its own words, and those with what is needed to understand them."""
        follow_ups, section = FollowUps(), ""
        parents: list[tuple[str, str]] = []  # the numbers and questions of those that this one may be a part of
        about = {column: name for column, name in header.about.items() if not self._sheet.hides_column(column)}
        for line in sorted({*header.lines, *headings}):
            if line in headings:
                section = headings[line]
                continue
            question = label = template.fill([text_at(self._grid, line, column) for column in header.asked])
            facts = [f"{name}: {text}" for column, name in about.items() if (text := text_at(self._grid, line, column))]
            if template.is_one_column:
                number = self._number(line, header)
                parents = [parent for parent in parents if _is_under(number, parent[0])]
                is_vague = not facts and bool(_VAGUE.fullmatch(label))
                question = follow_ups.in_context(label, [text for _, text in parents], is_vague)
                parents.append((number, label))
            yield line, section, label, "\n".join([question, *facts])

    def _has_list(self, column: int) -> bool:
        return any(area.min_col <= column + 1 <= area.max_col for area, _ in self._lists)

    def _number(self, line: int, header: Header) -> str:
        return text_at(self._grid, line, 0) if header.asked[0] else ""

    def _headings(self, header: Header) -> dict[int, str]:
        """By line."""
        grid, sheet, lines = self._grid, self._sheet, header.lines
        asked, main = header.asked[0], header.answers[0].index
        mostly_bold = sum(sheet.is_bold(line, asked) for line in lines) * 2 > len(lines)
        sure = [line for line in lines if "?" in text_at(grid, line, asked)]
        numbered = bool(sure) and all(self._number(line, header) for line in sure)
        usual_shadings = {"0", *(sheet.shading(line, asked) for line in sure or lines)}

        def is_heading(line: int, next_line: int) -> bool:
            text, shading = text_at(grid, line, asked), sheet.shading(line, asked)
            if any(covers(area, line, asked) and covers(area, line, main) for area in self._merges):
                return True
            if text == text_at(grid, header.line, asked) or (sheet.is_bold(line, asked) and not mostly_bold):
                return "?" not in text
            if not _TITLE.fullmatch(text):
                return False
            if shading not in usual_shadings and shading == sheet.shading(line, main):  # a band across the row
                return True
            bare = numbered and len(grid[line]) == asked + 1 and not any(grid[line][:asked])
            has_parts = _is_under(self._number(next_line, header), self._number(line, header))
            return has_parts or (bare and not any(covers(area, line, main) for area, _ in self._lists))

        found = {line: text_at(grid, line, asked) for line, below in pairwise([*lines, 0]) if is_heading(line, below)}
        # Others begin to the left of the questions.
        rest = {line: "".join(grid[line]) for line in grid if header.line < line < max(lines, default=0)}
        return found | {line: text for line, text in rest.items() if text in grid[line][:asked] and " " in text}

    def _slot(
        self, line: int, column: AnswerColumn, header: Header, chosen: Sequence[Field], form: Form
    ) -> Slot | None:
        index, place = column.index, f"{self._name}, row {line}: {column.name}"
        if self._sheet.has_formula(line, index) or self._sheet.hides_column(index):
            return None
        for area in self._merges:
            if covers(area, line, index) and (area.min_row, area.min_col) != (line, index + 1):
                above = text_at(self._grid, area.min_row, header.asked[0])
                if above != text_at(self._grid, line, header.asked[0]):
                    form.warnings.append(f"{place} is merged with another question's, so it is not filled.")
                return None
        formula = next((formula for area, formula in self._lists if covers(area, line, index)), None)
        choices = tuple(column.ticks) or (self._choices(formula) if formula else ())
        if formula and not choices:
            form.warnings.append(f"{place} has a drop-down list that cannot be worked out, so it is not filled.")
            return None
        declared = next((each for each in chosen if fold(each.name) == fold(column.name)), Field(name=""))
        main = "The answer to the question" if choices else ANSWER.description
        about = declared.description or (main if choices or column is header.answers[0] else _REMARK)
        kind = "choice" if choices else declared.type
        wanted = Field(name=column.name, type=kind, description=about, choices=choices or declared.choices)
        ticked = (name for name, at in column.ticks.items() if text_at(self._grid, line, at))
        text = "; ".join(ticked) if column.ticks else text_at(self._grid, line, index)
        return Slot(wanted, column, "" if _PLACEHOLDER.fullmatch(text) else text)

    def _resolve(self, formula: str) -> tuple[str, ...]:
        """The options of a list that is spelled out, is a range of cells, or is a name for one."""
        formula = self._package.defined_name(formula.removeprefix("=")) or formula.removeprefix("=")
        sheet, _, area = formula.rpartition("!")
        read = self._readers.get(sheet.strip("'").replace("''", "'") or self._name)
        if spelled := re.fullmatch(r'"((?:[^"]|"")*)"', formula):
            options = spelled[1].replace('""', '"').split(",")
        elif read and re.fullmatch(r"\$?[A-Z]{1,3}\$?\d*(:\$?[A-Z]{1,3}\$?\d*)?", area):
            left, top, right, bottom = range_boundaries(area)
            rows = islice(read(), (top or 1) - 1, bottom)
            options = [cell_text(cell) for row in rows for cell in row.cells[left - 1 : right]]
            options = [] if any(option.startswith("=") for option in options) else options
        else:
            options = []
        options = [option.strip() for option in options if option.strip() and not _PLACEHOLDER.fullmatch(option)]
        return tuple(dict.fromkeys(options)) if len(options) <= MAX_CHOICES else ()
