"""Finds a page's columns and tables from the white gutters between its fragments.

Lines that share a gutter are either columns of prose, read one after the other, or a table, read row by row. The
order in which the page was drawn usually tells which, and where it does not, the look of the text does.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from fleet.research.documents.pdf.fragments import Box, Fragment, is_right_to_left, lines_of, text_of

_MAX_FRAGMENTS = 5000  # More is a map or a chart, which is read line by line.
_GUTTER = 4  # the narrowest, in points
_LEADING, _TIGHT = 1.45, 1.3  # the most, in font sizes, between the lines of a cell, and before a capital letter
_LIST_MARK = re.compile(r"\W|\(?(\d+(\.\d+)*|[a-zA-Z]|[ivxIVX]+)[.)]?")

Line = list[Fragment]
Span = tuple[float, float]


@dataclass
class Grid:
    columns: list[Span]
    rows: list[list[Fragment]]


def blocks_of(fragments: list[Fragment], rules: list[Box]) -> Iterator[str | Grid]:
    """Lines of text and tables in reading order, with an empty line between paragraphs."""
    lines, at, done = lines_of(fragments), 0, 0
    while at < len(lines) and len(fragments) <= _MAX_FRAGMENTS:
        if sides := _prose_columns(lines[at:], rules):
            start, end = at, at + sides[0]
            found = [block for side in sides[1] for block in blocks_of(side, rules)]
        elif table := _table(lines, at, done, rules):
            start, end, found = table[0], table[1], [table[2]]
        else:
            at += 1
            continue
        yield from _paragraphs(lines[done:start])
        yield from found
        at = done = end
    yield from _paragraphs(lines[done:])


def _paragraphs(lines: list[Line]) -> Iterator[str]:
    steps = [below[0].box.middle - above[0].box.middle for above, below in pairwise(lines)]
    usual = sorted(steps)[len(steps) // 3] if steps else 0
    for line, step in zip(lines, [0, *steps], strict=False):
        if step > 1.4 * max(usual, line[0].size):
            yield ""
        yield text_of(line)


def _spans(fragments: Iterable[Fragment], known: Iterable[Span] = ()) -> list[Span]:
    """The stretches across the page that have text, with a gutter between each two."""
    spans: list[Span] = []
    for left, right in sorted([*known, *((fragment.box.left, fragment.box.right) for fragment in fragments)]):
        if spans and left < spans[-1][1] + _GUTTER:
            spans[-1] = (spans[-1][0], max(spans[-1][1], right))
        else:
            spans.append((left, right))
    return spans


def columns_under(fragment: Fragment, columns: list[Span]) -> list[int]:
    return [at for at, (left, right) in enumerate(columns) if fragment.box.left < right and left < fragment.box.right]


def _prose_columns(lines: list[Line], rules: list[Box]) -> tuple[int, list[list[Fragment]]] | None:
    """If columns start at the first line: how many lines they take, and the text on each side of a gutter."""
    spans: list[Span] = []
    count = 0
    for line in lines:
        wider = _spans(line, spans)
        if len(wider) < 2 and (len(spans) > 1 or count > 1):
            break
        spans, count = wider, count + 1
    fragments = [fragment for line in lines[:count] for fragment in line]
    for gutter, _ in spans[1:] if count > 2 else ():
        sides = [[f for f in fragments if f.box.left < gutter], [f for f in fragments if f.box.left >= gutter]]
        if _are_columns(sides[0], sides[1], lines[:count], gutter, rules):
            return count, sides[::-1] if is_right_to_left(fragments) else sides
    return None


def _are_columns(left: Line, right: Line, lines: list[Line], gutter: float, rules: list[Box]) -> bool:
    drawn = sorted([*left, *right], key=lambda fragment: fragment.order)
    crossings = sum((one.box.left < gutter) != (two.box.left < gutter) for one, two in pairwise(drawn))
    shared = sum(any(_are_level(one, two, gutter) for one in line for two in line) for line in lines)
    shorter = min(len(lines_of(left)), len(lines_of(right)))
    both_flow = _flows(left) and _flows(right)
    top, bottom = lines[0][0].box.middle, lines[-1][0].box.middle
    edge = max(fragment.box.right for fragment in left)
    if sum(rule.left < edge and gutter < rule.right and top < rule.top < bottom for rule in rules) > 1:
        return False
    if crossings <= 2 or crossings * 8 < shorter:  # One side was drawn after the other.
        is_prose = both_flow and (_wraps(left) or shorter > 8)
        return shorter > 2 and (shared < 0.7 * shorter or is_prose or (_has_rows(left) and _has_rows(right)))
    return both_flow and crossings > 1.5 * shorter and _wraps(left) and _wraps(right)


def _are_level(left: Fragment, right: Fragment, gutter: float) -> bool:
    return left.box.left < gutter <= right.box.left and abs(left.box.middle - right.box.middle) < 0.2 * left.size


def _has_rows(side: Line) -> bool:
    """Whether it is a table of its own, drawn row by row."""
    pairs = pairwise(sorted(side, key=lambda fragment: fragment.order))
    return sum(one.box.right < two.box.left and two.box.top < one.box.bottom for one, two in pairs) * 5 > len(side)


def _flows(side: Line) -> bool:
    long = [fragment for fragment in side if fragment.box.width > 9 * fragment.size]
    return len(long) > 1 and sum(len(f.text) for f in long) * 2 > sum(len(f.text) for f in side)


def _wraps(side: Line) -> bool:
    """Whether sentences run on from line to line, as they do not down a table's column."""
    starts = [line[0].text[:1] for line in lines_of(side)]
    return sum(start.isalpha() and not start.isupper() for start in starts) * 4 >= len(starts)


def _table(lines: list[Line], at: int, earliest: int, rules: list[Box]) -> tuple[int, int, Grid] | None:
    """If a table has its first full line at ``at``: the range of its lines, and the table."""
    columns, start, end = _spans(lines[at]), at, at + 1
    # A line of prose with a wide space in it is no header to the table that comes a line or two later.
    if len(columns) < 2 or (at + 2 < len(lines) and len(lines[at + 1]) == 1 and len(lines[at + 2]) > len(columns) + 1):
        return None
    while end < len(lines) and _goes_on(lines[end - 1], lines[end], columns):
        columns, end = _spans(lines[end], columns), end + 1
    # A cell of two lines can start above its neighbours.
    while start > earliest and _goes_on(lines[start - 1], lines[start - 1], columns):
        above, below = lines[start - 1][0], lines[start][0]
        runs_on = above.box.left > columns[0][1] or below.text[:1].islower()
        if below.box.middle - above.box.middle > (_LEADING if runs_on else 0.9) * above.size:
            break
        start -= 1
    fragments = [fragment for line in lines[start:end] for fragment in line]
    body = _spans(fragment for line in lines[at + 1 : end] for fragment in line)
    if end > at + 2:
        columns = _spans((f for f in lines[at] if len(columns_under(f, body)) < 2), body)  # under a spanning header
    rows = _rows(fragments, columns, rules)
    while rows and all(fragment.box.left < columns[0][1] for fragment in rows[-1]):  # text after the table
        last = rows.pop()
        end -= len(lines_of(last))
    full = [row for row in rows if len(_spans(row)) > 1]
    marks = [f for row in full for f in row if f.box.left < columns[0][1]]
    is_list = len(columns) == 2 and all(_LIST_MARK.fullmatch(mark.text) for mark in marks)
    is_wide = len(columns) > 1 and min(b[0] - a[1] for a, b in pairwise(columns)) > 2 * fragments[0].size
    if is_list or len(full) < (2 if len(columns) > 2 or is_wide else 3):
        return None
    return start, end, Grid(_without_offsets(columns, rows), rows)


def _goes_on(above: Line, line: Line, columns: list[Span]) -> bool:
    is_near = line[0].box.middle - above[0].box.middle < 5 * line[0].size
    return is_near and all(len(columns_under(fragment, columns)) < 2 for fragment in line)


def _rows(fragments: list[Fragment], columns: list[Span], rules: list[Box]) -> list[list[Fragment]]:
    """Lines drawn one after another down a column are one cell, and cells that are side by side are one row."""
    drawn, lines = sorted(fragments, key=lambda fragment: fragment.order), lines_of(fragments)
    linked = {below: above for above, below in pairwise(drawn) if _is_below(above, below, columns, rules)}
    for line in lines:
        if any(fragment not in linked for fragment in line):  # Beside a new cell, a capital letter starts one too.
            for below in (f for f in line if f in linked and f.text[:1].isupper()):
                if below.box.middle - linked[below].box.middle > _TIGHT * below.size:
                    del linked[below]
    cells: list[list[Fragment]] = []
    for fragment in drawn:
        cells += [] if fragment in linked else [[]]
        cells[-1].append(fragment)
    rows: list[list[Fragment]] = []
    bottom = 0.0
    for cell in sorted(cells, key=lambda cell: cell[0].box.middle):
        if not rows or cell[0].box.middle > bottom + 0.6 * cell[0].size:
            rows.append([])
        rows[-1] += cell
        bottom = max(bottom, cell[-1].box.middle)
    turns = [sorted(fragment.order for fragment in row) for row in rows]
    if 1 < len(rows) < len(lines) and all(above[-1] <= below[0] for above, below in pairwise(turns)):
        return rows
    # The order of drawing says nothing. A line goes on the row above if it is closer than rows are, and reads on.
    steps = [below[0].box.middle - above[0].box.middle for above, below in pairwise(lines)]
    rows = [list(lines[0])]
    for (above, line), step in zip(pairwise(lines), steps, strict=True):
        reads_on = all(f.text[:1].islower() and any(_is_below(a, f, columns, rules) for a in above) for f in line)
        rows += [] if reads_on and step * 1.15 < max(steps[1:], default=0) else [[]]
        rows[-1] += line
    return rows


def _is_below(above: Fragment, below: Fragment, columns: list[Span], rules: list[Box]) -> bool:
    """Whether the two could be lines of one cell."""
    top, bottom = above.box.middle, below.box.middle
    return (
        0 < bottom - top < _LEADING * above.size
        and len(above.text) > 2
        and columns_under(above, columns) == columns_under(below, columns)
        and not any(top + above.size / 3 < rule.middle < bottom and _crosses(rule, above, below) for rule in rules)
    )


def _crosses(rule: Box, *fragments: Fragment) -> bool:
    """An underline is no wider than its text."""
    return all(rule.left < f.box.right and f.box.left < rule.right for f in fragments) and (
        rule.width > fragments[0].box.width + 2
    )


def _without_offsets(columns: list[Span], rows: list[list[Fragment]]) -> list[Span]:
    """Join a centred name to the values that are aligned to one side of it."""
    named, used = ({at for f in part for at in columns_under(f, columns)} for part in (rows[0], chain(*rows[1:])))
    bare = sorted(named - used)
    joined = list(columns)
    for at in sorted(used - named):
        distances = {n: max(columns[n][0] - columns[at][1], columns[at][0] - columns[n][1]) for n in bare}
        if nearest := sorted((n for n in (at - 1, at + 1) if n in bare and at), key=distances.__getitem__):
            pair = (columns[at], columns[nearest[0]])
            joined.append((min(pair)[0], max(pair)[1]))
            bare.remove(nearest[0])
    return _spans([], joined)


def cells_of(row: list[Fragment], columns: list[Span]) -> list[list[str]]:
    """The lines of each cell. A fragment that spans several columns is in each."""
    cells: list[list[Fragment]] = [[] for _ in columns]
    for fragment in row:
        nearest = max(bisect_right(columns, (fragment.box.left, 0)) - 1, 0)
        for at in columns_under(fragment, columns) or [nearest]:
            cells[at].append(fragment)
    return [[text_of(line) for line in lines_of(cell)] for cell in cells]
