"""A quote in the text around it, as its document stands today."""

import functools
from pathlib import Path

from fleet.core.errors import FleetError
from fleet.research.answers.outcome import Citation
from fleet.research.cells import Heading
from fleet.research.search.corpus import Corpus


@functools.lru_cache(maxsize=8)
def _corpus(folder: Path, excluded: tuple[str, ...], version: str) -> Corpus:
    corpus = Corpus(folder, excluded)
    corpus.update()
    return corpus


def text_of(heading: Heading, name: str) -> str:
    """A document's, from the corpus's folder. Empty if there is none."""
    spec = heading.spec
    if not spec.corpus:
        return ""
    own = [path for path in (spec.input, spec.out, spec.report) if path and spec.corpus in path.parents]
    excluded = (*spec.exclude, *(str(path.relative_to(spec.corpus)) for path in own))
    try:
        document = _corpus(spec.corpus, excluded, heading.corpus).document(name)
    except (FleetError, OSError):
        return ""
    return document.text if document else ""


def widened(text: str, citation: Citation, reach: int) -> Citation | None:
    """With about ``reach`` characters on either side. None if the text does not have the quote."""
    if not text or citation.problem:
        return None
    # The same words may stand in several places, and what came before them tells which is meant.
    in_place = text.find(citation.before + citation.quote)
    start = in_place + len(citation.before) if in_place >= 0 else text.find(citation.quote)
    if start < 0:
        return None
    end = start + len(citation.quote)
    before, after = text[max(start - reach, 0) : start], text[end : end + reach]
    if start > reach:  # whole lines, where it has any
        before = before[before.find("\n") + 1 :]
    if end + reach < len(text):
        after = after[: after.rfind("\n") + 1] or after
    return citation.model_copy(update={"before": before, "after": after})
