"""Whether a file says, in its name or its first lines, that it no longer applies."""

import re
from functools import lru_cache

HEAD_CHARS = 1000
_HEAD_LINES = 5
_ENDED = r"super[sc]eded|obsolete|withdrawn|deprecated|outdated|no longer (?:in force|in effect|valid|current)"
_LABEL = rf"(?:{_ENDED}|archived|retired|replaced)"  # In a sentence, the last three are mostly about something else.
_STATEMENTS = (
    r"(?-i:\b(?:SUPER[SC]EDED|OBSOLETE)\b(?! [A-Z]{3,}S\b))",  # but not OBSOLETE DEVICES
    rf"(?:^\W*|[(\[]|[-\u2013\u2014] ){_LABEL}(?:\W*$|[)\]*]| [-\u2013\u2014] )",
    rf"status\W+{_LABEL}",
    rf"^\W*this \w+ (?:is|was|has been) (?:now )?(?:{_ENDED}|replaced by)",
    r"^\W*(?:super[sc]eded|withdrawn|replaced) (?:by|on|in|since|as of):? (?!n/?a\b|none\b)\w",
)
_IN_HEAD = re.compile("|".join(_STATEMENTS), re.I | re.M)
_IN_NAME = re.compile(r"(?i)(?<![a-z])(?:super[sc]eded|obsolete)(?:[\W_]*(?:/|$|\.\w+$)|[)\]])")


@lru_cache(maxsize=256)
def is_superseded(name: str, head: str) -> bool:
    lines = [line[:200] for line in head.splitlines() if line.strip()][:_HEAD_LINES]
    # A table's row that is "retired" or "obsolete" is about a thing in an inventory.
    lines = [line for line in lines if " | " not in line or "superseded" in line.lower()]
    return bool(_IN_NAME.search(name) or _IN_HEAD.search("\n".join(lines)))
