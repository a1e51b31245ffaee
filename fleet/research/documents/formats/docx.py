"""Word files, as they read with every tracked change accepted."""

from collections.abc import Iterator
from itertools import groupby

from fleet.research.documents.formats import drawings
from fleet.research.documents.formats.package import Element, Package, attribute, find, find_all, is_on, name, value
from fleet.research.documents.formats.word_styles import Numbering, Styles, children
from fleet.research.documents.inline import raised, symbols, tick
from fleet.research.documents.reading import Block, Reading
from fleet.research.documents.tables import MAX_COLUMNS, Row, Table, flattened

# Layout, removed text, a second copy for older programs, and the reading aid above Japanese text.
_NOT_TEXT = frozenset(["pPr", "rPr", "sdtPr", "tblPr", "tcPr", "del", "moveFrom", "Fallback", "rt"])
_CHARACTERS = {"tab": " ", "ptab": " ", "br": " ", "cr": " ", "noBreakHyphen": "-"}
_NOTES = {"footnoteReference": "footnote", "endnoteReference": "endnote"}


def read(package: Package, out: Reading) -> None:
    main = package.linked("", "officeDocument", "word/document.xml")
    out.date = package.date()
    out.add_blocks(_Word(package, main, out).everything(), "paragraph")
    package.attach_embedded(main)


class _Word:
    def __init__(self, package: Package, main: str, out: Reading) -> None:
        self._package, self._main, self._out = package, main, out
        self._styles = Styles(package.optional(package.linked(main, "styles", "word/styles.xml")))
        numbering = package.optional(package.linked(main, "numbering", "word/numbering.xml"))
        self._numbering = Numbering(numbering, self._styles)
        self._links = package.links(main)
        self._notes: dict[tuple[str, str], int] = {}  # the numbers of those that live text refers to
        self._floating: list[Block] = []  # text boxes and charts, which follow the paragraph that anchors them

    def everything(self) -> Iterator[Block]:
        body = self._package.xml(self._main)
        yield from self._blocks(body)
        drawings.note_pictures(body, self._out)
        for kind in _NOTES.values():
            part = self._package.linked(self._main, f"{kind}s", f"word/{kind}s.xml")
            for note in self._package.optional(part):
                if number := self._notes.get((kind, attribute(note, "id"))):
                    yield f"[note {number}] {flattened(self._blocks(note))}"
        margins = [part for kind in ("header", "footer") for part in self._package.links(self._main, kind).values()]
        texts = (flattened(self._blocks(self._package.optional(part))).strip() for part in sorted(margins))
        yield from filter(None, dict.fromkeys(texts))

    def _live(self, element: Element) -> Iterator[Element]:
        for child in element:
            is_prompt = name(child) == "sdt" and is_on(find(child, "sdtPr/showingPlcHdr"))  # "Click here to enter"
            if name(child) not in _NOT_TEXT and not (is_prompt and find(child, "sdtContent/tc") is None):
                yield child

    def _within(self, element: Element, *tags: str) -> Iterator[Element]:
        for child in self._live(element):
            yield from [child] if name(child) in tags else self._within(child, *tags)

    def _blocks(self, element: Element) -> Iterator[Block]:
        for child in self._within(element, "p", "tbl"):
            if name(child) == "tbl":
                yield from self._table(child)
                continue
            outer, self._floating = self._floating, []
            text = self._paragraph(child)
            floating, self._floating = self._floating, outer
            yield text
            yield from floating

    def _table(self, element: Element) -> Iterator[Block]:
        table: Table = []
        for row in self._within(element, "tr"):
            if find(row, "trPr/del") is not None:
                continue
            cells = [""] * min(int(value(row, "trPr/gridBefore", "0")), MAX_COLUMNS)
            contents = [(cell, list(self._blocks(cell))) for cell in self._within(row, "tc")]
            if len(contents) == 1 and len(contents[0][1]) > 1:  # a frame around paragraphs
                yield from [table, *contents[0][1]]
                table = []
                continue
            for cell, blocks in contents:
                text, merge = flattened(blocks), find(cell, "tcPr/vMerge")
                if merge is not None and attribute(merge, "val") != "restart" and table:
                    text = "".join(table[-1].cells[len(cells) : len(cells) + 1])
                cells += [text] * max(min(int(value(cell, "tcPr/gridSpan", "1")), MAX_COLUMNS - len(cells)), 1)
            runs = [run for run in find_all(row, ".//r") if find(run, "t") is not None]
            is_bold = bool(runs) and all(is_on(find(run, "rPr/b")) for run in runs)
            table.append(Row(self._out.allowance.spread(cells), heading=is_bold or is_on(find(row, "trPr/tblHeader"))))
        yield table

    def _paragraph(self, paragraph: Element) -> str:
        properties = find(paragraph, "pPr")
        style = value(properties, "pStyle")
        inherited = self._styles.settings(style, "rPr")
        is_shaded = "shd" in self._styles.settings(style, "pPr") | children(properties)
        on_paper = name(paragraph.getparent()) == "body" and not is_shaded
        pieces = []
        for run in self._within(paragraph, "r", "sSup", "f"):
            own = children(find(run, "rPr"))
            look = inherited | self._styles.settings(attribute(own.get("rStyle"), "val"), "rPr") | own
            if not _is_unseen(look, on_paper):
                is_raised = attribute(look.get("vertAlign"), "val") == "superscript"
                pieces.append((is_raised, symbols(self._run(run), attribute(look.get("rFonts"), "ascii"))))
        groups = ((up, "".join(text for _, text in group)) for up, group in groupby(pieces, lambda piece: piece[0]))
        text = "".join(raised(text) if up else text for up, text in groups)
        mark = inherited | children(find(properties, "rPr"))
        if not text.strip() and ("del" in mark or "moveFrom" in mark or is_on(mark.get("vanish"))):
            return ""  # Word gives such a paragraph no number.
        label = self._numbering.label(properties)
        return f"{label} {text}" if label and text.strip() else text

    def _run(self, run: Element) -> str:
        if name(run) in ("sSup", "f"):  # a power or a fraction in an equation
            operands = ("".join(part.itertext()) for part in run if not name(part).endswith("Pr"))
            return ("/" if name(run) == "f" else "^").join(operands)
        text = ""
        for child in self._live(run):
            tag = name(child)
            if tag == "t":
                text += child.text or ""
            elif tag in _CHARACTERS:
                text += _CHARACTERS[tag]
            elif tag == "sym":
                text += symbols(chr(int(attribute(child, "char", "20"), 16)), attribute(child, "font"))
            elif tag in _NOTES:
                text += f"[note {self._notes.setdefault((_NOTES[tag], attribute(child, 'id')), len(self._notes) + 1)}]"
            elif tag == "fldChar":
                text += _form_value(find(child, "ffData"))
            elif tag == "ruby":
                text += "".join(map(self._run, self._within(child, "r")))
            else:
                for inner in self._within(child, "txbxContent", "chart", "relIds", "textpath"):
                    if name(inner) == "txbxContent":
                        self._floating += list(self._blocks(inner))
                    elif name(inner) == "textpath":  # a watermark, such as DRAFT
                        self._floating.append(attribute(inner, "string"))
                    else:
                        self._floating += drawings.graphic(inner, self._package, self._links)
        return text


def _is_unseen(look: dict[str, Element], on_paper: bool) -> bool:
    is_white = attribute(look.get("color"), "val").upper() == "FFFFFF" and not look.keys() & {"shd", "highlight"}
    is_tiny = attribute(look.get("sz"), "val") in ("1", "2")  # in half points
    return any(is_on(look.get(key)) for key in ("strike", "dstrike", "vanish")) or is_tiny or (is_white and on_paper)


def _form_value(field: Element) -> str:
    if (box := find(field, "checkBox")) is not None:
        states = children(box)
        return tick(is_on(states.get("checked", states.get("default"))))
    options = [attribute(option, "val") for option in find_all(field, "ddList/listEntry")]
    chosen = int(value(field, "ddList/result") or value(field, "ddList/default", "0"))
    return "".join(options[chosen : chosen + 1])
