"""DrawingML, in which Office files keep the text of shapes, charts and diagrams."""

from collections.abc import Iterator, Mapping

from fleet.research.documents.formats.package import Element, Package, attribute, find, find_all, link_id, name
from fleet.research.documents.inline import numeral, raised
from fleet.research.documents.reading import Block, Reading
from fleet.research.documents.tables import Row

LARGE_PICTURE = 20  # square inches, which is more than any logo
_PER_INCH = 914_400
_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def paragraphs(body: Element) -> Iterator[str]:
    counts: dict[int, int] = {}
    for paragraph in find_all(body, "p"):
        text = ""
        for run in paragraph:
            look, words = find(run, "rPr"), " " if name(run) == "br" else run.findtext("{*}t") or ""
            if attribute(look, "strike", "noStrike") == "noStrike":
                text += raised(words) if attribute(look, "baseline", "0")[0] not in "0-" else words
        if not text.strip():
            continue
        depth, numbered = int(attribute(find(paragraph, "pPr"), "lvl", "0")), find(paragraph, "pPr/buAutoNum")
        counts = {at: count for at, count in counts.items() if at < depth + (numbered is not None)}
        if numbered is not None:
            counts[depth] = counts.get(depth, int(attribute(numbered, "startAt", "1")) - 1) + 1
            text = f"{numeral(counts[depth], _NUMERALS.get(attribute(numbered, 'type')[:7], '1'))}. {text}"
        yield text


def graphic(reference: Element, package: Package, links: Mapping[str, str]) -> list[Block]:
    """The text of a SmartArt diagram, or a chart's titles and its figures as a table."""
    root = package.optional(links.get(link_id(reference) or link_id(reference, "dm"), ""))
    blocks: list[Block] = [text for body in root.iter("{*}t", "{*}rich") for text in paragraphs(body)]
    for series in root.iter("{*}ser"):
        labels, values = _points(series, "cat") or _points(series, "xVal"), _points(series, "val")
        header = Row(["Category", " ".join(_points(series, "tx").values()) or "Value"], heading=True)
        points = (values or _points(series, "yVal")).items()
        blocks.append([header, *(Row([labels.get(index, ""), figure]) for index, figure in points)])
    return blocks


def note_pictures(root: Element, out: Reading, where: str = "") -> None:
    """A large picture may be a scanned page or a screenshot of a table, so the file is not read in full."""
    sizes = (find(picture, "spPr/xfrm/ext") for picture in root.iter("{*}pic"))
    areas = (int(attribute(size, "cx", "0")) * int(attribute(size, "cy", "0")) for size in sizes)
    if count := sum(area > LARGE_PICTURE * _PER_INCH**2 for area in areas):
        out.problems.append(
            f"{count} large picture{'s' * (count > 1)}{where} {'were' if count > 1 else 'was'} not read"
        )


def _points(series: Element, axis: str) -> dict[str, str]:
    return {point.get("idx"): point.findtext("{*}v") or "" for point in find_all(find(series, axis), ".//pt")}
