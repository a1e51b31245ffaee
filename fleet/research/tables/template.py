"""The question that a row asks: ``Who founded {company}?`` filled from its cells."""

import re
from collections.abc import Sequence

from fleet.core.errors import FleetError
from fleet.research.documents.text import fold

QUESTION_COLUMN = "question"

# Not str.format: column names may hold dots, colons and brackets, which it would interpret.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")


class Template:
    def __init__(self, text: str | None = None) -> None:
        self.text = "{" + QUESTION_COLUMN + "}" if text is None else text
        names: dict[str, str] = {}
        for match in _PLACEHOLDER.finditer(self.text):
            if match[0] in ("{{", "}}"):
                continue
            if not (match[1] or "").strip():
                raise FleetError(
                    f"--ask has a stray {match[0]!r} at character {match.start() + 1}. "
                    "Write {column} for a cell, or double a brace to keep it."
                )
            names.setdefault(fold(match[1]), match[1].strip())
        if not names:
            raise FleetError(
                f"--ask {self.text!r} names no column, so every row would ask the same thing. "
                "Put a column's name in braces, as in 'Who founded {company}?'."
            )
        self.names = list(names.values())
        self._slots = {name: slot for slot, name in enumerate(names)}

    def fill(self, values: Sequence[str]) -> str:
        """The question for one row, given its cells in the order of ``names``."""
        return _PLACEHOLDER.sub(
            lambda match: values[self._slots[fold(match[1])]] if match[1] else match[0][0], self.text
        )
