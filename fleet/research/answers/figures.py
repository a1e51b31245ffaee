"""Whether a value's numbers and dates follow from the sentences that it quotes.

The answer is True, False where the sentences give other figures, or None where only a reader can tell: they have
no figure that is recognised here, or a date has to be worked out.
"""

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from fleet.research.answers.fields import Field

_NUMBER = re.compile(r"\d+(?:[.,'\u2019]\d+|[ \u2009\u202f]\d{3}(?!\d))*")
_GROUPED = re.compile(r"\d+|\d{1,3}(?:\D\d{2,3})*\D\d{3}")
_SCALES = {
    0.01: r"%|per ?cent|prozent",
    1e3: r"k\b|thousand|tsd|tausend|mil\b|тыс|千",
    1e4: "万|萬",
    1e5: "lakh",
    1e6: r"mm?\b|mn\b|mio|mill?[ij]?[oóõ]|млн|миллион|مليون|百万",
    1e7: "crore|千万",
    1e8: "亿|億",
    1e9: r"bn?\b|billion|mrd|mill?i?ard|млрд|миллиард|مليار",
    1e12: r"tn\b|trillion",
}
_DAYS = {
    r"\bminute": 1 / 1440,
    r"\bhour": 1 / 24,
    r"\bdays?\b|\bdaily": 1,
    r"\bweek": 7,
    r"\bmonth": 30.4,
    r"\bquarter": 91.3,
    r"\byear|\bann[ui]": 365,
}
_SPELLED_IN = ("en", "de", "fr", "es", "pt", "it", "nl")
_MONTHS_IN = (*_SPELLED_IN, "ru", "uk", "pl", "cs", "sv", "da", "nb", "fi", "tr", "el", "ar", "he", "hi", "th", "id")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})(?:[-./]|\s?[年년]\s?)(\d\d?)(?:(?:[-./]|\s?[月월]\s?)(\d\d?))?(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)(?:(\d\d?)[-./] ?)?(\d\d?)[-./] ?(\d{4}|\d\d)(?!\d)")
_ENUMERATOR = re.compile(r"(?<!\S)\(?\d\)")


def follows(field: Field, value: Any, sentences: str, given: str = "") -> bool | None:
    """``given`` has what else a text may repeat numbers from: its question, and the names of its sources."""
    if field.type == "date":
        return _date_follows(value, sentences)
    if field.type == "number":
        return _numbers_follow([{abs(value)}], sentences, f"{field.name} {field.description} {given}")
    if field.type not in ("text", "list"):
        return True
    text = _ENUMERATOR.sub("", "; ".join(value) if isinstance(value, list) else value)
    for date in re.findall(r"\d{4}-\d\d(?:-\d\d)?", text):
        text = text.replace(date, "") if _date_follows(date, sentences) else text
    allowed = set[float]().union(*_numbers(f"{given}; {field.description}"))
    return _numbers_follow([readings for readings in _numbers(text) if not readings & allowed], sentences, text)


def _numbers_follow(wanted: list[set[float]], sentences: str, wording: str) -> bool | None:
    """``wording`` may name the unit that the numbers are in."""
    for text in _spellings(sentences) if wanted else ():
        stated = {*set[float]().union(*_numbers(text)), *map(float, re.findall(r"(?<![\d.,])\d{1,30}", text))}
        if not (wanted := [ways for ways in wanted if ways.isdisjoint(stated)]):
            break
        exact = stated | {n / scale for scale in _SCALES if _names(_SCALES[scale], wording) for n in stated}
        spans = [days for unit, days in _DAYS.items() if _names(unit, text)]
        units = [days for unit, days in _DAYS.items() if _names(unit, wording)]
        converted = {n * span / unit for n in {1, *stated} for span in spans for unit in units if span != unit}
        wanted = [ways for ways in wanted if not (_near(ways, exact, 1e-9) or _near(ways, converted, 0.015))]
        if not wanted:
            break
    return True if not wanted else False if _NUMBER.search(_in_digits(sentences, "en")) else None


def _names(pattern: str, text: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{pattern})", text, re.I))


def _near(these: set[float], those: set[float], tolerance: float) -> bool:
    return any(math.isclose(this, that, rel_tol=tolerance) for this in these for that in those)


def _numbers(text: str) -> Iterator[set[float]]:
    """Each number as all that it can mean: "1.234" is more than a thousand in some countries."""
    for match in _NUMBER.finditer(text):
        readings = set()
        for whole, _, fraction in [(match[0], "", "0"), *map(match[0].rpartition, ".,")]:
            if _GROUPED.fullmatch(whole) and fraction.isdecimal():
                readings.add(float(re.sub(r"\D", "", whole) + "." + fraction))
        if not readings:  # a version, a date or a list
            yield from ({float(piece)} for piece in re.findall(r"\d+", match[0]))
            continue
        after = text[match.end() : match.end() + 20].lstrip(") \n").lower()
        yield readings | {n * scale for scale, word in _SCALES.items() if re.match(word, after) for n in readings}


def _spellings(sentences: str) -> Iterator[str]:
    """The sentences as they are, and then with each language's number words as digits."""
    yield sentences
    yield from (_in_digits(sentences, language) for language in _SPELLED_IN)


def _in_digits(text: str, language: str) -> str:
    from text_to_num import alpha2digit

    return str(alpha2digit(text, language, 0))


def _date_follows(value: str, sentences: str) -> bool | None:
    wanted = [int(part) for part in value.split("-")]
    if any(date[: len(wanted)] == wanted for date in _numeric_dates(sentences, century=wanted[0] // 100 * 100)):
        return True
    numbers = {int(digits) for digits in re.findall(r"\d{1,30}", _in_digits(sentences, "en"))}
    words = set(re.findall(r"[^\s\d.,;:()/-]+", sentences.casefold()))
    if numbers >= {wanted[0], *wanted[2:]} and (
        len(wanted) == 1 or any(words & _month_names(language, wanted[1]) for language in _MONTHS_IN)
    ):
        return True
    has_year = any(1000 <= number < 2500 for number in numbers)
    return False if has_year and not any(_names(unit, sentences) for unit in _DAYS) else None


def _numeric_dates(text: str, century: int) -> Iterator[list[int]]:
    for parts in _YEAR_FIRST.findall(text):
        yield [int(part) for part in parts if part]
    for first, second, digits in _YEAR_LAST.findall(text):
        year = int(digits) + (century if len(digits) == 2 else 0)
        if first:
            yield from ([year, int(first), int(second)], [year, int(second), int(first)])
        elif len(digits) == 4:
            yield [year, int(second)]


@cache
def _month_names(language: str, month: int) -> set[str]:
    from babel.dates import get_month_names

    names = (
        get_month_names("wide", "format", language),
        get_month_names("wide", "stand-alone", language),
        get_month_names("abbreviated", "format", language),
    )
    return {each[month].casefold().rstrip(".") for each in names} | ({"sept"} if month == 9 else set())
