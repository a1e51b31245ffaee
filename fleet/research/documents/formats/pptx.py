"""PowerPoint files: the slides that are shown, with their speaker notes."""

from collections.abc import Iterable, Iterator, Mapping

from fleet.research.documents.formats import drawings
from fleet.research.documents.formats.package import Element, Package, attribute, find, find_all, link_id, name
from fleet.research.documents.reading import Block, Reading
from fleet.research.documents.tables import Row, Table

_YES = ("1", "true")


def read(package: Package, out: Reading) -> None:
    main = package.linked("", "officeDocument", "ppt/presentation.xml")
    out.date, parts = package.date(), package.links(main)
    deck = package.xml(main)
    size = find(deck, "sldSz")
    for number, entry in enumerate(find_all(deck, "sldIdLst/sldId"), 1):
        slide = package.xml(part := parts[link_id(entry)])
        if slide.get("show", "1") not in _YES:
            continue
        shapes = [shape for shape in find(slide, "cSld/spTree") if not _is_beside(shape, size)]
        blocks = list(_shapes(shapes, package, package.links(part)))
        for shape in find_all(package.optional(package.linked(part, "notesSlide")), ".//sp"):
            if _role(shape) == "body" and (notes := " ".join(drawings.paragraphs(find(shape, "txBody")))):
                blocks.append(f"Speaker notes: {notes}")
        out.add_blocks([*blocks, ""], "slide", number)
        drawings.note_pictures(slide, out, f" on slide {number}")
        package.attach_embedded(part)


def _role(shape: Element) -> str:
    return attribute(find(shape, "nvSpPr/nvPr/ph"), "type")


def _is_beside(shape: Element, slide_size: Element) -> bool:
    """Whether it is wholly off the slide, where people park old text."""
    frame = find(shape, "*/xfrm")
    for axis in "xy":
        start, length = attribute(find(frame, "off"), axis, "0"), attribute(find(frame, "ext"), f"c{axis}", "0")
        if float(start) + float(length) < 0 or float(start) > float(attribute(slide_size, f"c{axis}", "inf")):
            return True
    return False


def _shapes(group: Iterable[Element], package: Package, links: Mapping[str, str]) -> Iterator[Block]:
    for shape in sorted(group, key=lambda shape: _role(shape) not in ("title", "ctrTitle")):
        if attribute(shape.find("*/{*}cNvPr"), "hidden") in _YES or _role(shape) == "sldNum":
            continue
        if name(shape) in ("grpSp", "AlternateContent", "Choice"):
            yield from _shapes(shape, package, links)
        yield from drawings.paragraphs(find(shape, "txBody"))
        for content in shape.iterfind("{*}graphic/{*}graphicData/*"):
            if name(content) == "tbl":
                yield _table(content)
            elif name(content) in ("chart", "relIds"):
                yield from drawings.graphic(content, package, links)


def _table(element: Element) -> Table:
    table: Table = []
    for row in find_all(element, "tr"):
        cells: list[str] = []
        for cell in find_all(row, "tc"):
            if cell.get("hMerge") in _YES and cells:
                cells.append(cells[-1])
            elif cell.get("vMerge") in _YES and table:
                cells.append("".join(table[-1].cells[len(cells) : len(cells) + 1]))
            else:
                cells.append(" ".join(drawings.paragraphs(find(cell, "txBody"))))
        table.append(Row(cells))
    return table
