"""Excel files: the visible cells of the visible sheets, with numbers in the units that their formats show.

The XML is streamed, since openpyxl's own streaming leaves out what is hidden or merged, and its full reading builds
an object for every cell of a merged range, however large.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from lxml import etree
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.utils.escape import unescape

from fleet.research.documents.formats import drawings
from fleet.research.documents.formats.package import Element, Package, attribute, find, find_all, is_on, link_id, value
from fleet.research.documents.inline import raised, symbols, tick
from fleet.research.documents.reading import Reading
from fleet.research.documents.tables import MAX_COLUMNS, Row
from fleet.research.documents.text import shown_value

_YES = ("1", "true")
_HIDING = ";;;"  # the format that shows nothing
_UNIT = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|([$€£¥])')
_CELL_BYTES = 8  # what a place in a row costs, to count a sparse or merged sheet against the limit on unpacking


@dataclass(frozen=True, slots=True)
class _Look:
    pattern: str = "General"
    font: str = ""
    struck: bool = False
    bold: bool = False


def read(package: Package, out: Reading) -> None:
    main = package.linked("", "officeDocument", "xl/workbook.xml")
    out.date = package.date()
    book, parts = _Workbook(package, main, out), package.links(main)
    for sheet in find_all(book.root, "sheets/sheet"):
        if sheet.get("state", "visible") == "visible":
            part, within = parts[link_id(sheet)], f"sheet {sheet.get('name')}"
            rows = list(book.rows(part, within))
            if first := next((row.number for row in rows if row.cells), None):
                out.add(f"# {sheet.get('name')}", "row", first, within)
                out.add("", "row", first, within)
            out.add_table(rows, "row", within)
            for drawing in map(package.optional, package.links(part, "drawing").values()):
                drawings.note_pictures(drawing, out, f" on {within}")
                for number, body in enumerate(drawing.iter("{*}txBody"), 1):
                    out.add(" ".join(drawings.paragraphs(body)), "text box", number, within)
            package.attach_embedded(part)


class _Workbook:
    def __init__(self, package: Package, main: str, out: Reading) -> None:
        self._package, self._out = package, out
        self.root = package.xml(main)
        self._epoch = MAC_EPOCH if attribute(find(self.root, "workbookPr"), "date1904") in _YES else WINDOWS_EPOCH
        self._strings = list(find_all(package.optional(package.linked(main, "sharedStrings")), "si"))
        styles = package.optional(package.linked(main, "styles"))
        own = {int(item.get("numFmtId")): item.get("formatCode") for item in find_all(styles, "numFmts/numFmt")}
        patterns, fonts = BUILTIN_FORMATS | own, dict(enumerate(find_all(styles, "fonts/font")))
        self._looks = {}
        for index, style in enumerate(find_all(styles, "cellXfs/xf")):
            font, pattern = fonts.get(int(style.get("fontId", 0))), int(style.get("numFmtId", 0))
            is_asian_date = 27 <= pattern <= 36 or 50 <= pattern <= 58
            colour = find(font, "color")
            is_white = attribute(colour, "rgb")[-6:].upper() == "FFFFFF" and style.get("fillId", "0") == "0"
            self._looks[str(index)] = _Look(
                _HIDING if is_white else patterns.get(pattern, "yyyy-mm-dd" if is_asian_date else "General"),
                value(font, "name"),
                is_on(find(font, "strike")),
                is_on(find(font, "b")),
            )

    def rows(self, part: str, within: str) -> Iterator[Row]:
        rows: dict[int, Row] = {}
        hidden: set[int] = set()
        number = uncalculated = 0
        tags = ("{*}col", "{*}row", "{*}mergeCell", "{*}control")
        for _, item in etree.iterparse(io.BytesIO(self._package.read(part)), tag=tags, resolve_entities=False):
            if item.tag.endswith("col") and item.get("hidden") in _YES:
                hidden.update(range(int(item.get("min")), min(int(item.get("max")), MAX_COLUMNS) + 1))
            elif item.tag.endswith("mergeCell"):
                self._merge(rows, item.get("ref"))
            elif item.tag.endswith("control"):
                self._tick(rows, item, part)
            elif item.tag.endswith("row"):
                number = int(item.get("r", number + 1))
                if item.get("hidden") not in _YES:
                    rows[number] = self._row(item, number, within)
                    uncalculated += sum(_is_uncalculated(formula.getparent()) for formula in item.iter("{*}f"))
                else:
                    rows[number] = Row([], -1)
                item.clear()
        if uncalculated:
            self._out.problems.append(f"{within} has formulas with no saved result; open it and save it again")
        for number, row in sorted(rows.items()):
            if number - 1 not in rows:
                yield Row([], number - 1)
            if row.number > 0:
                row.cells = [cell for column, cell in enumerate(row.cells, 1) if column not in hidden]
                yield row

    def _row(self, element: Element, number: int, within: str) -> Row:
        row, column = Row([], number, heading=True), 0
        for cell in element.iterchildren("{*}c"):
            column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
            look = self._looks.get(cell.get("s", "0"), _Look())
            if not len(cell) or not (text := self._text(cell, look)):
                continue
            if column <= MAX_COLUMNS:
                self._put(row, column, text)
                row.heading &= look.bold
            elif (problem := f"{within} was read up to column {MAX_COLUMNS:,}") not in self._out.problems:
                self._out.problems.append(problem)
        return row

    def _put(self, row: Row, column: int, text: str) -> None:
        missing = max(column - len(row.cells), 0)
        self._out.allowance.unpack(_CELL_BYTES * missing + len(text))
        row.cells += [""] * missing
        row.cells[column - 1] = text

    def _merge(self, rows: dict[int, Row], reference: str) -> None:
        left, top, right, bottom = range_boundaries(reference)
        if top in rows and (text := "".join(rows[top].cells[left - 1 : left])):
            for number in range(top, min(bottom, top + len(rows)) + 1):
                self._out.allowance.unpack(_CELL_BYTES)
                if number in rows and any(rows[number].cells):
                    for column in range(left, min(right, MAX_COLUMNS) + 1):
                        self._put(rows[number], column, text)

    def _tick(self, rows: dict[int, Row], control: Element, part: str) -> None:
        """A check box floats above the sheet. It is written into the cell at its top left corner."""
        state = self._package.optional(self._package.links(part).get(link_id(control), ""))
        corner = find(control, "controlPr/anchor/from")
        if state.get("objectType") in ("CheckBox", "Radio") and corner is not None:
            number, column = int(corner.findtext("{*}row")) + 1, min(int(corner.findtext("{*}col")) + 1, MAX_COLUMNS)
            row = rows.setdefault(number, Row([], number))
            before = "".join(row.cells[column - 1 : column])
            self._put(row, column, f"{before} {tick(state.get('checked') == 'Checked')}")

    def _text(self, cell: Element, look: _Look) -> str:
        kind, stored = cell.get("t", "n"), cell.findtext("{*}v") or ""
        if look.pattern == _HIDING:
            return ""
        if kind == "inlineStr" or (kind == "s" and stored):
            return symbols(_string(self._strings[int(stored)] if kind == "s" else find(cell, "is"), look), look.font)
        if look.struck or not stored:
            return ""
        if kind != "n":
            return ("TRUE" if stored in _YES else "FALSE") if kind == "b" else stored
        return _number(float(stored), look.pattern, self._epoch)


def _is_uncalculated(cell: Element) -> bool:
    return not cell.findtext("{*}v") and cell.get("t") != "str"


def _string(item: Element, look: _Look) -> str:
    text = "" if look.struck or item is None else item.findtext("{*}t") or ""
    for run in find_all(item, "r"):
        own, words = find(run, "rPr"), run.findtext("{*}t") or ""
        if not (look.struck if own is None else is_on(find(own, "strike"))):
            text += raised(words) if value(own, "vertAlign") == "superscript" else words
    return str(unescape(text))


def _number(number: float, pattern: str, epoch: datetime) -> str:
    if is_date_format(pattern) and 0 <= number < 2_958_466:  # the last day of 9999
        return shown_value(from_excel(number, epoch, timedelta=is_timedelta_format(pattern)), pattern)
    first = re.sub(r"[_*].", "", pattern.split(";")[0])
    digit = re.search(r"[0#?]", _UNIT.sub(lambda match: " " * len(match[0]), first))
    at = digit.start() if digit else 0
    before, after = ("".join(map("".join, _UNIT.findall(side))).strip() for side in (first[:at], first[at:]))
    if re.search(r"[0#],+(?![0#,])", first):  # Shown in thousands or millions, and given here in full.
        after = ""
    return f"{before}{' ' * before.isalpha()}{shown_value(number, first)} {after}".strip()
