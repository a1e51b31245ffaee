"""A web page's visible text, a block to a line, placed by the line of the file where the block starts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import cssselect2
import tinycss2
from lxml import etree

from fleet.research.documents.document import Unreadable
from fleet.research.documents.formats.package import Element
from fleet.research.documents.inline import numeral, raised, tick
from fleet.research.documents.reading import Block, Reading
from fleet.research.documents.tables import MAX_COLUMNS, Row, Table, flattened
from fleet.research.documents.text import decode

_UNSEEN = {"script", "style", "template", "svg", "nav", "noscript", "del", "s", "strike", "datalist", "rt", "iframe"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_SPACED = _HEADINGS | {"p", "pre", "dl", "table", "section", "article", "blockquote", "title"}
_BLOCKS = _SPACED | {"div", "br", "hr", "li", "tr", "td", "th", "dt", "dd", "ul", "ol", "caption", "header", "footer"}
_BLOCKS |= {"main", "aside", "figure", "figcaption", "details", "summary", "address", "fieldset", "legend", "center"}
_HIDING = {
    "display": "none",
    "visibility": "hidden|collapse",
    "opacity": r"0(\.0*)?%?",
    "font-size": r"0(\.0*)?[a-z%]*",
    "color": r"white|#fff(fff)?|rgb\( *255, *255, *255 *\)",
    "left": r"-\d{4,}px",
    "text-decoration": ".*line-through.*",
    "text-decoration-line": ".*line-through.*",
}
_CHARSET = re.compile(rb"""<meta[^>]{0,200}charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_UNIT = "HTML line"


def read(data: bytes, out: Reading) -> None:
    declared = _CHARSET.search(data, 0, 4096)
    for number, block in blocks(decode(data, declared[1].decode() if declared else ""), out):
        if isinstance(block, str):
            out.add(block, _UNIT, number)
        else:
            out.add_table(block, _UNIT)


def blocks(html: str, out: Reading) -> list[tuple[int, Block]]:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    root = etree.fromstring(html.encode(errors="replace"), parser) if html.strip() else None
    if any(error.level_name == "FATAL" for error in parser.error_log):
        raise Unreadable("it is damaged HTML")
    if root is None:
        return []
    unseen = _unseen(root, on_white=not re.search(r"(?i)background|bgcolor|stylesheet|@import", html))
    # Old pages leave these open by the hundred, which would nest them too deeply to walk.
    for element in root.iter("font", "b", "i", "u"):
        element.tag = element.tag if element in unseen else "plain"
    etree.strip_tags(root, "plain")
    return _Flow(unseen, out).of(root)


@dataclass
class _Flow:
    unseen: set[Element]
    out: Reading
    blocks: list[tuple[int, Block]] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    prefix: str = ""
    """The number of a list's item or the mark of a heading, until its text comes."""
    line: int = 0

    def of(self, element: Element) -> list[tuple[int, Block]]:
        self._inside(element)
        self._end_block()
        return self.blocks

    def _inside(self, element: Element) -> None:
        self._write(element.text, element)
        step = -1 if "reversed" in element.attrib else 1
        number = _whole(element.get("start"), len(element) if step < 0 else 1)
        for child in element:
            if child not in self.unseen:
                label = "• " if child.tag == "li" else ""
                if child.tag == "li" and element.tag == "ol":
                    number = _whole(child.get("value"), number)
                    label, number = f"{numeral(number, element.get('type', '1'))}. ", number + step
                self._element(child, label)
            self._write(child.tail, child)

    def _element(self, element: Element, label: str) -> None:
        tag = element.tag
        if tag in _BLOCKS:
            # A term belongs with its definition, so no gap opens between them.
            self._end_block(gap=tag in _HEADINGS or tag == "dl")
            self.prefix = label or ("# " if tag in _HEADINGS else self.prefix)
        if tag == "table" and _holds_data(element):
            for caption in element.iterchildren("caption"):
                self._element(caption, "")
            self.blocks.append((element.sourceline, self._table(element)))
        elif tag in ("input", "select"):
            self._write(f" {_form_value(element)} ", element)
        elif tag == "sup":
            self._write(raised(self._text(element)), element)
        else:
            self._inside(element)
        if tag in _BLOCKS:
            self._end_block(gap=tag in _SPACED, verbatim=tag == "pre")
            self.prefix = "" if label or tag in _HEADINGS else self.prefix

    def _text(self, element: Element) -> str:
        return flattened(block for _, block in _Flow(self.unseen, self.out).of(element))

    def _table(self, element: Element) -> Table:
        table: Table = []
        reaching: dict[int, tuple[int, str]] = {}  # by column, the last row and the text of a cell from above
        for index, row in enumerate(row for row in element.iter("tr") if row not in self.unseen):
            cells = {column: text for column, (last, text) in reaching.items() if last >= index}
            own, column = list(row.iterchildren("td", "th")), 0
            for cell in own:
                text = "" if cell in self.unseen else self._text(cell)
                for _ in range(min(max(_whole(cell.get("colspan"), 1), 1), MAX_COLUMNS - len(cells))):
                    while column in cells:
                        column += 1
                    cells[column], reaching[column] = text, (index + _whole(cell.get("rowspan"), 1) - 1, text)
            texts = self.out.allowance.spread([cells.get(at, "") for at in range(max(cells, default=-1) + 1)])
            is_heading = row.getparent().tag == "thead" or all(cell.tag == "th" for cell in own)
            table.append(Row(texts, row.sourceline, is_heading))
        return table

    def _write(self, text: str | None, element: Element) -> None:
        if text:
            self.line = self.line or (element.sourceline if text.strip() else 0)
            self.pieces.append(text)

    def _end_block(self, gap: bool = False, verbatim: bool = False) -> None:
        if self.line:
            text = "".join(self.pieces).replace("¶", "")
            self.blocks.append((self.line, self.prefix + (text.strip("\n") if verbatim else " ".join(text.split()))))
            self.prefix = ""
        if gap and self.blocks and self.blocks[-1][1]:
            number, last = self.blocks[-1]
            self.blocks.append((number if isinstance(last, str) else last[-1].number, ""))
        self.pieces, self.line = [], 0


def _whole(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,9}", text) else default


def _holds_data(table: Element) -> bool:
    """Older pages and most mail use tables to place their blocks."""
    is_layout = table.get("role") == "presentation" or table.find(".//table") is not None
    return not is_layout and any(len(row) > 1 for row in table.iter("tr")) and table.find(".//h1") is None


def _form_value(control: Element) -> str:
    if control.tag == "select":
        return ", ".join("".join(option.itertext()) for option in control.iterfind(".//option[@selected]"))
    kind = control.get("type", "text").lower()
    if kind in ("checkbox", "radio"):
        return tick("checked" in control.attrib)
    return "" if kind in ("hidden", "password", "submit", "button", "reset") else control.get("value", "")


def _unseen(root: Element, on_white: bool) -> set[Element]:
    """The elements that a browser would hide or strike, by their tags, their own style or the page's style sheets."""
    matcher, has_rules = cssselect2.Matcher(), False
    for sheet in root.iter("style"):
        for rule in tinycss2.parse_stylesheet(sheet.text or "") if sheet.get("media") != "print" else ():
            if rule.type == "qualified-rule" and (settings := dict(_settings(rule.content))):
                with suppress(cssselect2.SelectorError):
                    for selector in cssselect2.compile_selector_list(rule.prelude):
                        matcher.add_selector(selector, settings)
                        has_rules = True
    styles: dict[Element, dict[str, str]] = {}
    for wrapped in cssselect2.ElementWrapper.from_html_root(root).iter_subtree() if has_rules else ():
        rules = (settings for _, _, pseudo, settings in matcher.match(wrapped) if not pseudo)
        styles[wrapped.etree_element] = {key: value for settings in rules for key, value in settings.items()}
    unseen: set[Element] = set()
    for element in root.iter():
        style = styles.get(element, {}) | dict(_settings(element.get("style")))
        if len(element):  # A size of nothing is a layout trick on a container, whose children set their own.
            style.pop("font-size", None)
        if not on_white or len(element):
            style.pop("color", None)
        is_hidden = element.tag in _UNSEEN or "hidden" in element.attrib or element.get("role") == "navigation"
        is_hidden = is_hidden or any(re.fullmatch(_HIDING[key], value) for key, value in style.items())
        # A page hides its whole body only until a script has run.
        if (is_hidden and element.tag not in ("html", "body")) or element.getparent() in unseen:
            unseen.add(element)
    return unseen


def _settings(declarations: object) -> Iterator[tuple[str, str]]:
    for item in tinycss2.parse_blocks_contents(declarations) if declarations else ():
        if item.type == "declaration" and item.lower_name in _HIDING:
            yield item.lower_name, tinycss2.serialize(item.value).strip().lower()
