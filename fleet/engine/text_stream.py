"""Passing a reply's text on as it comes: to a reporter in this process, and to whoever watches the job."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fleet.core.history import Reply
from fleet.core.messages import text_of
from fleet.core.reporting import narrate_text
from fleet.core.streaming import ShownText
from fleet.core.text import whole_characters
from fleet.engine.run import Run


class TextStream:
    """For one request, through all its attempts."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._shown: ShownText | None = None  # to the reporter, if it wants text
        self._pieces: list[str] = []
        self._length = 0
        self._half = ""  # of a surrogate pair, whose other half may be in the next piece
        self._joined: int | None = None

    def begin(self) -> Callable[[str], None] | None:
        """What an attempt calls with each piece. None if nobody wants them, since streaming costs far more."""
        run = self._run
        if not self._shown and run.scope.reporter and run.scope.reporter.wants_text(run.state):
            self._shown = ShownText()
        return self._add if self._shown or run.last_commit.watched else None

    def end(self) -> None:
        """The attempt is over. No text of it may follow its stored reply."""
        self._pieces, self._length, self._half = [], 0, ""

    def complete(self, reply: Reply) -> None:
        if self._shown:
            self._report(self._shown.whole(text_of(reply.blocks)))

    def _add(self, text: str) -> None:
        text = self._half + text
        self._half = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        text, offset = whole_characters(text.removesuffix(self._half)), self._length
        self._pieces.append(text)
        self._length += len(text)
        if self._shown:
            self._report(self._shown.piece(offset, text))
        if self._run.last_commit.watched:
            self._run.host.store.stream(self._run.lease, offset, text, self._on_sent)

    def _on_sent(self, joined: int) -> None:
        """Start over for a watcher that has joined in mid-reply. The others skip what they have."""
        before, self._joined = self._joined, joined
        if before not in (None, joined) and self._pieces:
            self._run.host.store.stream(self._run.lease, 0, "".join(self._pieces), self._on_sent)

    def _report(self, changes: Iterable[str | None]) -> None:
        self._run.report(lambda reporter: narrate_text(reporter, self._run.state, changes))
