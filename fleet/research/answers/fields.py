"""Typed outputs, as ``--field`` and a job file declare them."""

import re
from collections.abc import Sequence
from typing import Self

import pydantic

from fleet.core.errors import FleetError
from fleet.core.records import digest
from fleet.research.documents.text import fold, suggestion

MAX_FIELDS = 50
TYPES = ("text", "number", "yes/no", "date", "choice", "list")
RESULT_COLUMNS = ("status", "sources", "cost_usd", "run_id")
_ALIASES = {
    **dict.fromkeys(("", "str", "string"), "text"),
    **dict.fromkeys(("int", "integer", "float", "decimal", "numeric"), "number"),
    **dict.fromkeys(("bool", "boolean", "yesno", "yes-no", "yes_no", "yes or no", "y/n", "true/false"), "yes/no"),
    **dict.fromkeys(("choices", "enum"), "choice"),
    **dict.fromkeys(("array", "list[str]", "list[text]", "list(text)"), "list"),
}
_DECLARATION = re.compile(r"(?P<name>[^:]*)(?::(?P<type>[^:(\[]*(?:\(.*?\)|\[.*?\])?)\s*(?::(?P<about>.*))?)?", re.S)
_CHOICE = re.compile(r"(?:choices?|enum)\s*[(\[=](?P<options>.*?)[)\]]?", re.I)
# In `size:choice:small|large:How big`, the options are where the description would start. Commas count only
# between single words, since a description has them too.
_LEADING_OPTIONS = re.compile(r"\s*(?P<options>[^:(|]+(?:\|[^:|]+)+|[^\s:,]+(?:, ?[^\s:,]+)+)(?::(?P<about>.*))?", re.S)


class Field(pydantic.BaseModel, frozen=True):
    name: str
    type: str = "text"
    description: str = ""
    choices: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        """A cell is reused only while this stays the same."""
        return digest(self.name, self.type, self.description, self.choices, size=6)

    @classmethod
    def parse(cls, declaration: str) -> Self:
        """Read ``NAME:TYPE:DESCRIPTION``, of which only the name is required."""
        match = _DECLARATION.fullmatch(declaration)
        if match is None:
            raise FleetError(
                f"--field {declaration!r} is not NAME:TYPE:DESCRIPTION, as in 'founded:date:When it began'."
            )
        return cls.declare(match["name"], match["type"] or "", match["about"] or "")

    @classmethod
    def declare(cls, name: str, kind: str, description: str, choices: Sequence[str] = ()) -> Self:
        name, kind = name.strip(), kind.strip()
        if not name:
            raise FleetError("A field has no name. Write NAME:TYPE:DESCRIPTION, as in 'founded:date:When it began'.")
        if inline := _CHOICE.fullmatch(kind):
            kind, choices = "choice", _options(inline["options"])
        kind = _ALIASES.get(kind.lower(), kind.lower())
        if kind == "choice" and not choices and (leading := _LEADING_OPTIONS.fullmatch(description)):
            choices, description = _options(leading["options"]), leading["about"] or ""
        if kind not in TYPES:
            raise FleetError(
                f"Field {name!r} has the unknown type {kind!r}. The types are: {', '.join(TYPES)}."
                + suggestion(kind, TYPES)
            )
        options = tuple(dict.fromkeys(choice.strip() for choice in choices if choice.strip()))
        if kind == "choice" and len(options) < 2:
            raise FleetError(f"Field {name!r} needs two or more options, as in '{name}:choice(small|large):...'.")
        if kind != "choice" and options:
            raise FleetError(f"Field {name!r} lists choices, but its type is {kind!r}. Make the type 'choice'.")
        return cls(name=name, type=kind, description=description.strip(), choices=options)


def _options(text: str) -> list[str]:
    return text.split("|" if "|" in text else ",")


ANSWER = Field(name="answer", description="The direct answer first, in three plain sentences at most")


def check_names(fields: Sequence[Field]) -> None:
    if len(fields) > MAX_FIELDS:
        raise FleetError(f"{len(fields)} fields are declared, and the most is {MAX_FIELDS}. Split the job.")
    taken = {fold(name) for name in RESULT_COLUMNS}
    for field in fields:
        if fold(field.name) in taken:
            raise FleetError(
                f"The field name {field.name!r} is taken. Fields must differ from each other and from "
                f"{', '.join(RESULT_COLUMNS)}; rename it."
            )
        taken.add(fold(field.name))
