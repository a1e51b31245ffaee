"""Text as it arrives from files, and the forms in which it is compared."""

import datetime
import difflib
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

MAX_TEXT_BYTES = 50 * 2**20
# A terminal's colour codes, and single characters.
_INVISIBLE = re.compile("\x1b\\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f\xad\u200b\ufeff\ufffe\ud800-\udfff]")
_DIGIT_PATTERN = re.compile(r"0[0\- ]*0")
_LIGATURE = re.compile("[\ufb00-\ufb06]")


def encoding_of(data: bytes) -> str:
    """Decoding is the test of what is text, since a few colour codes make a file binary to chardet."""
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, encoding_era=chardet.EncodingEra.MODERN_WEB)
    return found["encoding"] or "utf-8"


class Unreadable(Exception):
    """The file has no text that can be trusted. The message says why."""


def decode(data: bytes, declared: str = "") -> str:
    """``declared`` is the encoding that a page or a mail claims, which is tried first."""
    if len(data) > MAX_TEXT_BYTES:
        raise Unreadable(f"it is larger than {MAX_TEXT_BYTES // 2**20} MB")
    # Files that claim Latin-1 are in its Windows superset or in UTF-8, and a byte-order mark beats any claim.
    if declared.lower() in ("iso-8859-1", "latin1", "us-ascii") or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        declared = ""
    text = None
    with suppress(UnicodeError, LookupError):
        text = data.decode(declared) if declared else None
    try:
        text = data.decode(encoding_of(data)) if text is None else text
    except UnicodeError:
        raise Unreadable("it is not text, nor a kind of document that Fleet reads") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or something that a program left behind."""
    return name.startswith((".", "~$")) or name in ("node_modules", "__pycache__", "__MACOSX", "Thumbs.db")


def clean(text: str) -> str:
    """Text without the characters that a reader cannot see and a model will not copy."""
    if (text := _INVISIBLE.sub("", text)).isascii():
        return text
    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def fold(name: str) -> str:
    """The form in which two names count as the same: letter case, spacing and underscores aside."""
    return " ".join(clean(name).casefold().replace("_", " ").split())


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """A sentence that offers the closest of ``names``, or nothing."""
    by_fold = {fold(name): name for name in names}
    close = difflib.get_close_matches(fold(wrong), by_fold, n=1)
    return f" Did you mean {by_fold[close[0]]!r}?" if close else ""


def shown_value(value: Any, number_format: str) -> str:
    """A workbook's number or date as text."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if not isinstance(value, int | float):
        return str(value)
    pattern = number_format.replace("\\", "")
    if pattern.endswith("%"):
        return f"{value * 100:.13g}%"
    if value >= 0 and value == int(value) and _DIGIT_PATTERN.fullmatch(pattern):
        digits = str(int(value)).zfill(pattern.count("0"))
        if len(digits) == pattern.count("0"):
            return pattern.replace("0", "{}").format(*digits)
    return str(value) if isinstance(value, int) else f"{value:.15g}"
