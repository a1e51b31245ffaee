"""The words that a person sees on a PDF page.

Text can be hidden in many ways: drawn white, covered, clipped, or put on a layer that is off. One test finds them
all: the page is rendered, and a word counts only if it leaves a mark.
"""

import ctypes
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pypdfium2.raw as pdfium

from fleet.research.documents.inline import raised, symbols
from fleet.research.documents.pdf.fragments import Box, Fragment

_GAP = 0.9  # of the font's size: wider than a space, and narrower than the gap between two columns
_SMALLEST = 1.5  # points
_CONTRAST = 12  # of 255
_PIXELS = 1_000_000
_ACCENTS = dict(
    zip(
        "¨\xb4`\u02c6\u02dc¯˘˙˚˝ˇ\xb8\u02db",
        "\u0308\u0301\u0300\u0302\u0303\u0304\u0306\u0307\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_LEADER = re.compile(r" ?(?:\. ?){5,}")
_LINE_END_HYPHEN = (0x2, 0xFFFE, 0xAD)  # as PDFium reports it


@dataclass(frozen=True, slots=True)
class Look:
    size: float
    baseline: float
    quarter: float
    """How far the text is turned, in quarters of a circle."""
    font: str
    embedded: bool
    invisible: bool


@dataclass(slots=True)
class Glyph:
    char: str
    box: Box
    look: Look
    starts_word: bool


class View:
    """A page turned so that most of its text runs from left to right, and rendered."""

    def __init__(self, page: Any, text: Any) -> None:
        count = text.count_chars()
        matrix, quarters = pdfium.FS_MATRIX(), []
        for index in range(0, count, count // 25 + 1):
            pdfium.FPDFText_GetMatrix(text, index, matrix)
            quarters.append(round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4)
        # A scan's only text may be a stamp, which says nothing of how the picture is turned.
        is_stated = not count or (count < 100 and page.get_rotation())
        self.quarter = page.get_rotation() // 90 if is_stated else max(set(quarters), key=quarters.count)
        page.set_rotation(self.quarter * 90)
        self._page, self._bounds = page, page.get_bbox()
        self.width, self.height = page.get_size()
        self._scale = math.sqrt(_PIXELS / max(self.width * self.height, 1))
        bitmap = page.render(self._scale, grayscale=True, draw_annots=True, may_draw_forms=False)
        self._pixels, self._stride = bytes(bitmap.buffer), bitmap.stride
        self._columns, self._rows = bitmap.width, bitmap.height

    def box(self, left: float, bottom: float, right: float, top: float) -> Box:
        """From the coordinates of the file."""
        x0, y0, x1, y1 = self._bounds
        if self.quarter == 0:
            return Box(left - x0, y1 - top, right - x0, y1 - bottom)
        if self.quarter == 1:
            return Box(bottom - y0, left - x0, top - y0, right - x0)
        if self.quarter == 2:
            return Box(x1 - right, bottom - y0, x1 - left, top - y0)
        return Box(y1 - top, x1 - right, y1 - bottom, x1 - left)

    def has_ink(self, box: Box) -> bool:
        left, top, right, bottom = (edge * self._scale for edge in box)
        first, last = max(int(left) + 1, 0), min(int(right), self._columns)
        shades: set[int] = set()
        for row in range(max(int(top) + 1, 0), min(int(bottom), self._rows)) if first < last else ():
            shades.update(self._pixels[row * self._stride + first : row * self._stride + last])
            if max(shades) - min(shades) > _CONTRAST:
                return True
        return False


def glyphs_of(text: Any, view: View) -> list[Glyph]:
    glyphs: list[Glyph] = []
    handle, rectangle, look, drawn_by, after_space = text.raw, pdfium.FS_RECTF(), None, None, True
    for index in range(text.count_chars()):
        code = pdfium.FPDFText_GetUnicode(handle, index)
        char = "-" if code in _LINE_END_HYPHEN else chr(min(code, 0x10FFFF))
        if char.isspace():
            after_space = True
            continue
        pdfium.FPDFText_GetLooseCharBox(handle, index, rectangle)
        box = view.box(rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)
        owner = pdfium.FPDFText_GetTextObject(handle, index)
        if look is None or bytes(owner) != drawn_by:
            look, drawn_by = _look(handle, index, owner, box, view), bytes(owner)
        if not look.quarter:  # Fonts state their heights too loosely to tell lines apart.
            box = Box(box.left, look.baseline - 0.8 * look.size, box.right, look.baseline + 0.2 * look.size)
        glyphs.append(Glyph(char, box, look, after_space))
        after_space = False
    return _with_accents_joined(glyphs)


def _look(handle: Any, index: int, owner: Any, box: Box, view: View) -> Look:
    matrix, x, y = pdfium.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    pdfium.FPDFText_GetMatrix(handle, index, matrix)
    pdfium.FPDFText_GetCharOrigin(handle, index, x, y)
    quarter = round((math.atan2(matrix.b, matrix.a) / (math.pi / 2) - view.quarter) * 10) % 40 / 10
    size = abs(pdfium.FPDFText_GetFontSize(handle, index)) * math.hypot(matrix.c, matrix.d)
    if size * 5 < box.height:  # A bitmap font has a scale of its own.
        size = max(box.height, 8)
    font = ctypes.create_string_buffer(128)
    pdfium.FPDFText_GetFontInfo(handle, index, font, len(font), None)
    return Look(
        size,
        view.box(x.value, y.value, x.value, y.value).top,
        0 if quarter in (0.1, 3.9) else quarter,
        font.value.decode("latin-1"),
        embedded=bool(owner) and pdfium.FPDFFont_GetIsEmbedded(pdfium.FPDFTextObj_GetFont(owner)) == 1,
        invisible=bool(owner) and pdfium.FPDFTextObj_GetTextRenderMode(owner) == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE,
    )


def _with_accents_joined(glyphs: list[Glyph]) -> list[Glyph]:
    """TeX draws an accent as a glyph of its own, over its letter."""
    for at, accent in enumerate(glyphs):
        if accent.char in _ACCENTS:
            near = (glyph for glyph in glyphs[max(at - 100, 0) : at + 100] if glyph.char not in _ACCENTS)
            if letter := next((g for g in near if g.char.isalpha() and g.box.holds(accent.box)), None):
                letter.char = unicodedata.normalize("NFC", letter.char.replace("\u0131", "i") + _ACCENTS[accent.char])
                accent.char = ""
                if letter in glyphs[at + 1 : at + 2]:
                    letter.starts_word = accent.starts_word
    return [glyph for glyph in glyphs if glyph.char]


def unstruck(glyphs: list[Glyph], rules: list[Box], marked: list[Box]) -> list[Glyph]:
    """Without those under a mark for deletion, or under a line that starts and ends with them."""
    bands: dict[int, list[Glyph]] = {}
    for glyph in glyphs if rules else ():
        bands.setdefault(int(glyph.box.middle // 10), []).append(glyph)
    struck = {id(glyph) for area in marked for glyph in glyphs if area.holds(glyph.box)}
    for rule in rules:
        near = (glyph for step in (-1, 0, 1) for glyph in bands.get(int(rule.middle // 10) + step, ()))
        crossed = [
            glyph
            for glyph in near
            if 0.12 < (glyph.look.baseline - rule.middle) / glyph.look.size < 0.5
            and rule.left <= (glyph.box.left + glyph.box.right) / 2 <= rule.right
        ]
        if crossed:
            left, right = min(glyph.box.left for glyph in crossed), max(glyph.box.right for glyph in crossed)
            if max(left - rule.left, rule.right - right) < crossed[0].look.size:
                struck.update(map(id, crossed))
    kept, starts_word = [], False
    for glyph in glyphs:
        starts_word |= glyph.starts_word
        if id(glyph) not in struck:
            glyph.starts_word, starts_word = starts_word, False
            kept.append(glyph)
    return kept


def visible(glyphs: list[Glyph], view: View, pictures: list[Box]) -> Iterator[Glyph]:
    for word in _runs(glyphs, by_word=True):
        look, box = word[0].look, _around(word)
        if look.invisible:  # A scanner's own OCR lays such text over the picture.
            is_seen = any(picture.holds(box) for picture in pictures)
        else:
            # This machine may lack the font, and a lone dot or dash may fall between the pixels.
            is_undrawn = not look.embedded and any(glyph.char > "\u024f" for glyph in word)
            is_slight = len(word) == 1 and view.has_ink(box._replace(left=box.left - 3, right=box.right + 3))
            is_seen = look.size >= _SMALLEST and (view.has_ink(box) or is_slight or is_undrawn)
        if is_seen:
            yield from word


def fragments_of(glyphs: list[Glyph]) -> Iterator[tuple[Fragment, bool]]:
    """Each with whether it is upright."""
    for order, run in enumerate(_runs(glyphs, by_word=False)):
        main = run[len(run) // 2].look if len(run) > 8 else max((g.look for g in run), key=lambda look: look.size)
        text, last = "", run[0]
        for glyph in run:
            look = glyph.look
            is_raised = look.size < 0.9 * last.look.size and last.look.baseline - look.baseline > 0.15 * last.look.size
            char = symbols(glyph.char, look.font)
            text += " " * glyph.starts_word + (raised(char + "0" * (char in "-\u2212"))[:2] if is_raised else char)
            last = glyph
        box = _around(run)
        if not main.quarter:
            box = box._replace(top=main.baseline - 0.8 * main.size, bottom=main.baseline + 0.2 * main.size)
        is_bold = any(weight in main.font.lower() for weight in ("bold", "black", "bx"))
        text = _LEADER.sub(" ... ", text).strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        yield Fragment(text, box, main.size, is_bold, order), not main.quarter


def _runs(glyphs: list[Glyph], by_word: bool) -> Iterator[list[Glyph]]:
    run: list[Glyph] = []
    left = right = 0.0
    for glyph in glyphs:
        box = glyph.box
        if run:
            last, look = run[-1].look, glyph.look
            size = max(last.size, look.size)
            is_apart = (
                abs(look.baseline - last.baseline) > 0.6 * size or max(box.left - right, left - box.right) > _GAP * size
            )
            ends_word = by_word and (glyph.starts_word or look.invisible != last.invisible)
            if ends_word or look.quarter != last.quarter or (is_apart and not look.quarter):
                yield run
                run = []
        left, right = (min(left, box.left), max(right, box.right)) if run else (box.left, box.right)
        run.append(glyph)
    if run:
        yield run


def _around(glyphs: list[Glyph]) -> Box:
    lefts, tops, rights, bottoms = zip(*(glyph.box for glyph in glyphs), strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))
