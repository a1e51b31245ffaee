"""One row of a table, from a file of any format."""

import json
from dataclasses import dataclass, field
from typing import Any


class Formula(str):
    """The text of a workbook's formula that has no result, as when a program wrote the file."""


@dataclass(slots=True)
class Row:
    line: int
    cells: list[Any]
    numbers: dict[int, tuple[float, str]] = field(default_factory=dict)
    """For a workbook's numbers and dates, by column: the stored value and its format. ``cells`` has them as text."""

    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell_text(cell).strip())


def cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return "" if cell is None else json.dumps(cell, ensure_ascii=False)
