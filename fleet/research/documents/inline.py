"""How what a reader sees on a page is written in plain text: ticks, raised figures and the numbers of lists."""

import re
from functools import lru_cache

TICKED, UNTICKED = "☒", "☐"
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
# Symbol fonts have no Unicode of their own. Their characters are stored from U+F000 up, or as plain bytes.
_SYMBOLS = {
    "wingdings": dict(zip("\xfe\xfd\x78\xa8\x6f\x71\x72\xfc\xfb\xa7", "☒☒☒☐☐☐☐✓✗•", strict=True)),
    "wingdings2": dict(zip("\x52\x53\x54\x51\xa3\x2a\x50\x4f", "☒☒☒☒☐☐✓✗", strict=True)),
    "zapfdingbats": dict(zip("345678nlo", "✓✔✕✖✗✘■●☐", strict=True)),
    "symbol": dict(zip("\xb7\xa3\xb3\xb1\xb4\xb9\xb0", "•≤≥±\xd7≠°", strict=True)),
}


def tick(checked: bool) -> str:
    return TICKED if checked else UNTICKED


def raised(text: str) -> str:
    """Superscript, so that 10 to the 6th is not 106. The ending of "1st" and a trademark sign need no mark."""
    return f"^{text}" if re.match(r"[-+\u2212]?\d", text) else text


def symbols(text: str, font: str) -> str:
    """What ``text`` shows when it is set in ``font``."""
    if (table := _symbols_of(font)) is None:
        return text
    plain = (chr(ord(char) - 0xF000) if "\uf000" <= char <= "\uf0ff" else char for char in text)
    return "".join(table.get(char, char) for char in plain)


@lru_cache(maxsize=256)
def _symbols_of(font: str) -> dict[str, str] | None:
    return _SYMBOLS.get(re.sub(r"^\w+\+|regular|mt$|[\s-]", "", font.lower()))


def numeral(number: int, style: str) -> str:
    """``style`` is how the first item is written: 1, 01, a, A, i or I."""
    if style in ("a", "A") and 0 < number < 1000:
        text = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif style in ("i", "I") and 0 < number < 4000:
        text = ""
        for letters, value in _ROMAN.items():
            times, number = divmod(number, value)
            text += letters * times
    else:
        return str(number).zfill(2 if style == "01" else 1)
    return text.upper() if style.isupper() else text
