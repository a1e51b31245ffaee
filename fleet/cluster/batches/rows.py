"""Prompts from the rows of a table and a template such as "Who founded {company}?"."""

from __future__ import annotations

import dataclasses
import re
import string
from collections.abc import AsyncIterable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fleet.core.results import LARGEST_TEXT, Unstorable, as_text

_BRACES = "Write {{ and }} for braces that are meant as text."


class BadRow(NamedTuple):
    """It becomes an item that fails by itself, at no cost."""

    shown: str
    problem: str


class Template:
    """`{name}` is a column, whatever letters its name has. It may have a format, as in `{price:.2f}`."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"prompt is a template such as 'Who founded {{company}}?', not {text!r}.")
        try:
            self._pieces = list(string.Formatter().parse(text))
        except ValueError as error:
            raise ValueError(f"The prompt is no template: {error}. {_BRACES}") from None
        self.columns = list(dict.fromkeys(name for _, name, _, _ in self._pieces if name is not None))
        if not self.columns or "" in self.columns:
            raise ValueError("The prompt must name the columns that it uses, as in 'Who founded {company}?'.")
        if any(re.search(r"\d{4}", form or "") for _, _, form, _ in self._pieces):
            raise ValueError(f"A format in the prompt is wider than 999 characters. {_BRACES}")

    def require_columns(self, present: Collection[object]) -> None:
        if missing := [name for name in self.columns if name not in present]:
            raise ValueError(
                f"The prompt uses {{{missing[0]:.100}}}, but the columns are {', '.join(map(repr, present)):.500}. "
                + _BRACES
            )

    def fill(self, row: object) -> str | BadRow:
        try:
            if (cells := _cells_of(row)) is None:
                raise ValueError(f"With prompt=, each row is a dict, not {type(row).__name__}.")
            self.require_columns(cells)
            if all(_is_empty(cells[name]) for name in self.columns):
                raise ValueError(f"The row has nothing in {', '.join(self.columns)}.")
            parts, size = [], 0
            for text, name, form, conversion in self._pieces:
                parts += [text, "" if name is None else _shown(cells[name], form, conversion)]
                if (size := size + len(parts[-1])) > LARGEST_TEXT:
                    raise ValueError(f"The prompt would have more than {LARGEST_TEXT:,} characters.")
            return "".join(parts)
        except (ValueError, TypeError, Unstorable) as error:
            return BadRow(repr(row), str(error))


def _cells_of(row: Any) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(row):  # first, since a field may be named `keys`
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    if hasattr(row, "model_dump"):
        return dict(iter(row))
    if hasattr(row, "keys"):  # a database's rows too
        return {str(name): value for name, value in dict(row).items()}
    return None


def _is_empty(value: object) -> bool:
    """Each library of tables has its own word for a missing value."""
    if isinstance(value, str):
        return not value.strip()
    return (
        value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value)
    )


def _shown(value: Any, form: str | None, conversion: str | None) -> str:
    if _is_empty(value):
        return ""
    if form or conversion:
        return format(string.Formatter().convert_field(value, conversion), form or "")
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # one gap makes pandas turn a column of years into 1999.0
    return as_text(value) if isinstance(value, dict | list | tuple) else str(value)


def _is_table(rows: object) -> bool:
    return hasattr(rows, "collect_schema") or hasattr(rows, "columns")


def rows_of(rows: Any, template: Template) -> Iterable[Any] | AsyncIterable[Any]:
    """A column that the template names and no row has is a mistake, and then nothing is submitted."""
    if hasattr(rows, "to_pylist") and hasattr(rows, "column_names"):  # Arrow
        template.require_columns(rows.column_names)
        table = rows.select(template.columns)
        return (row for first in range(0, len(table), 1000) for row in table.slice(first, 1000).to_pylist())
    if _is_table(rows):
        import narwhals

        frame = narwhals.from_native(rows)
        names = {str(name): name for name in frame.collect_schema().names()}
        template.require_columns(names)
        frame = frame.select(*(narwhals.nth(list(names).index(name)) for name in template.columns))
        values = (frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame).iter_rows()
        return (dict(zip(template.columns, row, strict=True)) for row in values)
    if isinstance(rows, Sequence) and rows and not isinstance(rows, str | bytes):
        if not (present := {name: None for row in rows for name in _cells_of(row) or ()}):
            raise TypeError(f"With prompt=, each row is a dict, not {type(rows[0]).__name__}.")
        template.require_columns(present)
    found: Iterable[Any] = rows
    return found
