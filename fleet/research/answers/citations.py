"""The checks of a value that need no model: its type, its quotes and its figures."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fleet.research.answers import figures, superseded
from fleet.research.answers.answer_form import typed
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Citation, Status, Value
from fleet.research.answers.quotes import Excerpt, folded, lead_in, widened
from fleet.research.documents.document import Document, Mark
from fleet.research.documents.text import clean, fold

MIN_QUOTE_CHARS = 8
MAX_QUOTE_CHARS = 4000
CONTEXT_CHARS = 300
_MOST_LISTED = 12
_TOO_SHORT = "the quote is too short to show anything"
_PLACE = re.compile(r"(line|paragraph|page)s? (\d+)(?:-\d+)?")


@dataclass(frozen=True, slots=True)
class Retrieved:
    """Text that a tool or the provider returned to some agent of the row."""

    source: str
    place: str
    text: str
    document: Document | None = None
    """The source's whole text, where that came too."""


class Sources:
    """What a row may quote."""

    def __init__(
        self, retrieved: Iterable[Retrieved], documents: Callable[[str], Document | None] = lambda source: None
    ) -> None:
        """With ``documents``, a passage is seen in its file, so that a sentence can be followed past its edge."""
        self.retrieved = list({(item.source, item.text): item for item in retrieved}.values())
        self._documents = documents

    def excerpts(self, source: str) -> list[Excerpt]:
        """Passages that touch are joined."""
        joined: list[Excerpt] = []
        own = (self._excerpt(item) for item in self.retrieved if _source_key(item.source) == _source_key(source))
        for excerpt in sorted(own, key=lambda excerpt: excerpt.start):
            if joined and joined[-1].document is excerpt.document and excerpt.start <= joined[-1].end:
                joined[-1] = replace(joined[-1], end=max(joined[-1].end, excerpt.end))
            else:
                joined.append(excerpt)
        return joined

    def _excerpt(self, item: Retrieved) -> Excerpt:
        document = item.document or self._documents(item.source)
        if document is None or (start := document.text.find(item.text)) < 0:
            place = _PLACE.fullmatch(item.place)
            document, start = Document(item.text, [Mark(0, place[1], int(place[2])) if place else Mark(0, "", 0)]), 0
        return Excerpt(item.source, document, start, start + len(item.text))

    def is_superseded(self, source: str) -> bool:
        document = self._documents(source)
        return bool(document and superseded.is_superseded(source, document.text[: superseded.HEAD_CHARS]))

    def nearest(self, citation: Citation) -> str:
        """The retrieved sentence that is most like a rejected quote, as advice, or nothing."""
        names = [citation.source] if self.excerpts(citation.source) else {item.source for item in self.retrieved}
        wanted, best, advice = _trigrams(citation.quote), 0.2, ""
        for excerpt in (excerpt for name in sorted(names) for excerpt in self.excerpts(name)):
            for span in excerpt.sentences():
                sentence = " ".join(excerpt.document.text[span.start : span.stop].split())[: 2 * CONTEXT_CHARS]
                has = _trigrams(sentence)
                if (likeness := len(wanted & has) / (len(wanted) + len(has - wanted) / 10 + 1)) > best:
                    best, advice = likeness, f'The nearest text, in {excerpt.source}, is: "{sentence}"'
        return advice

    def listing(self) -> str:
        """What can be quoted. A model is not shown the API's ``cited_text``, so that is spelled out."""
        sources = (
            f"- {i.source}" if i.place else f'- {i.source}, only these words unless you fetch it: "{i.text}"'
            for i in reversed(self.retrieved)
        )
        if not (lines := list(dict.fromkeys(sources))[:_MOST_LISTED]):
            return "Nothing that can be quoted has been retrieved yet."
        return "\n".join(["Sources that can be quoted include:", *lines])


def _trigrams(text: str) -> set[str]:
    text = folded(text)
    return {text[at : at + 3] for at in range(len(text) - 2)}


def is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def claims_absence(value: Value) -> bool:
    """Whether it says, with no quote, that the sources lack something."""
    denies = value.value is False or (isinstance(value.value, str) and fold(value.value) in ("no", "none", "absent"))
    return value.status is Status.NOT_FOUND or (denies and not value.citations)


def check_value(
    field: Field, claim: Mapping[str, Any], sources: Sources, question: str = "", checker_follows: bool = False
) -> Value:
    """``claim`` is one entry of a filled form. A figure that only a reader can judge needs a checker to follow."""
    result = Value(name=field.name, status=Status.NOT_FOUND, reason=claim.get("reason", ""))
    if is_blank(claim["value"]):
        return result
    cited = dict.fromkeys((item["source"], item["quote"]) for item in claim["citations"])
    checked = [_check_quote(source, quote, sources.excerpts(source)) for source, quote in cited]
    checked = list({(citation.source, citation.quote): citation for citation in checked}.values())
    result.value, result.citations = claim["value"], [c for c in checked if c.problem != _TOO_SHORT] or checked
    try:
        result.value = typed(field, result.value)
    except ValueError as error:
        return result.marked(Status.UNSUPPORTED, str(error))
    if not checked or any(citation.problem for citation in result.citations):
        return result.marked(Status.UNSUPPORTED, "" if checked else "it has no citation")
    given = "; ".join([question, *(citation.source for citation in result.citations)])
    verdict = figures.follows(field, result.value, "\n".join(sentences_of(result.citations)), given)
    if not (verdict or (verdict is None and checker_follows)):
        return result.marked(Status.UNSUPPORTED, "it has a number or date that its quotes do not give")
    return result.marked(Status.ANSWERED, "")


def sentences_of(citations: Sequence[Citation]) -> list[str]:
    """A table's row comes after its header, and a list's item after its lead-in."""
    return ["\n".join(filter(None, [c.columns, " ".join(c.quote.split())])) for c in citations]


def _source_key(source: str) -> str:
    source = clean(source).strip()
    if source.startswith(("http://", "https://")):
        return source.partition("#")[0].rstrip("/")
    return source.removeprefix("./")


def _check_quote(source: str, quote: str, excerpts: Sequence[Excerpt]) -> Citation:
    # The API ends a long cited_text with dots, and so do models.
    wanted = " ".join(clean(quote).split()).removesuffix("...").removeprefix("...").strip("… ")
    found = ((excerpt, span) for excerpt in excerpts for span in excerpt.find(wanted))
    citations = (_citation(excerpt, span) for excerpt, span in found)
    if len(wanted) < MIN_QUOTE_CHARS or not folded(wanted):
        # A few characters will do if they can mean only one sentence.
        distinct = {citation.quote: citation for citation in citations}
        if len(distinct) == 1:
            return distinct.popitem()[1]
        problem = _TOO_SHORT
    elif not excerpts:
        problem = "no text was retrieved from that source"
    elif len(wanted) > MAX_QUOTE_CHARS:
        problem = f"the quote is longer than {MAX_QUOTE_CHARS:,} characters"
    elif citation := next(citations, None):
        return citation
    else:
        problem = "the quote is not in the text retrieved from that source"
    return Citation(source=source, quote=quote[:MAX_QUOTE_CHARS], problem=problem)


def _citation(excerpt: Excerpt, quote: range) -> Citation:
    document = excerpt.document
    span, mark = widened(document, quote), document.mark_at(quote.start)
    return Citation(
        source=excerpt.source,
        place=document.place(quote.start) if mark.unit else "",
        quote=document.text[span.start : span.stop],
        before=document.text[max(span.start - CONTEXT_CHARS, 0) : span.start],
        after=document.text[span.stop : span.stop + CONTEXT_CHARS],
        columns=mark.header or lead_in(document, span),
    )
