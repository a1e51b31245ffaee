"""Reads a PDF with PDFium: its text, the values of its form, its scans and its attachments."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from fleet.core.media import PDFIUM
from fleet.research.documents.document import Unreadable
from fleet.research.documents.inline import tick
from fleet.research.documents.pdf import ocr
from fleet.research.documents.pdf.fragments import Box, Fragment
from fleet.research.documents.pdf.glyphs import View, fragments_of, glyphs_of, unstruck, visible
from fleet.research.documents.pdf.pages import Page, write
from fleet.research.documents.reading import Reading

MAX_PAGES = 10_000
_MAX_OBJECTS = 20_000  # that are looked at on a page; a map can have millions
_OCR_PIXELS = 4_000_000  # 200 dots an inch on A4
_RULE = 2.5  # the thickest line, in points
_BOXES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)


def read(data: bytes, out: Reading) -> None:
    with PDFIUM:
        try:
            with pypdfium2.PdfDocument(data) as pdf:
                _read(pdf, out)
                attachments = list(_attachments(pdf, out))
        except pypdfium2.PdfiumError as error:
            raise Unreadable("it needs a password" if "password" in str(error) else "it is a damaged PDF") from None
    for name, content in attachments:  # outside the lock, since one may be a PDF too
        out.attach(name, partial(bytes, content))


def _read(pdf: Any, out: Reading) -> None:
    if len(pdf) > MAX_PAGES:
        raise Unreadable(f"it has more than {MAX_PAGES:,} pages")
    if pdf.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
        raise Unreadable("it is an XFA form, which only Adobe's programs show; print it to PDF")
    pdf.init_forms()
    stated = pdf.get_metadata_value("ModDate") or pdf.get_metadata_value("CreationDate")
    if day := re.match(r"(?:D:)?(\d{4})(0\d|1[012])([0-3]\d)", stated):
        out.date = "-".join(day.groups())
    pages, scans = [], []
    for number, source in enumerate(pdf, 1):
        page, is_scan = _page(pdf, source, number)
        if is_scan and ocr.available():
            _recognise(source, page, out)
        elif is_scan:
            scans.append(number)
        pages.append(page)
        source.close()
    # A scan often carries a stamp in its margin, which is no reason to call it read.
    has_body = any(0.12 < item.box.middle / page.height < 0.88 for page in pages for item in page.fragments)
    if len(scans) == len(pages) and not has_body:
        raise Unreadable(f"it has no text layer, like a scan; {ocr.NEEDED}")
    if scans:
        listed = ", ".join(map(str, scans[:10])) + ", ..." * (len(scans) > 10)
        out.problems.append(f"{len(scans)} of its {len(pages)} pages ({listed}) have unread pictures; {ocr.NEEDED}")
    write(pages, out)


def _attachments(pdf: Any, out: Reading) -> Iterator[tuple[str, bytes]]:
    for attachment in map(pdf.get_attachment, range(pdf.count_attachments())):
        try:
            content = bytes(attachment.get_data())
        except pypdfium2.PdfiumError:
            content = b""
        out.allowance.unpack(len(content))
        yield attachment.get_name(), content


def _page(pdf: Any, source: Any, number: int) -> tuple[Page, bool]:
    """The page, and whether it shows text that only OCR can read."""
    text = source.get_textpage()
    view = View(source, text)
    rules, pictures, curves = [], [], 0
    for kind, box in islice(_drawn(source, view), _MAX_OBJECTS):
        if kind == pdfium.FPDF_PAGEOBJ_IMAGE:
            pictures.append(box)
        elif box.height < _RULE < box.width:
            rules.append(box)
        else:
            curves += 1
    added, deleted = _annotations(pdf, source, view)
    glyphs = glyphs_of(text, view)
    # A font that does not say what its glyphs mean gives control codes or private characters.
    is_garbled = sum(unicodedata.category(glyph.char[0]) in ("Cc", "Co", "Cn") for glyph in glyphs) * 5 > len(glyphs)
    glyphs = [] if is_garbled and len(glyphs) > 10 else list(visible(glyphs, view, pictures))
    page = Page(number, view.height, [], rules)
    for fragment, is_upright in fragments_of(unstruck(glyphs, rules, deleted)):
        if is_upright:
            page.fragments.append(fragment)
        else:
            page.turned.append(fragment.text)
    for fragment in added:
        before = (f for f in page.fragments if f.box.top < fragment.box.bottom and f.box.left <= fragment.box.left)
        fragment.order = max((f.order for f in before), default=0) + 0.5
        page.fragments.append(fragment)

    covered = sum(picture.width * picture.height for picture in pictures)
    written = sum(f.box.width * f.box.height for f in page.fragments if any(p.holds(f.box) for p in pictures))
    has_layer = any(glyph.look.invisible for glyph in glyphs)
    is_picture = covered > 0.2 * view.width * view.height and written < 0.05 * covered and not has_layer
    is_drawn = (not glyphs or curves > 20 * len(glyphs)) and bool(curves or pictures or is_garbled)
    return page, is_picture or (is_drawn and view.has_ink(Box(0, 0, view.width, view.height)))


def _drawn(source: Any, view: View) -> Iterator[tuple[int, Box]]:
    for item in source.get_objects([pdfium.FPDF_PAGEOBJ_PATH, pdfium.FPDF_PAGEOBJ_IMAGE]):
        bounds, container = item.get_bounds(), item.container
        while container is not None:
            bounds, container = container.get_matrix().on_rect(*bounds), container.container
        yield item.type, view.box(*bounds)


def _annotations(pdf: Any, source: Any, view: View) -> tuple[list[Fragment], list[Box]]:
    """What was typed into the form or onto the page, and the areas that are marked for deletion."""
    added, deleted = [], []
    for index in range(pdfium.FPDFPage_GetAnnotCount(source)):
        note, edges = pdfium.FPDFPage_GetAnnot(source, index), pdfium.FS_RECTF()
        kind = pdfium.FPDFAnnot_GetSubtype(note)
        pdfium.FPDFAnnot_GetRect(note, edges)
        (left, right), (bottom, top) = sorted([edges.left, edges.right]), sorted([edges.bottom, edges.top])
        box, text = view.box(left, bottom, right, top), ""
        if pdfium.FPDFAnnot_GetFlags(note) & (pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW):
            pass
        elif kind in (pdfium.FPDF_ANNOT_STRIKEOUT, pdfium.FPDF_ANNOT_REDACT):
            deleted += list(_marked_lines(note, view)) or [box]
        elif kind in (pdfium.FPDF_ANNOT_FREETEXT, pdfium.FPDF_ANNOT_STAMP):
            text = _string(pdfium.FPDFAnnot_GetStringValue, note, b"Contents")
        elif kind == pdfium.FPDF_ANNOT_WIDGET:
            text = _form_value(pdf.formenv, note)
        pdfium.FPDFPage_CloseAnnot(note)
        if text := " ".join(text.split()):
            middle = box.top + min(box.height / 2, 12)
            right = min(box.right, box.left + 5 * len(text))
            added.append(Fragment(text, Box(box.left, middle - 5, right, middle + 5), 14))
    return added, deleted


def _marked_lines(note: Any, view: View) -> Iterator[Box]:
    for index in range(pdfium.FPDFAnnot_CountAttachmentPoints(note)):
        pdfium.FPDFAnnot_GetAttachmentPoints(note, index, quad := pdfium.FS_QUADPOINTSF())
        xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        yield view.box(min(xs), min(ys), max(xs), max(ys))


def _form_value(form: Any, widget: Any) -> str:
    kind = pdfium.FPDFAnnot_GetFormFieldType(form, widget) if form else -1
    if kind < 0:  # The file has lost its list of fields, as happens when PDFs are merged.
        state = _string(pdfium.FPDFAnnot_GetStringValue, widget, b"AS")
        return tick(state != "Off") if state else _string(pdfium.FPDFAnnot_GetStringValue, widget, b"V")
    if kind in _BOXES:
        return tick(pdfium.FPDFAnnot_IsChecked(form, widget))
    options = range(pdfium.FPDFAnnot_GetOptionCount(form, widget))
    chosen = (index for index in options if pdfium.FPDFAnnot_IsOptionSelected(form, widget, index))
    labels = ", ".join(_string(pdfium.FPDFAnnot_GetOptionLabel, form, widget, index) for index in chosen)
    return labels or _string(pdfium.FPDFAnnot_GetFormFieldValue, form, widget)


def _string(getter: Any, *arguments: Any) -> str:
    buffer = ctypes.create_string_buffer(getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), len(buffer))
    return buffer.raw[:-2].decode("utf-16-le", "replace")


def _recognise(source: Any, page: Page, out: Reading) -> None:
    scale = math.sqrt(_OCR_PIXELS / max(math.prod(source.get_size()), 1))
    found = ocr.recognise(source.render(scale).to_pil(), scale, f"page {page.number}", out)
    page.fragments += [new for new in found if not any(old.box.holds(new.box) for old in page.fragments)]
