"""OpenDocument text, as it reads with every tracked change accepted."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from fleet.research.documents.document import Unreadable
from fleet.research.documents.formats.drawings import LARGE_PICTURE
from fleet.research.documents.formats.package import Element, Package, attribute, find, find_all, name
from fleet.research.documents.inline import numeral, raised, tick
from fleet.research.documents.reading import Block, Reading
from fleet.research.documents.tables import MAX_COLUMNS, Row, Table, flattened

_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72}
_MAY_BE_SHADED = ("table-cell", "frame", "custom-shape", "section", "master-page")
# Removed text, comments, descriptions of pictures, a number as last shown, and an index's template.
_NOT_TEXT = frozenset(["tracked-changes", "annotation", "title", "desc", "number", "forms", "table-of-content-source"])


def read(package: Package, out: Reading) -> None:
    if b"encryption-data" in (package.read("META-INF/manifest.xml") if "META-INF/manifest.xml" in package else b""):
        raise Unreadable("it needs a password")
    out.date = package.date()
    content, shared = package.xml("content.xml"), package.optional("styles.xml")
    if (body := find(content, "body/text")) is None:
        raise Unreadable("it is an OpenDocument file but no text; save it as XLSX, PPTX or PDF")
    text = _Text(out, shared, content)
    blocks = list(text.blocks(body))
    margins = [flattened(text.blocks(margin)).strip() for margin in shared.iterfind("{*}master-styles/*/*")]
    out.add_blocks([*blocks, *text.notes, *filter(None, dict.fromkeys(margins))], "paragraph")
    if count := sum(map(_is_unread, body.iter("{*}frame"))):
        out.problems.append(f"its large pictures or embedded objects ({count}) were not read")


def _is_unread(frame: Element) -> bool:
    sides = [re.fullmatch(r"([\d.]+)(in|cm|mm|pt)", attribute(frame, side)) for side in ("width", "height")]
    area = math.prod(float(side[1]) / _PER_INCH[side[2]] if side else 0 for side in sides)
    kinds = set(map(name, frame))
    return bool(kinds & {"object", "object-ole"}) or ("image" in kinds and area > LARGE_PICTURE)


class _Text:
    def __init__(self, out: Reading, *roots: Element) -> None:
        self._allowance = out.allowance

        def named(key: str, *tags: str) -> dict[str, Element]:
            return {attribute(item, key): item for root in roots for item in root.iter(*tags)}

        self._styles = named("name", "{*}style")
        self._lists = named("name", "{*}list-style")
        self._outline = next(roots[0].iter("{*}outline-style"), None)
        self._controls = named("id", "{*}checkbox", "{*}radio", "{*}text", "{*}textarea", "{*}combobox", "{*}listbox")
        self._counts: dict[Element, dict[int, int]] = defaultdict(dict)  # by the style of the list
        self._floating: list[Block] = []
        self.notes: list[str] = []

    def blocks(self, element: Element, style: Element = None, depth: int = 0) -> Iterator[Block]:
        """``style`` and ``depth`` are those of the list around ``element``."""
        for child in _live(element):
            tag = name(child)
            if tag in ("p", "h"):
                outer, self._floating = self._floating, []
                text = self._inline(child, {})
                if tag == "h" and not depth and attribute(child, "is-list-header") != "true":
                    text = self._label(self._outline, int(attribute(child, "outline-level", "1")), child) + text
                floating, self._floating = self._floating, outer
                yield from [text, *floating]
            elif tag == "table":
                yield self._table(child)
            elif tag == "list":
                yield from self._list(child, self._lists.get(attribute(child, "style-name"), style), depth + 1)
            else:
                yield from self.blocks(child, style, depth)

    def _list(self, element: Element, style: Element, depth: int) -> Iterator[Block]:
        style = self._outline if style is None else style
        goes_on = attribute(element, "continue-numbering") == "true" or attribute(element, "continue-list")
        if depth == 1 and not goes_on:
            self._counts.pop(style, None)
        for item in element:
            is_numbered = name(item) == "list-item" and len(item) and name(item[0]) != "list"
            label = self._label(style, depth, item) if is_numbered else ""
            for block in self.blocks(item, style, depth):
                yield label + block if isinstance(block, str) and block.strip() else block
                label = ""

    def _label(self, style: Element, depth: int, item: Element) -> str:
        levels = {int(attribute(level, "level", "0")): level for level in (() if style is None else style)}
        if (level := levels.get(depth)) is None or not attribute(level, "num-format"):
            return "• " if level is not None and name(level).endswith("bullet") else ""
        first = {at: int(attribute(each, "start-value", "1")) for at, each in levels.items()}
        counts = {at: self._counts[style].get(at, first.get(at, 1) - (at == depth)) for at in levels if at <= depth}
        counts[depth] = int(attribute(item, "start-value") or counts[depth] + 1)
        self._counts[style] = counts
        shown = [at for at in sorted(counts) if at > depth - int(attribute(level, "display-levels", "1"))]
        number = ".".join(numeral(counts[at], attribute(levels[at], "num-format")) for at in shown)
        return f"{attribute(level, 'num-prefix')}{number}{attribute(level, 'num-suffix')} "

    def _table(self, element: Element) -> Table:
        table: Table = []
        spans: dict[int, str] = {}  # by column, the text of the last cell to reach it
        for row in element.xpath("(.|*)/*[local-name()='table-row']"):
            cells: list[str] = []
            for cell in row:
                text = flattened(self.blocks(cell))
                for _ in range(min(int(attribute(cell, "number-columns-repeated", "1")), MAX_COLUMNS - len(cells))):
                    if name(cell) == "table-cell":
                        width = min(int(attribute(cell, "number-columns-spanned", "1")), MAX_COLUMNS)
                        spans |= dict.fromkeys(range(len(cells), len(cells) + width), text)
                    cells.append(spans.get(len(cells), ""))
            table.append(Row(self._allowance.spread(cells), heading=name(row.getparent()) == "table-header-rows"))
        return table

    def _look(self, style_name: str, steps: int = 20) -> dict[str, str]:
        if (style := self._styles.get(style_name)) is None or not steps:
            return {}
        own = {key.rpartition("}")[2]: v for item in style for key, v in item.items()}
        return self._look(attribute(style, "parent-style-name"), steps - 1) | own

    def _inline(self, element: Element, inherited: dict[str, str]) -> str:
        look = inherited | self._look(attribute(element, "style-name"))
        is_seen = look.get("display") != "none" and look.get("text-line-through-style", "none") == "none"
        if look.get("color") == "#ffffff" and look.get("background-color", "transparent") == "transparent":
            is_seen = is_seen and any(name(outer) in _MAY_BE_SHADED for outer in element.iterancestors())
        is_raised = look.get("text-position", "0")[0] not in "0-" and not look["text-position"].startswith("sub")

        def own(text: str | None) -> str:
            return "" if not (text and is_seen) else raised(text) if is_raised else text

        if any(attribute(field, "is-hidden") == "true" for field in find_all(element, "hidden-paragraph")):
            return ""
        text, live = own(element.text), set(_live(element))
        for child in element:
            tag = name(child) if child in live else ""
            if tag in ("s", "tab", "line-break"):
                text += own(" ")
            elif tag == "note" and is_seen:
                self.notes.append(f"[note {len(self.notes) + 1}] {flattened(self.blocks(child))}")
                text += f"[note {len(self.notes)}]"
            elif tag in ("frame", "custom-shape", "g"):
                self._floating += list(self.blocks(child))
            elif tag == "control":
                text += own(_form_value(self._controls.get(attribute(child, "control"))))
            elif tag == "fieldmark" and attribute(child, "type").endswith("FORMCHECKBOX"):
                text += own(tick(any(attribute(setting, "value") == "true" for setting in child)))
            elif tag:
                text += self._inline(child, look)
            text += own(child.tail)
        return text


def _live(element: Element) -> Iterator[Element]:
    for child in element:
        is_hidden = attribute(child, "display") == "none" or attribute(child, "is-hidden") == "true"
        if name(child) not in _NOT_TEXT and not is_hidden and attribute(child, "showing-place-holder") != "true":
            yield child


def _form_value(control: Element) -> str:
    if control is not None and name(control) in ("checkbox", "radio"):
        checked = attribute(control, "current-state") == "checked" or attribute(control, "current-selected") == "true"
        return f"{tick(checked)} {attribute(control, 'label')}"
    chosen = (option for option in find_all(control, "option") if attribute(option, "current-selected") == "true")
    return attribute(control, "current-value") or ", ".join(attribute(option, "label") for option in chosen)
