"""The tool that takes a research agent's answer, checks it, and sends it back once if it does not hold."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from fleet.agent import Agent
from fleet.core.context import ToolContext
from fleet.core.errors import FatalToolError, FleetError, Revise, ToolError
from fleet.core.history import Reply, ToolResult
from fleet.core.messages import Json
from fleet.core.state import State
from fleet.core.tools import DirectTool
from fleet.research.answers import answer_form, checker, evidence
from fleet.research.answers.citations import Sources, check_value, claims_absence
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Status, Value
from fleet.research.answers.task import Task
from fleet.research.search.access import CorpusAccess
from fleet.research.search.corpus import File

SENT_BACK = "These values are not supported:"
_MOST_MISSHAPEN = 2
_MOST_PARTS_TO_READ = 30  # more would not fit in the results of one reply


class AnswerTool(DirectTool):
    """A lead ends with its checked values, and a researcher with the form as it filled it, for its lead to copy from.

    It is a tool, not a structured output, because the API allows no citations beside those, and web search needs them.
    """

    read_only = True

    def __init__(
        self,
        fields: Sequence[Field],
        corpus: CorpusAccess | None = None,
        build_checker: Callable[[int], Agent] | None = None,
        all_required: bool = True,
    ) -> None:
        self._fields = dict(zip(answer_form.schema_keys(fields), fields, strict=True))
        self._corpus, self._build_checker = corpus, build_checker
        about = (
            "Give the final answer, once you have the evidence, and with no other tool call. Each field has citations, "
            "a reason of one short sentence, and a value, which is the answer alone. In a citation, source is the "
            "document's name or the page's URL exactly as you were given it, and quote is its words. What the sources "
            "do not say has no citations and the value null."
        )
        super().__init__("answer", about, answer_form.schema(fields, all_required))

    async def call(self, args: Json, context: ToolContext) -> str:
        state = context.state
        try:
            form = answer_form.filled(self._wanted(state), args)
        except ToolError as error:
            if _times_told(state, answer_form.MISSHAPEN) < _MOST_MISSHAPEN:
                raise
            raise FatalToolError(f"The model cannot fill in its answer. Try a stronger --model. {error}") from None
        values, sources = await self._checked(form, state)
        unsupported = {key: value for key, value in values.items() if value.status is Status.UNSUPPORTED}
        if unsupported and not _times_told(state, SENT_BACK):
            raise ToolError(await asyncio.to_thread(_feedback, unsupported, sources))
        context.finish(_final(form, values, state))
        return "Recorded."

    async def from_prose(self, text: str, state: State) -> object:
        """What to do when the model ends its turn without calling this tool."""
        if not state.revisions:
            raise Revise(
                "Now call the answer tool, with a quote for each value and null for what you did not find.\n"
                + Sources(evidence.in_tree([state])).listing()
            )
        keys = self._wanted(state)
        if evidence.came_back_empty([state]) and not state.child_ids:
            form = answer_form.filled(keys, dict.fromkeys(keys))
        elif [self._fields[key].type for key in keys] == ["text"]:
            # Unless it went on working, what it said last is a reply to the reminder and not to the question.
            *_, before, last = (entry for entry in state.history if isinstance(entry, Reply) and entry.kept)
            prose = before if before.stop_reason == "end_turn" and before.text else last
            cited = (c for block in prose.blocks if "citations" in block for c in evidence.in_provider_block(block))
            form = {keys[0]: {"citations": [{"source": c.source, "quote": c.text} for c in cited], "value": prose.text}}
        else:
            raise FleetError("The model did not call the answer tool, even when reminded. Try a stronger --model.")
        return _final(form, (await self._checked(form, state))[0], state)

    def _wanted(self, state: State) -> list[str]:
        return Task.of(state).fields or list(self._fields)

    async def _checked(self, form: Json, state: State) -> tuple[dict[str, Value], Sources]:
        task, tree = Task.of(state), await evidence.tree_of(state)
        corpus = await self._corpus.open() if self._corpus else None

        def check_locally() -> tuple[list[Value], Sources]:
            retrieved = evidence.in_tree(tree)
            sources = Sources(retrieved, corpus.document) if corpus else Sources(retrieved)
            # A researcher's figures are judged later, with its lead's.
            follows = bool(self._build_checker or state.parent_id)
            values = [check_value(self._fields[key], form[key], sources, task.question, follows) for key in form]
            if corpus and task.documents:
                files = [corpus.contents.files.get(name, File(name, problem="it is gone")) for name in task.documents]
                return [_if_all_was_read(value, files, evidence.parts_read(state)) for value in values], sources
            return [_if_current(value, sources) for value in values], sources

        values, sources = await asyncio.to_thread(check_locally)
        if self._build_checker:
            claims = [(self._fields[key], value) for key, value in zip(form, values, strict=True)]
            values = await checker.check(self._build_checker, task.question, claims, tree)
        return dict(zip(form, values, strict=True)), sources


def _if_current(value: Value, sources: Sources) -> Value:
    names = sorted({citation.source for citation in value.citations})
    if value.status is Status.ANSWERED and all(map(sources.is_superseded, names)):
        return value.marked(Status.UNSUPPORTED, f"{names[0]} is marked as superseded; a current document must say it")
    return value


def _if_all_was_read(value: Value, files: Sequence[File], read: set[tuple[str, int]]) -> Value:
    """That a document lacks something needs no quote, but can be said only by one who has read all of it."""
    if not claims_absence(value):
        return value
    for file in files:
        if file.problem:
            return value.marked(Status.UNSUPPORTED, f"{file.name} could not be read in full: {file.problem}")
        if unread := [str(part) for part in range(1, file.parts + 1) if (file.name, part) not in read]:
            which = f"parts {', '.join(unread)} of {file.name} are not read"
            which = which if len(unread) <= _MOST_PARTS_TO_READ else f"{file.name} is too long to read"
            return value.marked(Status.UNSUPPORTED, f"it can be called absent only after reading everything; {which}")
    value = value.model_copy(update={"reason": value.reason or "All of it was read, and this is not in it."})
    return value if value.status is Status.NOT_FOUND else value.marked(Status.ANSWERED, "")


def _feedback(unsupported: Mapping[str, Value], sources: Sources) -> str:
    lines = []
    for key, value in unsupported.items():
        lines += [f"- {key}: {objection}" for objection in value.objections]
        nearest = (sources.nearest(citation) for citation in value.citations[:4] if citation.problem)
        lines += [f"  {advice}" for advice in dict.fromkeys(nearest) if advice]
    advice = (
        "You have one more try. Look again if you need to, then give every field again: "
        "with citations whose quotes are copied word for word, or null if no source says it."
    )
    return "\n".join([SENT_BACK, *lines, advice, sources.listing()])


def _final(form: Json, values: Mapping[str, Value], state: State) -> object:
    return form if state.parent_id else [value.model_dump(exclude_defaults=True) for value in values.values()]


def _times_told(state: State, opening: str) -> int:
    results = (entry for entry in state.history if isinstance(entry, ToolResult) and entry.call.name == "answer")
    return sum(evidence.text_in(result).startswith(opening) for result in results)
