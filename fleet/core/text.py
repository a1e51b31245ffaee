"""Text for people: other people's made safe to show, and counts in words."""

from __future__ import annotations

import re

# Control characters, those that reorder a line, and halves of surrogate pairs, which no terminal can be sent.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def whole_characters(text: str) -> str:
    """JSON can carry half of a surrogate pair, which can be neither stored nor sent. It becomes U+FFFD."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def plain(text: str) -> str:
    """The text with anything that a terminal would obey spelled out, as in `\\x1b`. Newlines and tabs stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """`plain`, on one line of at most `width` characters."""
    line = plain(" ".join(text[: width and width * 20].split()))
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
