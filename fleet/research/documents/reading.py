"""The reading of one file, and the limits that it shares with every file inside it."""

import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fleet.research.documents.document import Builder, Document, Unreadable
from fleet.research.documents.tables import Line, Row, Table, table_lines

MAX_UNPACKED_BYTES = 200 * 2**20
MAX_INNER_FILES = 2000
MAX_DEPTH = 4

Block = str | Table
"""A paragraph or a table."""


class OverLimit(Unreadable):
    """The outermost file has used up what it may, so nothing more of it is read."""


@dataclass
class Allowance:
    unpacked_bytes: int = 0
    inner_files: int = 0

    def unpack(self, size: int) -> None:
        self.unpacked_bytes += size
        if self.unpacked_bytes > MAX_UNPACKED_BYTES:
            raise OverLimit(f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB")

    def spread(self, cells: list[str]) -> list[str]:
        """Counts a table's row as unpacked, since a few merged cells can stand for a great deal of text."""
        self.unpack(sum(len(cell) + 32 for cell in cells))
        return cells

    def count_file(self) -> None:
        self.inner_files += 1
        if self.inner_files > MAX_INNER_FILES:
            raise OverLimit(f"it holds more than {MAX_INNER_FILES:,} files")


class Reading(Builder):
    def __init__(self, parse: Callable[[str, bytes, "Reading"], Document], outer: "Reading | None" = None) -> None:
        super().__init__()
        self._parse = parse
        self._depth: int = outer._depth + 1 if outer else 0
        self.allowance: Allowance = outer.allowance if outer else Allowance()

    def unzip(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
        self.allowance.unpack(member.file_size)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # For the other methods, zipfile inflates without bound before it compares the size.
            raise Unreadable("it is not packed with Deflate; unpack it, or zip it again")
        with archive.open(member) as file:
            return file.read(member.file_size)

    def attach(self, name: str, load: Callable[[], bytes]) -> None:
        """Add the text of a file inside this one, or the reason why it has none."""
        self.allowance.count_file()
        name = " ".join(name.split())[:200]
        try:
            if self._depth >= MAX_DEPTH:
                raise Unreadable(f"it is nested more than {MAX_DEPTH} deep")
            inner = self._parse(name, load(), Reading(self._parse, self))
        except OverLimit:
            raise
        except Unreadable as error:
            self.problems.append(f"{name}: {error}")
        else:
            self.include(name, inner)

    def add_table(self, table: Iterable[Row], unit: str, within: str = "") -> None:
        for line in table_lines(list(table)):
            self.add(line.text, unit, line.number, within, line.header)

    def add_blocks(self, blocks: Iterable[Block], unit: str, number: int = 0) -> None:
        """Add blocks that are all at the place ``number``, or without one are counted from 1, a table by its rows."""
        count = 0
        for block in blocks:
            for line in [Line(block, 0)] if isinstance(block, str) else table_lines(block):
                count += 1
                self.add(" ".join(line.text.split()), unit, number or count, header=line.header)
