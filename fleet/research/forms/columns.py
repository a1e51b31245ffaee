"""Which columns of a sheet hold its questions, and which are there for the answers."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fleet.research.documents.text import fold
from fleet.research.tables.table import HEADER_SEARCH_ROWS

_QUESTION_WORDS = (
    r"\b(questions?|fragen?|preguntas?|domanda|vraag|pergunta)\b",
    r"\b(requirements?|controls?|query|anforderung(en)?|exigences?|requisit[oi]s?)\b",
    r"^(description|criteri(a|on))$",
)
_NUMBERING = re.compile(r"#|\b(id|no|nr|num|number|ref|reference)\b")
_LABEL = re.compile(r"#|\b(id|no|nr|number|ref|type|category|domain|title|owner)\b")
_ANSWER = re.compile(r"answer|response|reply|yes ?/ ?no|\by/n\b|complian|antwort|r[ée]ponse|respuesta|risposta")
_REMARK = re.compile(
    r"comment|kommentar|remark|bemerkung|erläuter|\bnotes?\b|expla|detail|evidence|justif|additional info"
    r"|implementation descr"
)
_THEIRS = re.compile(
    r"\b(review|assessor|auditor|evaluator|internal|office use|score|scoring|rating|weight|risk|priority|guidance"
    r"|example|expected|instruction)"
)
_TICKS = ("yes", "no", "n/a", "na", "not applicable", "partial", "partially")
_LONGEST_NAME = 60

Grid = Mapping[int, Sequence[str]]
"""The text of each row, by its line."""


@dataclass(frozen=True)
class AnswerColumn:
    name: str
    ticks: dict[str, int]
    """The columns of a choice that is made with an X under Yes or No; empty for an ordinary column."""
    index: int


@dataclass(frozen=True)
class Header:
    line: int
    asked: list[int]
    """The columns that the question is made of."""
    answers: list[AnswerColumn]
    """The main answer comes first."""
    about: dict[int, str]
    """The names of the other columns before the answers, such as a topic, which say what a question is about."""
    lines: list[int]
    """Those below it that have a question or a heading."""


def text_at(grid: Grid, line: int, column: int) -> str:
    row = grid.get(line, ())
    return row[column].strip() if column < len(row) else ""


def find_headers(
    grid: Grid, needed: Sequence[str] | None, chosen: Sequence[str], has_list: Callable[[int], bool]
) -> list[Header]:
    """One for each block of questions. ``needed`` and ``chosen`` name their columns and the answers', if known."""
    blocks: list[dict[int, Sequence[str]]] = [{}]
    for line, cells in grid.items():
        names = [fold(cell) for cell in cells if len(cell) <= _LONGEST_NAME and "?" not in cell]
        asks = _question_columns(names, needed) if needed else any(re.fullmatch(_QUESTION_WORDS[0], n) for n in names)
        # A header may have two rows.
        if asks and any(map(_ANSWER.search, names)) and cells[:1] != grid.get(line - 1, ())[:1]:
            blocks.append({})
        blocks[-1][line] = cells
    return [header for block in blocks if (header := _find_header(block, needed, chosen, has_list))]


def _find_header(
    grid: Grid, needed: Sequence[str] | None, chosen: Sequence[str], has_list: Callable[[int], bool]
) -> Header | None:
    for line in sorted(grid)[:HEADER_SEARCH_ROWS]:
        if not (asked := _question_columns([fold(name) for name in grid[line]], needed)):
            continue
        names = {column: " ".join(name.split()) for column, name in enumerate(grid[line]) if name.strip()}
        below = {column: name.strip() for column, name in enumerate(grid.get(line + 1, ())) if name.strip()}
        last = line
        if below.get(asked[0]) in (None, names[asked[0]]) and sum(column > max(asked) for column in below) > 1:
            names, last = names | {column: name for column, name in below.items() if column > max(asked)}, line + 1
        columns = _columns({column: name for column, name in sorted(names.items()) if column not in asked})
        body = [row for row in grid if row > last and all(text_at(grid, row, column) for column in asked)]
        if chosen:
            answers = [column for column in columns if fold(column.name) in map(fold, chosen)]
        else:
            answers = _answer_columns([c for c in columns if c.index > max(asked)], grid, body, has_list)
        answers.sort(key=lambda column: not _is_main(column, has_list))
        # A glossary has descriptions too, and perhaps room for notes.
        is_vague = not needed and re.search(_QUESTION_WORDS[-1], fold(names[asked[0]]))
        if answers and (not is_vague or _is_main(answers[0], has_list)):
            before = (column for column in columns if column.index < min(each.index for each in answers))
            about = {c.index: c.name for c in before if not any(p.search(fold(c.name)) for p in (_NUMBERING, _THEIRS))}
            return Header(last, asked, answers, {} if needed else about, body)
    return None


def _question_columns(names: list[str], needed: Sequence[str] | None) -> list[int]:
    if needed:
        return [names.index(fold(name)) for name in needed] if set(map(fold, needed)) <= set(names) else []
    for words in _QUESTION_WORDS:
        fitting = [n for n in names if re.search(words, n) and len(n) <= _LONGEST_NAME and not _LABEL.search(n)]
        if fitting:
            return [names.index(min(fitting, key=len))]
    return []


def _columns(names: Mapping[int, str]) -> list[AnswerColumn]:
    ticks = {name: column for column, name in names.items() if fold(name) in _TICKS}
    ticks = ticks if {"yes", "no"} <= set(map(fold, ticks)) else {}
    columns = [AnswerColumn(" / ".join(ticks), ticks, min(ticks.values()))] if ticks else []
    for column, name in names.items():
        if column not in ticks.values():
            repeated = any(fold(name) == fold(earlier.name) for earlier in columns)
            columns.append(AnswerColumn(f"{name} {column + 1}" if repeated else name, {}, column))
    return sorted(columns, key=lambda column: column.index)


def _is_main(column: AnswerColumn, has_list: Callable[[int], bool]) -> bool:
    name = fold(column.name)
    return bool(column.ticks or has_list(column.index) or (_ANSWER.search(name) and not _REMARK.search(name)))


def _answer_columns(
    columns: Sequence[AnswerColumn], grid: Grid, body: Sequence[int], has_list: Callable[[int], bool]
) -> list[AnswerColumn]:
    """Those named as answers or remarks, and drop-downs that are yet to be filled. Failing that, any empty ones."""

    def filled(column: AnswerColumn) -> int:
        return sum(bool(text_at(grid, line, column.index)) for line in body)

    ours = [column for column in columns if not _THEIRS.search(fold(column.name))]
    return [
        column
        for column in ours
        if column.ticks
        or _ANSWER.search(fold(column.name))
        or ((has_list(column.index) or _REMARK.search(fold(column.name))) and filled(column) < len(body))
    ] or [column for column in ours if body and not filled(column)]
