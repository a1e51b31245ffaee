"""An XLSX file as the archive of XML parts that it is.

openpyxl drops what it does not know when it saves, such as charts, form controls and lists that refer to other
sheets. Here only the cells that are set change, and every other part is copied byte for byte.
"""

import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from lxml import etree
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter
from openpyxl.worksheet.cell_range import CellRange

from fleet.core.errors import FleetError
from fleet.research.documents.text import clean

MAX_PART_BYTES = 50 * 2**20
MAX_CELL_CHARS = 32_767
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_TRUE = ("1", "true")


def covers(area: CellRange, line: int, column: int) -> bool:
    """Here lines count from 1, as they are shown, and columns from 0."""
    return bool(area.min_row <= line <= area.max_row and area.min_col <= column + 1 <= area.max_col)


class Package:
    def __init__(self, path: Path) -> None:
        self._path, self._archive = path, zipfile.ZipFile(path)
        self._trees: dict[str, Any] = {}
        self._changed: set[str] = set()
        self._book = next(part for kind, part in self._related("").values() if kind == "officeDocument")
        related = self._related(self._book)
        self._styles = next((part for kind, part in related.values() if kind == "styles"), None)
        self.sheets: dict[str, str] = {
            sheet.get("name"): related[next(value for key, value in sheet.items() if key.endswith("}id"))][1]
            for sheet in self.tree(self._book).iterfind("{*}sheets/{*}sheet")
        }

    def __enter__(self) -> "Package":
        return self

    def __exit__(self, *exception: object) -> None:
        self._archive.close()

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the name of each part that ``part`` refers to, by id."""
        folder, name = posixpath.split(part)
        return {
            link.get("Id"): (
                link.get("Type").rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, link.get("Target"))).lstrip("/"),
            )
            for link in self.tree(posixpath.join(folder, "_rels", f"{name}.rels")).iterfind("{*}Relationship")
        }

    def tree(self, part: str) -> Any:
        if part not in self._trees:
            if self._archive.getinfo(part).file_size > MAX_PART_BYTES:
                raise FleetError(
                    f"{self._path} has a sheet of more than {MAX_PART_BYTES // 2**20} MB. Leave out --fill."
                )
            self._trees[part] = etree.fromstring(self._archive.read(part), etree.XMLParser(resolve_entities=False))
        return self._trees[part]

    def merges(self, sheet: str) -> list[CellRange]:
        """Found without parsing the sheet, which may be very large."""
        found: dict[bytes, None] = {}
        with self._archive.open(self.sheets[sheet]) as part:
            # Each piece ends at a tag's end, so no reference is cut in two.
            rest = b""
            while piece := part.read(2**20):
                whole, _, rest = (rest + piece).rpartition(b">")
                found |= dict.fromkeys(_MERGE.findall(whole))
        return [CellRange(reference.decode()) for reference in found]

    def defined_name(self, name: str) -> str | None:
        names = self.tree(self._book).iterfind("{*}definedNames/{*}definedName")
        return next((str(each.text) for each in names if each.get("name").casefold() == name.casefold()), None)

    @cached_property
    def bold_styles(self) -> set[str]:
        if self._styles is None:
            return set()
        styles = self.tree(self._styles)
        weights = [font.find("{*}b") for font in styles.iterfind("{*}fonts/{*}font")]
        bold = {str(n) for n, weight in enumerate(weights) if weight is not None and weight.get("val", "1") in _TRUE}
        return {str(n) for n, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")) if style.get("fontId") in bold}

    @cached_property
    def fills(self) -> dict[str, str]:
        """By style."""
        styles = self.tree(self._styles).iterfind("{*}cellXfs/{*}xf") if self._styles else ()
        return {str(n): style.get("fillId", "0") for n, style in enumerate(styles)}

    @property
    def is_signed(self) -> bool:
        return any(name.startswith("_xmlsignatures/") for name in self._archive.namelist())

    def touch(self, part: str) -> None:
        self._changed.add(part)

    def save(self, path: Path) -> None:
        # Formulas that count the answers hold their old results until they are calculated again.
        calculation = self.tree(self._book).find("{*}calcPr")
        if self._changed and calculation is not None and calculation.get("fullCalcOnLoad") not in _TRUE:
            calculation.set("fullCalcOnLoad", "1")
            self.touch(self._book)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as copy:
            for name in self._archive.namelist():
                with copy.open(name, "w") as target, self._archive.open(name) as source:
                    if name in self._changed:
                        target.write(etree.tostring(self.tree(name), encoding="UTF-8", standalone=True))
                    else:
                        shutil.copyfileobj(source, target)


class Worksheet:
    def __init__(self, package: Package, name: str) -> None:
        self._package, self._part = package, package.sheets[name]
        self._root = package.tree(self._part)
        self._rows: dict[int, Any] = {}
        self._cells: dict[tuple[int, int], Any] = {}
        line = 0
        for row in self._root.iterfind("{*}sheetData/{*}row"):
            line, column = int(row.get("r", line + 1)), -1
            self._rows[line] = row
            for cell in row.iterfind("{*}c"):
                column = coordinate_to_tuple(cell.get("r"))[1] - 1 if cell.get("r") else column + 1
                cell.set("r", f"{get_column_letter(column + 1)}{line}")
                self._cells[line, column] = cell

    def hides_row(self, line: int) -> bool:
        return line in self._rows and self._rows[line].get("hidden") in _TRUE

    def hides_column(self, column: int) -> bool:
        return self._of_column(column, "hidden") in _TRUE

    def _of_column(self, column: int, attribute: str) -> str | None:
        spans = self._root.iterfind("{*}cols/{*}col")
        return next((c.get(attribute) for c in spans if int(c.get("min")) <= column + 1 <= int(c.get("max"))), None)

    def has_formula(self, line: int, column: int) -> bool:
        return (line, column) in self._cells and self._cells[line, column].find("{*}f") is not None

    def is_bold(self, line: int, column: int) -> bool:
        return (line, column) in self._cells and self._cells[line, column].get("s") in self._package.bold_styles

    def shading(self, line: int, column: int) -> str:
        """The same for cells of one colour, and "0" for none."""
        cell = self._cells.get((line, column))
        return "0" if cell is None else self._package.fills.get(cell.get("s"), "0")

    def drop_downs(self) -> Iterator[tuple[CellRange, str]]:
        """Each area with the formula of its list. Excel keeps those that refer to other sheets in an extension."""
        for rule in self._root.iter("{*}dataValidation"):
            if rule.get("type") == "list" and (formula := rule.find("{*}formula1")) is not None:
                for area in (rule.get("sqref") or rule.findtext("{*}sqref")).split():
                    whole_columns = re.sub(r"^([A-Z]+):([A-Z]+)$", r"\g<1>1:\g<2>1048576", area)
                    yield CellRange(whole_columns), "".join(formula.itertext()).strip()

    def set(self, line: int, column: int, value: str | float) -> None:
        """Text is stored as text, so it cannot run. The cell keeps its style."""
        cell = self._cells[line, column] if (line, column) in self._cells else self._new_cell(line, column)
        namespace = cell.tag.removesuffix("c")
        cell[:] = []
        cell.attrib.pop("t", None)
        if not isinstance(value, str):
            etree.SubElement(cell, f"{namespace}v").text = repr(value)
        elif value:
            cell.set("t", "inlineStr")
            text = etree.SubElement(etree.SubElement(cell, f"{namespace}is"), f"{namespace}t")
            text.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
            escaped = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", clean(value)[:MAX_CELL_CHARS])
            text.text = escaped.replace("\uffff", "")
        self._package.touch(self._part)

    def _new_cell(self, line: int, column: int) -> Any:
        row = self._rows[line]
        cell = row.makeelement(row.tag.removesuffix("row") + "c", r=f"{get_column_letter(column + 1)}{line}")
        if style := row.get("s") if row.get("customFormat") in _TRUE else self._of_column(column, "style"):
            cell.set("s", style)
        row.insert(sum((line, left) in self._cells for left in range(column)), cell)
        self._cells[line, column] = cell
        return cell
