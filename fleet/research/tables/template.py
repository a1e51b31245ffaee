"""The question that a row asks: ``Who founded {company}?`` filled from its cells."""

import re
from collections.abc import Sequence

from fleet.core.errors import FleetError
from fleet.research.documents.text import fold

QUESTION_COLUMN = "question"

# Not str.format: column names may hold dots, colons and brackets, which it would interpret.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_FOLLOW_UP = re.compile(
    r"\W*(?:[a-z\d.]{1,6}[.)] +)?(?:"
    r"if \W?(?:yes|no|so|not|none|applicable|n/a|partial(?:ly)?|other)\W?\s*"
    r"(?:[,:;(-]|please|wh|how|desc|expl|prov|spec|list)"
    r"|if \W?(?:yes|so)\b|if (?:the|your) (?:answer|response)\b|if you (?:answered|selected)\b"
    r"|(?:falls|wenn) (?:ja|nein)\b|si (?:oui|non)\b|en caso (?:afirmativo|negativo)"
    r"|.{0,60}\b(?:the above|(?:above|previous|preceding) question)\b"
    r"|(?:(?:please )?(?:explain|describe|specify|elaborate|(?:provide|give) (?:more |further )?details)(?: how| why)?"
    r"|why not|which ones?|how often|since when)\W*$)",
    re.I,
)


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

    @property
    def is_one_column(self) -> bool:
        """Whether the questions are the user's own words, as they stand in one column."""
        return bool(_PLACEHOLDER.fullmatch(self.text))

    def fill(self, values: Sequence[str]) -> str:
        """The question for one row, given its cells in the order of ``names``."""
        return _PLACEHOLDER.sub(
            lambda match: values[self._slots[fold(match[1])]] if match[1] else match[0][0], self.text
        )


class FollowUps:
    """Is given a table's questions in order. "If yes, which methods?" means nothing without the one before it."""

    def __init__(self) -> None:
        self._main = ""

    def in_context(self, question: str, parents: Sequence[str] = (), is_vague: bool = False) -> str:
        """``parents`` are the questions that it is a part of by its number."""
        earlier = list(parents)
        if not (self._main and (is_vague or _FOLLOW_UP.match(question))):
            self._main = question
        elif self._main not in parents:
            earlier.append(self._main)
        return (
            "\n".join([*earlier, f"Answer only this follow-up to that question: {question}"]) if earlier else question
        )
