"""Whether a row must be asked again because the corpus changed."""

from collections.abc import Callable, Sequence, Set

from fleet.research.answers.outcome import Outcome, Status
from fleet.research.search.corpus import Hit

Search = Callable[[str], Sequence[Hit]]

# A passage that scores this share of the best one may well be a newer version of it.
_RIVAL = 0.8


def is_stale(outcome: Outcome, changed: Set[str], search: Search) -> bool:
    """``changed`` names the files that are new, edited or gone. The row's own searches are made again, at no cost."""
    if any(citation.source in changed for value in outcome.values for citation in value.citations):
        return True
    complete = all(value.status is Status.ANSWERED for value in outcome.values)
    if not (complete or outcome.queries):
        return True
    # For a value that is missing, any passage that the model has not seen might hold it.
    share = _RIVAL if complete else 0
    return any(
        hit.source in changed and hit.score >= share * hits[0].score
        for hits in map(search, outcome.queries)
        for hit in hits
    )
