"""Text with its place on a page. Coordinates run right and down, as the page is read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    def holds(self, other: "Box") -> bool:
        """Whether the centre of ``other`` is inside."""
        return self.left <= (other.left + other.right) / 2 <= self.right and self.top <= other.middle <= self.bottom


@dataclass(slots=True, eq=False)
class Fragment:
    """Text on one line with no wide gap in it: a word, a line of a column, or a line of a cell."""

    text: str
    box: Box
    size: float
    bold: bool = False
    order: float = 0
    """Its turn in the drawing of the page."""


def lines_of(fragments: Iterable[Fragment]) -> list[list[Fragment]]:
    """From the top down, each from left to right."""
    lines: list[list[Fragment]] = []
    for fragment in sorted(fragments, key=lambda fragment: fragment.box.middle):
        first = lines[-1][0] if lines else None
        if first and fragment.box.middle - first.box.middle < 0.5 * min(first.size, fragment.size):
            lines[-1].append(fragment)
        else:
            lines.append([fragment])
    return [sorted(line, key=lambda fragment: fragment.box.left) for line in lines]


def is_right_to_left(fragments: Iterable[Fragment]) -> bool:
    text = "".join(fragment.text for fragment in fragments)
    return len(_RIGHT_TO_LEFT.findall(text)) * 2 > len(text)


def text_of(line: list[Fragment]) -> str:
    return " ".join(fragment.text for fragment in (reversed(line) if is_right_to_left(line) else line))
