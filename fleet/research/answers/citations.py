"""Checks that each quote is in text that was really retrieved from the source it names."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fleet.research.answers.answer_form import schema_keys, typed
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Citation, Status, Value
from fleet.research.documents.text import clean

MIN_QUOTE_CHARS = 8
MAX_QUOTE_CHARS = 4000
CONTEXT_CHARS = 300
SENT_BACK = "These values are not supported:"
_MOST_LISTED = 12
_MOST_TRIED = 10  # places in one text, since a page of repeated figures can match almost anywhere
# One character for one, so that positions can be counted in folded text.
_LOOKALIKES = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2012\u2013\u2014\u2212\u0130\u03a3\u03c2", "''\"\"------i\u03c3\u03c3"
)
_COUNTED_PLACE = re.compile(r"(line|paragraph)s (\d+)-\d+")
# A model that copies a text mends its spacing, and tends to leave out Markdown's emphasis and code marks.
_KEPT = re.compile(r"[^\s*`]+")
_DIGITS = re.compile(r"\d+")
_SPACED_LETTER = "[0-9A-Za-z\u00c0-\u052f]"
# "12 staff" is not in "112 staff", nor "5 million" in "2.5 million", nor "legal" in "illegal".
_INSIDE_A_WORD = re.compile(rf"(?<={_SPACED_LETTER}){_SPACED_LETTER}|(?<=\d[.,])\d|(?<=\d)[.,]\d")


@dataclass(frozen=True, slots=True)
class Retrieved:
    """Text that a tool or the provider returned to some agent of the row."""

    source: str
    place: str
    text: str


def check_answer(fields: Sequence[Field], answer: Mapping[str, Any], retrieved: Iterable[Retrieved]) -> list[Value]:
    """Each field's value with its verdict. ``answer`` is a filled form."""
    by_source: dict[str, list[Retrieved]] = {}
    for item in dict.fromkeys(retrieved):
        by_source.setdefault(_source_key(item.source), []).append(item)
    return [_check_value(field, answer[key], by_source) for field, key in zip(fields, schema_keys(fields), strict=True)]


def feedback(fields: Sequence[Field], answer: Mapping[str, Any], retrieved: Sequence[Retrieved]) -> str:
    """What to tell the model about the values that it gave without support, or nothing."""
    lines = []
    for key, value in zip(schema_keys(fields), check_answer(fields, answer, retrieved), strict=True):
        rejected = [f'"{c.quote[:80]}" in {c.source}: {c.problem}' for c in value.citations if c.problem]
        lines += [f"- {key}: {problem}" for problem in (value.problem, *rejected) if problem]
    if not lines:
        return ""
    advice = (
        "You have one more try. Look again if you need to, then give every field again: "
        "with quotes copied word for word, or null if no source says it."
    )
    return "\n".join([SENT_BACK, *lines, advice, quotable(retrieved)])


def quotable(retrieved: Sequence[Retrieved]) -> str:
    """What can be quoted. A model is not shown the API's ``cited_text``, so that is spelled out."""
    sources = (
        f"- {item.source}" if item.place else f'- {item.source}, only these words unless you fetch it: "{item.text}"'
        for item in reversed(retrieved)
    )
    if not (lines := list(dict.fromkeys(sources))[:_MOST_LISTED]):
        return "Nothing that can be quoted has been retrieved yet."
    return "\n".join(["Sources that can be quoted include:", *lines])


def is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _check_value(field: Field, claim: Mapping[str, Any], by_source: Mapping[str, list[Retrieved]]) -> Value:
    if is_blank(value := claim["value"]):
        return Value(name=field.name, status=Status.NOT_FOUND)
    cited = dict.fromkeys((item["source"], item["quote"]) for item in claim["citations"])
    citations = [_check_quote(source, quote, by_source.get(_source_key(source), [])) for source, quote in cited]
    try:
        value, problem = typed(field, value), "" if citations else "it has no citation"
    except ValueError as error:
        problem = str(error)
    status = Status.UNSUPPORTED if problem or any(citation.problem for citation in citations) else Status.ANSWERED
    return Value(name=field.name, status=status, value=value, citations=citations, problem=problem)


def _source_key(source: str) -> str:
    source = clean(source).strip()
    if source.startswith(("http://", "https://")):
        return source.partition("#")[0].rstrip("/")
    return source.removeprefix("./")


def _check_quote(source: str, quote: str, candidates: Sequence[Retrieved]) -> Citation:
    # The API ends a long cited_text with dots, and so do models.
    wanted = " ".join(clean(quote).split()).removesuffix("...").removeprefix("...").strip("… ")
    if not candidates:
        problem = "no text was retrieved from that source"
    elif len(wanted) < MIN_QUOTE_CHARS:
        problem = "the quote is too short to show anything"
    elif len(wanted) > MAX_QUOTE_CHARS:
        problem = f"the quote is longer than {MAX_QUOTE_CHARS:,} characters"
    else:
        for item, start, end in _occurrences(wanted, candidates):
            if not (_INSIDE_A_WORD.match(item.text, start) or _INSIDE_A_WORD.match(item.text, end)):
                return Citation(
                    source=item.source,
                    place=_place(item, start),
                    quote=item.text[start:end],
                    before=item.text[max(start - CONTEXT_CHARS, 0) : start],
                    after=item.text[end : end + CONTEXT_CHARS],
                )
        problem = "the quote is not in the text retrieved from that source"
    return Citation(source=source, quote=quote[:MAX_QUOTE_CHARS], problem=problem)


def _occurrences(quote: str, candidates: Sequence[Retrieved]) -> Iterator[tuple[Retrieved, int, int]]:
    for item in candidates:
        if (start := item.text.find(quote)) >= 0:
            yield item, start, start + len(quote)
    whole = _folded(quote)
    # A model may put a quote in quotation marks, or close half a sentence with a full stop.
    for wanted in dict.fromkeys([whole, whole.strip("\"'.,;:")]):
        for item in candidates if len(wanted) >= MIN_QUOTE_CHARS - 1 else ():
            text, at = _folded(item.text), -1
            for _ in range(_MOST_TRIED):
                if (at := text.find(wanted, at + 1)) < 0:
                    break
                start, end = _unfolded(item.text, at), _unfolded(item.text, at + len(wanted) - 1) + 1
                if _DIGITS.findall(item.text, start, end) == _DIGITS.findall(quote):  # "11 2" is not "112"
                    yield item, start, end


def _folded(text: str) -> str:
    return "".join(_KEPT.findall(text)).translate(_LOOKALIKES).lower()


def _unfolded(text: str, position: int) -> int:
    """Where in ``text`` the character is that has this position once it is folded."""
    for piece in _KEPT.finditer(text):
        if position < len(piece[0]):
            break
        position -= len(piece[0])
    return piece.start() + position


def _place(item: Retrieved, offset: int) -> str:
    if span := _COUNTED_PLACE.fullmatch(item.place):
        line = int(span[2]) + item.text.count("\n", 0, offset)
        return f"{span[1]} {line}"
    return item.place
