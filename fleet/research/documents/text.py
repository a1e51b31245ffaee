"""Text as it arrives from files, and the forms in which it is compared."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\xad\u200b\ufeff\ufffe\ud800-\udfff]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")


def encoding_of(data: bytes) -> str:
    """Decoding is the test of what is text, since a few colour codes make a file binary to chardet."""
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, encoding_era=chardet.EncodingEra.MODERN_WEB)
    return found["encoding"] or "utf-8"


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
