"""Turns one file into passages, each of which knows its place in the file."""

import io
import re
import threading
import zipfile
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from xml.etree import ElementTree

from fleet.research.documents.document import Builder, Document, Unreadable
from fleet.research.documents.text import clean, encoding_of

MAX_TEXT_BYTES = 50 * 2**20
_WORD_MARGINS = re.compile(r"word/(footnotes|endnotes|header\d*|footer\d*)\.xml")
# PDFium must never be entered by two threads at once.
_pdfium_lock = threading.Lock()

_Lines = Iterable[tuple[int, str]]


def extract(suffix: str, data: bytes) -> Document:
    """The text of a file."""
    out = Builder()
    if suffix == ".pdf":
        _pdf(data, out)
    elif suffix == ".docx":
        for number, line in _docx_paragraphs(data):
            out.add(line, "paragraph", number)
    elif suffix in (".html", ".htm", ".xhtml"):
        for number, line in _HtmlText.lines_of(_decode(data)):
            out.add(line, "HTML line", number)
    else:
        out.add(_decode(data).removesuffix("\n"), "line", 1)
    return out.build()


def _decode(data: bytes) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise Unreadable(f"it is larger than {MAX_TEXT_BYTES // 2**20} MB")
    try:
        return clean(data.decode(encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeError:
        raise Unreadable("it is not text, HTML, PDF or DOCX") from None


def _pdf(data: bytes, out: Builder) -> None:
    import pypdfium2

    scanned = 0
    with _pdfium_lock:
        try:
            with pypdfium2.PdfDocument(data) as pdf:
                for number, page in enumerate(pdf, 1):
                    # PDFium marks a hyphen that only breaks a word with U+FFFE, which ``clean`` removes.
                    text = clean(page.get_textpage().get_text_range()).strip()
                    if text:
                        out.add(text, "page", number)
                    # A scan often carries a stamped page number, which is no reason to call it read.
                    if len(text) < 20 and any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])):
                        scanned += 1
                    page.close()
                pages = len(pdf)
        except pypdfium2.PdfiumError as error:
            raise Unreadable("it needs a password" if "password" in str(error) else "it is a damaged PDF") from None
    if scanned == pages:
        raise Unreadable("it has no text layer, like a scan; run OCR on it")
    if scanned:
        out.problems.append(f"{scanned} of its {pages} pages are pictures with no text layer")


def _docx_paragraphs(data: bytes) -> _Lines:
    lines: list[str] = []
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            parts = ["word/document.xml", *sorted(filter(_WORD_MARGINS.fullmatch, archive.namelist()))]
            if sum(archive.getinfo(name).file_size for name in parts) > MAX_TEXT_BYTES:
                raise Unreadable(f"it unpacks to more than {MAX_TEXT_BYTES // 2**20} MB")
            for name in parts:
                lines += _word_blocks(ElementTree.fromstring(archive.read(name)))
    except Unreadable:
        raise
    except Exception:  # A damaged archive surfaces as a zip, zlib, XML, key or recursion error.
        raise Unreadable("it is a damaged or password-protected DOCX") from None
    return enumerate(lines, 1)


def _name(element: ElementTree.Element) -> str:
    """Without its namespace, which is another in Word's strict format."""
    return element.tag.rpartition("}")[2]


def _word_blocks(element: ElementTree.Element) -> Iterator[str]:
    """One line for each paragraph, and for each row of a table so that its cells stay together."""
    for child in element:
        if _name(child) == "p":
            yield clean("".join(_word_runs(child))).replace("\n", " ")
        elif _name(child) == "tr":
            yield " | ".join(" ".join(_word_blocks(cell)) for cell in child if not _name(cell).endswith(("Pr", "PrEx")))
        else:
            yield from _word_blocks(child)


def _word_runs(element: ElementTree.Element) -> Iterator[str]:
    for child in element:
        name = _name(child)
        if name == "t":
            yield child.text or ""
        elif name == "noBreakHyphen":
            yield "-"
        elif name not in ("pPr", "del", "moveFrom", "Fallback"):  # Layout, removed text, or a second copy.
            yield " " if name in ("tab", "br", "cr", "p") else ""
            yield from _word_runs(child)


class _HtmlText(HTMLParser):
    """A page's visible text, a block to a line, numbered by the line of the file where the block starts."""

    _UNSEEN = frozenset(["script", "style", "template", "svg", "nav"])
    _HEADINGS = frozenset(["h1", "h2", "h3", "h4", "h5", "h6"])
    _SPACED = _HEADINGS | {"p", "pre", "dl", "table", "section", "article", "blockquote", "title"}
    _BLOCKS = _SPACED | {"div", "br", "hr", "li", "tr", "dt", "dd", "ul", "ol", "caption", "header", "footer", "option"}

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[int, str]] = []
        self._parts: list[str] = []
        self._start = 0
        self._unseen: list[str] = []
        self._in_pre = self._in_cell = False

    @classmethod
    def lines_of(cls, html: str) -> _Lines:
        parser = cls()
        try:
            parser.feed(html)
            parser.close()
        except AssertionError:  # How HTMLParser reports a malformed declaration.
            raise Unreadable("it is damaged HTML") from None
        parser._end_block("p")
        return parser.lines

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen:
            self._unseen += [tag] * (tag == self._unseen[0])
        elif tag in self._UNSEEN or (tag == "div" and ("role", "navigation") in attrs):
            self._unseen = [tag]
        elif tag in ("td", "th"):
            self._in_cell = True
            self._parts += [" | "] * bool(self._start)
        elif tag in self._BLOCKS:
            # A term belongs with its definition, so no gap opens between them.
            self._end_block(tag if tag in self._HEADINGS or tag in ("dl", "tr") else "")
            self._in_pre = tag == "pre"
            self._parts += ["# "] * (tag in self._HEADINGS)

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag == self._unseen[0]:
                self._unseen.pop()
        elif tag in self._BLOCKS:
            self._end_block(tag)
            self._in_pre = False

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            if not self._start and data.strip():
                self._start = self.getpos()[0]
            self._parts.append(data)

    def _end_block(self, tag: str) -> None:
        if self._in_cell and tag not in ("tr", "table"):
            self._parts.append(" ")
            return
        self._in_cell = False
        if self._start:
            text = clean("".join(self._parts)).replace("¶", "")
            self.lines.append((self._start, text.strip("\n") if self._in_pre else re.sub(r"\s+", " ", text).strip()))
        if tag in self._SPACED and self.lines and self.lines[-1][1]:
            self.lines.append((self.getpos()[0], ""))
        self._parts, self._start = [], 0
