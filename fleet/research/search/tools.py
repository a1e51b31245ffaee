"""The tools with which an agent looks in the corpus. Results are JSON, so no text can pose as another source's."""

import asyncio
from collections.abc import Callable, Collection, Sequence

import orjson

from fleet.core.context import ToolContext
from fleet.core.errors import ToolError
from fleet.core.tools import Tool
from fleet.research.documents.text import suggestion
from fleet.research.search.access import CorpusAccess
from fleet.research.search.corpus import Corpus, Hit
from fleet.tools.function import tool

MAX_TURNS = 12
HITS_PER_PAGE = 5
FILES_PER_PAGE = 100
_LAST_PAGE = 20
# The rest are for an answer and its correction, so that a row that finds nothing ends as not found and not as failed.
_TURNS_TO_LOOK = MAX_TURNS - 4

Scope = Callable[[ToolContext], Collection[str] | None]
"""The names of the files that a call may use, or None for all."""


def corpus_tools(
    access: CorpusAccess, scope: Scope = lambda context: None, turns_to_look: int = _TURNS_TO_LOOK
) -> list[Tool]:
    async def opened(context: ToolContext) -> Corpus:
        if context.turn > turns_to_look:
            raise ToolError("There is no time left to look. Call answer now, with null for what you did not find.")
        return await access.open()

    def visible(context: ToolContext, corpus: Corpus) -> Collection[str]:
        own, files = scope(context), corpus.contents.files
        return files if own is None else sorted(name for name in own if name in files)

    async def search(context: ToolContext, query: str, page: int = 1) -> str:
        """Find the passages of the documents that best match some keywords.

        Args:
            query: A few words that the passage would contain. There are no operators.
            page: 2, 3 and so on give further hits.
        """
        if not 1 <= page <= _LAST_PAGE:
            raise ToolError(f"Pages go from 1 to {_LAST_PAGE}. Try other words.")
        corpus = await opened(context)
        hits = await asyncio.to_thread(corpus.search, query, HITS_PER_PAGE, within=scope(context), page=page)
        return shown(corpus, hits)

    async def read(context: ToolContext, source: str, part: int = 1) -> str:
        """Read one part of a document, a few pages long.

        Args:
            source: The document's name.
            part: Counted from 1. To see around a passage, give the passage's part.
        """
        corpus = await opened(context)
        if source not in (names := visible(context, corpus)):
            raise ToolError(f"There is no document named {source!r}.{suggestion(source, names)}")
        file = corpus.contents.files[source]
        if not file.digest:
            raise ToolError(f"{source!r} could not be read: {file.problem}.")
        if not (hit := await asyncio.to_thread(corpus.read, source, part)):
            raise ToolError(f"{source!r} has parts 1 to {file.parts}.")
        return shown(corpus, [hit], parts=file.parts, unread=file.problem)

    async def list_files(context: ToolContext, containing: str = "", page: int = 1) -> str:
        """List the documents, with the date when each was saved or sent, and what could not be read.

        Args:
            containing: Only names that contain this.
            page: 2, 3 and so on give further names.
        """
        corpus = await opened(context)
        files = [corpus.contents.files[n] for n in visible(context, corpus) if containing.casefold() in n.casefold()]
        first = (max(page, 1) - 1) * FILES_PER_PAGE
        listed = [
            _present(source=file.name, date=file.date, parts=file.parts, unread=file.problem)
            for file in files[first : first + FILES_PER_PAGE]
        ]
        unread = sum(bool(file.problem) for file in files)
        return orjson.dumps({"files": listed, "total": len(files), "not_read_in_full": unread}).decode()

    return [tool(function, read_only=True) for function in (search, read, list_files)]


def shown(corpus: Corpus, hits: Sequence[Hit], **notes: object) -> str:
    """Passages as a model sees them."""
    files = corpus.contents.files
    passages = [
        _present(source=h.source, date=files[h.source].date, part=h.part, place=h.place, columns=h.header, text=h.text)
        for h in hits
    ]
    return orjson.dumps({"passages": passages, **_present(**notes)}).decode()


def _present(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value}
