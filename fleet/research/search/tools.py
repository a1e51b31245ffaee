"""The tools of a research agent: two that look in the corpus, and one that takes its answer."""

import asyncio
import socket
from collections.abc import Sequence
from pathlib import Path

from fleet.core.context import ToolContext
from fleet.core.errors import FatalToolError, FleetError, Revise, ToolError
from fleet.core.functions import tool
from fleet.core.history import Reply, ToolResult
from fleet.core.messages import Json
from fleet.core.state import State
from fleet.core.tools import DirectTool, Tool
from fleet.research.answers import answer_form, citations, evidence
from fleet.research.answers.fields import Field
from fleet.research.search.corpus import Corpus

MAX_TURNS = 12
PARTS_PER_READ = 5
# The rest are for an answer and its correction, so that a row that finds nothing ends as not found and not as failed.
_TURNS_TO_LOOK = MAX_TURNS - 4
_MOST_MISSHAPEN = 2


def corpus_tools(folder: Path, exclude: Sequence[str]) -> list[Tool]:
    corpus, opening, ready = Corpus(folder, exclude), asyncio.Lock(), False

    async def opened(context: ToolContext) -> Corpus:
        nonlocal ready
        if context.turn > _TURNS_TO_LOOK:
            raise ToolError("There is no time left to look. Call answer now, with null for what you did not find.")
        async with opening:
            try:
                ready = ready or bool((await asyncio.to_thread(corpus.update)).digests)
            except FleetError as error:  # The model could only try again, at a price.
                raise FatalToolError(f"On the worker on {socket.gethostname()}: {error}") from None
        if not ready:
            raise cannot_see(folder)
        return corpus

    async def search(context: ToolContext, query: str) -> str:
        """Find the passages of the documents that best match some keywords.

        Args:
            query: A few words that the passage would contain. There are no operators.
        """
        return evidence.tool_result((await opened(context)).search(query))

    async def read(context: ToolContext, source: str, part: int = 1) -> str:
        """Read on in a document, when a passage breaks off or lacks context.

        Args:
            source: The document's name, as search gave it.
            part: The first of the five parts to read. To see around a passage, give its part minus one.
        """
        hits = (await opened(context)).read(source, part, PARTS_PER_READ + 1)
        if not hits:
            raise ToolError(f"There is no part {part} of a document named {source!r}. Use a source that search gave.")
        rest = hits[PARTS_PER_READ:]
        return evidence.tool_result(evidence.joined(hits[:PARTS_PER_READ]), next_part=rest[0].part if rest else None)

    return [tool(search, read_only=True), tool(read, read_only=True)]


def cannot_see(folder: Path) -> FleetError:
    return FatalToolError(
        f"The worker on {socket.gethostname()} cannot see the corpus: {folder} is missing or empty there. "
        "Mount the folder at that path on every worker."
    )


class AnswerTool(DirectTool):
    """Ends the run with its answer, unless a citation fails for the first time.

    It is a tool, not a structured output, because the API allows no citations beside those, and web search needs them.
    """

    read_only = True

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        about = (
            "Give the final answer, once you have the evidence, and with no other tool call. Each field has citations "
            "and a value. In a citation, source is the document's name or the page's URL exactly as a tool gave it, "
            "and quote is its words. What the sources do not say has no citations and the value null."
        )
        super().__init__("answer", about, answer_form.schema(fields))

    async def call(self, args: Json, context: ToolContext) -> str:
        try:
            answer = answer_form.filled(self._fields, args)
        except ToolError as error:
            if _times_told(context.state, answer_form.MISSHAPEN) < _MOST_MISSHAPEN:
                raise
            raise FatalToolError(f"The model cannot fill in its answer. Try a stronger --model. {error}") from None
        if not _times_told(context.state, citations.SENT_BACK):
            retrieved = list(evidence.in_tree(await evidence.tree_of(context.state)))
            if problems := citations.feedback(self._fields, answer, retrieved):
                raise ToolError(problems)
        context.finish(answer)
        return "Recorded."

    def from_prose(self, text: str, state: State) -> Json:
        """What to do when the model ends its turn without calling this tool."""
        if not state.revisions:
            raise Revise(
                "Now call the answer tool, with a quote for each value and null for what you did not find.\n"
                + citations.quotable(list(evidence.in_tree([state])))
            )
        keys = answer_form.schema_keys(self._fields)
        if evidence.came_back_empty([state]) and not state.child_ids:
            return answer_form.filled(self._fields, dict.fromkeys(keys))
        if [field.type for field in self._fields] != ["text"]:
            raise FleetError("The model did not call the answer tool, even when reminded. Try a stronger --model.")
        # Unless it went on working, what it said last is a reply to the reminder and not to the question.
        *_, before, last = (entry for entry in state.history if isinstance(entry, Reply) and entry.kept)
        prose = before if before.stop_reason == "end_turn" and before.text else last
        cited = (item for block in prose.blocks if "citations" in block for item in evidence.in_provider_block(block))
        return {keys[0]: {"citations": [{"source": c.source, "quote": c.text} for c in cited], "value": prose.text}}


def _times_told(state: State, opening: str) -> int:
    return sum(isinstance(entry, ToolResult) and entry.content.startswith(opening) for entry in state.history)
