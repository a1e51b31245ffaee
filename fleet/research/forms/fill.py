"""Writes a copy of a form with answers in its own cells."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fleet.research.forms.form import FormRow, Slot
from fleet.research.tables.xlsx import Package, Worksheet

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?")


def fill(source: Path, target: Path, answers: Iterable[tuple[FormRow, Slot, str]]) -> None:
    """``answers`` has the new text for slots that were read from ``source``."""
    with Package(source) as package:
        opened = cache(lambda name: Worksheet(package, name))
        for row, slot, text in answers:
            sheet = opened(row.sheet)
            if slot.column.ticks:
                for choice, column in slot.column.ticks.items():
                    sheet.set(row.line, column, "X" if choice in text.split("; ") else "")
            elif slot.field.type in ("number", "choice") and _PLAIN_NUMBER.fullmatch(text):
                sheet.set(row.line, slot.column.index, float(text) if "." in text else int(text))
            else:
                sheet.set(row.line, slot.column.index, text)
        package.save(target)
