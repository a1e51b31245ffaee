"""Whether a value's numbers and dates follow from the sentences that it quotes.

The answer is True, False where the sentences give other figures, or None where only a reader can tell: they have
no figure that is recognised here, or a date has to be worked out.
"""

import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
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
    r"\bfortnight": 14,
    r"\bmonth": 30.4,
    r"\bquarter": 91.3,
    r"\byear|\bann[ui]": 365,
}
_COUNTS = {r"no\b|none\b|never\b|nil\b": 0, r"once\b": 1, r"twice\b": 2, r"a dozen\b": 12}
_POWER = re.compile(r"(?<![\d.,])(?:(\d{1,9}(?:\.\d{1,9})?) ?[x\u00d7] ?)?10\^(\d\d?)\b")
_BETWEEN_YEARS = re.compile(r"(?<=\d{4}),(?=\d{4})")
_PERIOD = re.compile(r"(?i)\d+ (?:minute|hour|day|week|month|year)s?")
_SPELLED_IN = ("en", "de", "fr", "es", "pt", "it", "nl")
_MONTHS_IN = (*_SPELLED_IN, "ru", "uk", "pl", "cs", "sv", "da", "nb", "fi", "tr", "el", "ar", "he", "hi", "th", "id")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})(?:[-./]|\s?[年년]\s?)(\d\d?)(?:(?:[-./]|\s?[月월]\s?)(\d\d?))?(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)(?:(\d\d?)[-./] ?)?(\d\d?)[-./] ?(\d{4}|\d\d)(?!\d)")
_NO_FIGURE = re.compile(r"(?i)(?<!\S)\(?\d\)|\b(?:line|paragraph|page|slide|row)s? \d+(?:-\d+)?")  # "(1)", a place


def follows(field: Field, value: Any, sentences: str, given: str = "") -> bool | None:
    """``given`` has what else a text may repeat numbers from: its question, and the names of its sources."""
    if field.type == "date":
        return _date_follows(value, sentences)
    if field.type == "number":
        return _numbers_follow([{abs(value)}], sentences, f"{field.name} {field.description} {given}")
    # Another choice's numbers may be a range, or its place on a scale.
    if field.type == "yes/no" or (field.type == "choice" and not _PERIOD.fullmatch(value)):
        return True
    text = _NO_FIGURE.sub("", "; ".join(value) if isinstance(value, list) else value)
    text = _in_digits(text, "en", least=10)  # A smaller word is mostly a count of things named, or as in "no one".
    for date in re.findall(r"\d{4}-\d\d(?:-\d\d)?", text):
        text = text.replace(date, "") if _date_follows(date, sentences) else text
    allowed = set[float]().union(*_numbers(f"{given}; {field.description}"))
    return _numbers_follow([readings for readings in _numbers(text) if not readings & allowed], sentences, text)


def _numbers_follow(wanted: list[set[float]], sentences: str, wording: str) -> bool | None:
    """``wording`` may name the unit that the numbers are in."""
    for text in _spellings(sentences) if wanted else ():
        # A space between digits may group thousands, or part two numbers.
        stated = set[float]().union(*_numbers(text), *_numbers(text.replace(" ", "  ")))
        if not (wanted := [ways for ways in wanted if ways.isdisjoint(stated)]):
            break
        exact = stated | {n / scale for scale in _SCALES if _names(_SCALES[scale], wording) for n in stated}
        exact |= {count for words, count in _COUNTS.items() if _names(words, text)}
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
    text = _POWER.sub(lambda power: f"{float(power[1] or 1) * 10 ** int(power[2]):.2f}", _BETWEEN_YEARS.sub("; ", text))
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


def _in_digits(text: str, language: str, least: int = 0) -> str:
    from text_to_num import alpha2digit

    return str(alpha2digit(re.sub(r"(?i)\bhalf a (?=[mb]illion)", "0.5 ", text), language, least))


def _date_follows(value: str, sentences: str) -> bool | None:
    wanted = [int(part) for part in value.split("-")]
    if any(date[: len(wanted)] == wanted for date in _numeric_dates(sentences, century=wanted[0] // 100 * 100)):
        return True
    words = re.findall(r"\d{1,30}|[^\s\d.,;:()/-]+", _in_digits(sentences, "en").casefold())
    years = {at: int(word) for at, word in enumerate(words) if word.isdecimal() and len(word) in (3, 4)}
    if wanted[0] in years.values() and (len(wanted) == 1 or wanted in _written_dates(words, years, wanted[1])):
        return True
    has_year = any(1000 <= year < 2500 for year in years.values())
    return False if has_year and not any(_names(unit, sentences) for unit in _DAYS) else None


def _written_dates(words: list[str], years: dict[int, int], month: int) -> Iterator[list[int]]:
    """Where that month is named: with the next year, or else the last, and with each day that stands beside it."""
    for at, word in enumerate(words):
        if word in _month_names(month):
            year = next((year for place, year in years.items() if place > at), years[max(years)])
            yield [year, month]
            # As in "the 14th day of March" and "March the 14th", but not past another month's name.
            for side in (words[:at][:-5:-1], words[at + 1 : at + 3]):
                near = takewhile(lambda each: not any(each in _month_names(other) for other in range(1, 13)), side)
                yield from ([year, month, int(day)] for day in near if day.isdecimal())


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
def _month_names(month: int) -> set[str]:
    from babel.dates import get_month_names

    names = (
        each[month]
        for language in _MONTHS_IN
        for each in (
            get_month_names("wide", "format", language),
            get_month_names("wide", "stand-alone", language),
            get_month_names("abbreviated", "format", language),
        )
    )
    return {name.casefold().rstrip(".") for name in names} | ({"sept"} if month == 9 else set())
