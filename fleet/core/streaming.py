"""Showing a reply's text exactly once, although its stream may be joined late, lose pieces or start over. No I/O."""

from __future__ import annotations

import zlib
from collections.abc import Iterator


class ShownText:
    """How much of one reply a watcher has. It keeps only a length and a checksum, so that it fits in a cursor.

    Both methods yield the text to add, after None if what was shown must first be taken back. At each yield the
    length and the checksum cover exactly what has been yielded.
    """

    def __init__(self, length: int = 0, checksum: int = 0) -> None:
        self.length, self.checksum = length, checksum
        self._next: int | None = None  # the offset that would continue the stream
        self._repeated: list[str] | None = None  # a stream that has started over, until it has caught up

    def piece(self, offset: int, text: str) -> Iterator[str | None]:
        if offset == 0:
            self._next, self._repeated = 0, []
        if offset != self._next:
            self.lose_track()
            return
        self._next = offset + len(text)
        if self._repeated is None:
            yield from self._add(text)
            return
        self._repeated.append(text)
        if self._next >= self.length:
            so_far, self._repeated = "".join(self._repeated), None
            yield from self.whole(so_far)

    def whole(self, text: str) -> Iterator[str | None]:
        if len(text) < self.length or _checksum(text[: self.length]) != self.checksum:
            self.length = self.checksum = 0
            yield None
        yield from self._add(text[self.length :])

    def lose_track(self) -> None:
        """Pieces may have been missed, so ignore the stream until it starts over."""
        self._next = None

    def _add(self, text: str) -> Iterator[str]:
        if text:
            self.length, self.checksum = self.length + len(text), _checksum(text, self.checksum)
            yield text


def _checksum(text: str, before: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), before)
