"""What counts as retrieved text: documents given whole, the corpus tools' results, fetched pages and API citations.

Nothing that a model wrote counts, so a quote cannot be laundered through a subagent's answer.
"""

import asyncio
import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from fleet.core.history import Reply, ToolResult
from fleet.core.messages import Json, text_of
from fleet.core.state import State
from fleet.research.answers.citations import Retrieved
from fleet.research.answers.task import Task
from fleet.research.documents.document import Unreadable
from fleet.research.documents.readers import extract
from fleet.research.documents.text import clean

_WEB_RESULTS = {"web_search_tool_result": "web search", "web_fetch_tool_result": "web fetch"}
# The web tools' errors that the same request would meet again.
_REFUSALS = (
    "invalid_input",
    "invalid_tool_input",
    "max_uses_exceeded",
    "query_too_long",
    "unsupported_content_type",
    "url_not_allowed",
    "url_not_in_prior_context",
    "url_too_long",
)


async def tree_of(state: State) -> list[State]:
    """A run and all the runs below it, each before its own children."""

    async def below(child_id: str) -> list[State]:
        return await tree_of(await state.achild(child_id))

    trees = await asyncio.gather(*map(below, state.child_ids)) if state.child_ids else []
    return [state, *(run for tree in trees for run in tree)]


def text_in(result: ToolResult) -> str:
    return text_of(result.content)


def in_tree(tree: Sequence[State]) -> Iterator[Retrieved]:
    yield from _retrieved(Task.of(tree[0]).passages)
    for entry in (entry for state in tree for entry in state.history):
        if isinstance(entry, ToolResult) and entry.call.name in ("search", "read") and entry.outcome == "done":
            yield from in_tool_result(text_in(entry))
        elif isinstance(entry, Reply):
            for block in entry.blocks:
                yield from in_provider_block(block)


def parts_read(state: State) -> set[tuple[str, int]]:
    """The parts of documents that this very agent has been shown in full."""
    passages = list(Task.of(state).passages)
    for entry in state.history:
        if isinstance(entry, ToolResult) and (entry.call.name, entry.outcome, entry.shown) == ("read", "done", None):
            passages += orjson.loads(text_in(entry))["passages"]
    return {(passage["source"], passage["part"]) for passage in passages}


@dataclass(frozen=True, slots=True)
class Search:
    found: bool = False
    error: str = ""
    query: str = ""
    """For a search of the corpus that ran."""


def searches(tree: Sequence[State]) -> Iterator[Search]:
    """How each search of the corpus or the web went."""
    for entry in (entry for state in tree for entry in state.history):
        if isinstance(entry, ToolResult) and entry.call.name == "search":
            if entry.outcome == "done":
                yield Search(found=bool(in_tool_result(text_in(entry))), query=entry.call.args["query"])
            else:
                yield Search(error=text_in(entry))
        elif isinstance(entry, Reply):
            for result in (block["content"] for block in entry.blocks if block["type"] == "web_search_tool_result"):
                yield Search(found=bool(result)) if isinstance(result, list) else Search(error=result["error_code"])


def setback(tree: Sequence[State]) -> str:
    """A look-up that failed for a reason that may pass and was never made good, or nothing."""
    failed: dict[object, str] = {}
    worked: set[object] = set()
    for tool, asked, error in _lookups(tree):
        if not error:
            worked |= {tool, (tool, asked)}
        elif error not in _REFUSALS:
            # A page that is not accessible may be gone for good, so it counts only if no page could be fetched.
            failed.setdefault(tool if error == "url_not_accessible" else (tool, asked), f"a {tool} failed: {error}")
    return next((why for lookup, why in failed.items() if lookup not in worked), "")


def _lookups(tree: Sequence[State]) -> Iterator[tuple[str, str, str]]:
    """Each use of a source: the tool, what it was given, and its error if any."""
    inputs = {}
    for entry in (entry for state in tree for entry in state.history):
        # A corpus tool's "error" is the model's own mistake, such as a file that does not exist.
        if isinstance(entry, ToolResult) and entry.call.name in ("search", "read") and entry.outcome != "error":
            yield entry.call.name, str(entry.call.args), "" if entry.outcome == "done" else text_in(entry)
        for block in entry.blocks if isinstance(entry, Reply) else ():
            if block["type"] == "server_tool_use":
                inputs[block["id"]] = str(block["input"])
            elif tool := _WEB_RESULTS.get(block["type"]):
                error = block["content"].get("error_code", "") if isinstance(block["content"], dict) else ""
                yield tool, inputs.get(block["tool_use_id"], ""), error


def came_back_empty(tree: Sequence[State]) -> bool:
    """Whether the agents looked and got nothing at all, so that any value was made up or remembered."""
    found = [search.found for search in searches(tree)]
    return bool(found) and not any(found) and not any(in_tree(tree))


def in_tool_result(text: str) -> list[Retrieved]:
    return _retrieved(orjson.loads(text)["passages"])


def _retrieved(passages: Sequence[Json]) -> list[Retrieved]:
    return [Retrieved(passage["source"], passage["place"], passage["text"]) for passage in passages]


def in_provider_block(block: Mapping[str, Any]) -> Iterator[Retrieved]:
    """Search results themselves are encrypted, so of those only the parts that the API cites can be seen."""
    if block.get("type") == "text":
        for citation in block.get("citations") or ():
            if citation.get("type") == "web_search_result_location":
                yield Retrieved(citation["url"], "", clean(citation["cited_text"]))
    elif block.get("type") == "web_fetch_tool_result" and block["content"].get("type") == "web_fetch_result":
        url, source = block["content"]["url"], block["content"]["content"]["source"]
        if source["type"] == "text":
            text = clean(source["data"])
            lines = text.count("\n") + 1
            yield Retrieved(url, f"lines 1-{lines}", text)
            return
        try:
            document = extract(".pdf", base64.b64decode(source["data"]))
        except Unreadable:
            return
        yield Retrieved(url, document.place(0, len(document.text)), document.text, document)
