"""The tool that takes a research agent's answer."""

from collections.abc import Sequence

from fleet.core.context import ToolContext
from fleet.core.errors import FatalToolError, FleetError, Revise, ToolError
from fleet.core.history import Reply, ToolResult
from fleet.core.messages import Json
from fleet.core.state import State
from fleet.core.tools import DirectTool
from fleet.research.answers import answer_form, citations, evidence
from fleet.research.answers.fields import Field

_MOST_MISSHAPEN = 2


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
