"""`parallelize`: one call that runs a tool over many inputs, with the results in input order."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from fleet.core import media
from fleet.core.context import ToolContext
from fleet.core.errors import FatalToolError, ToolError, describe
from fleet.core.history import RunStatus
from fleet.core.messages import Json, ToolCall
from fleet.core.results import LARGEST_TEXT, Unstorable, as_plain, as_text, clip, text_of_item
from fleet.core.tools import Assignment, ChildResult, Delegate, DirectTool, Result, Tool
from fleet.tools.subagent import as_tool


class _Parallel(Tool):
    def __init__(self, inner: Tool, max_items: int, max_concurrency: int, max_result_bytes: int) -> None:
        item = {key: value for key, value in inner.schema.items() if key != "$defs"}
        items = {"type": "array", "items": item, "minItems": 1, "maxItems": max_items}
        schema = {"type": "object", "properties": {"items": items}, "required": ["items"]}
        if "$defs" in inner.schema:  # references point at the top of the schema
            schema["$defs"] = inner.schema["$defs"]
        about = f"Run {inner.name} on up to {max_items} inputs at once. Results keep their order. {inner.description}"
        super().__init__(f"{inner.name}_batch", about, schema)
        self._inner, self._max_items = inner, max_items
        self.window: int | None = max_concurrency
        self.max_result_bytes = max_result_bytes
        self.read_only, self.idempotent, self.edits = inner.read_only, inner.idempotent, inner.edits

    def parts(self, call: ToolCall) -> Sequence[tuple[Tool, ToolCall]]:
        try:
            inputs = map(self._arguments, self._items(call.args))
        except ToolError:
            return ()
        return [(self._inner, ToolCall(self._inner.name, args, call.id)) for args in inputs if args is not None]

    def _arguments(self, item: Any) -> Json | None:
        """A tool that needs only one argument may be given it bare. None if the item can be no input."""
        if isinstance(item, dict):
            return item
        required = self._inner.schema.get("required", ())
        return {required[0]: item} if len(required) == 1 else None

    def _checked(self, item: Any) -> Json:
        if (args := self._arguments(item)) is None:
            raise ToolError(f"Invalid arguments. An item must be an object: the input of {self._inner.name}.")
        return args

    def _items(self, args: Json) -> list[Any]:
        items = args.get("items")
        if not isinstance(items, list) or not items:
            raise ToolError(f"Invalid arguments. items must be a list of one or more inputs of {self._inner.name}.")
        if len(items) > self._max_items:
            raise ToolError(
                f"{len(items)} items are too many: one call takes at most {self._max_items}. Split them up."
            )
        return items


def _entry(index: int, item: Any, output: Any, error: str | None) -> Json:
    if error is None:
        return {"index": index, "input": item, "ok": True, "output": output}
    return {"index": index, "input": item, "ok": False, "error": {"type": "execution", "message": error}}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _result(entries: list[Json]) -> Result:
    with contextlib.suppress(Unstorable):
        return Result(as_text(entries), "done", entries)
    # Together they are more than one result may hold. A subagent's whole answer stays in its own State.
    each = LARGEST_TEXT // 8 // len(entries)  # as JSON, a character takes up to six
    entries = [entry | {"input": None} for entry in entries]
    for entry in entries:
        text = clip(text_of_item(entry), each, None)
        entry |= {"output": text} if entry["ok"] else {"error": {**entry["error"], "message": text}}
    return Result(as_text(entries), "done", entries)


class ParallelFunction(_Parallel, DirectTool):
    _inner: DirectTool

    async def call(self, args: Json, context: ToolContext) -> Result:
        items = self._items(args)
        entries = [_entry(index, item, None, "cancelled") for index, item in enumerate(items)]
        waiting, attached = enumerate(items), dict[int, list[Json]]()

        async def work() -> None:
            for index, item in waiting:
                output, error = await self._one(item, context.for_item(index))
                if media.has_media(output):
                    result = Result.of(output)
                    output, attached[index] = result.content, [*media.media_in(result.blocks or [])]
                entries[index] = _entry(index, item, output, error)

        workers = [asyncio.create_task(work()) for _ in range(min(self.window or 1, len(items)))]
        try:
            await asyncio.gather(*workers)
        except BaseException:
            for worker in workers:
                worker.cancel()
            context.keep(_result(entries).content)
            raise
        result = _result(entries)
        blocks = [block for index in sorted(attached) for block in (_text(f"Item {index}:"), *attached[index])]
        return result._replace(blocks=[_text(result.content), *blocks]) if blocks else result

    async def _one(self, item: Any, context: ToolContext) -> tuple[Any, str | None]:
        """The item's output, or its error."""
        try:
            value = await context.invoke(self._inner, self._checked(item))
            if isinstance(value, Result):
                return value.content, None if value.outcome == "done" else value.content
            return value if media.has_media(value) else as_plain(value), None
        except ToolError as error:
            return None, str(error)
        except BaseException as error:
            context.cancelled.set()
            if isinstance(error, FatalToolError) or not isinstance(error, Exception):
                raise
            return None, describe(error)


class ParallelSubagents(_Parallel, Delegate):
    _inner: Delegate

    def assign(self, args: Json) -> Sequence[Assignment | str]:
        slots: list[Assignment | str] = []
        for item in self._items(args):
            try:
                slots += self._inner.assign(self._checked(item))
            except FatalToolError:
                raise
            except Exception as error:
                slots.append(str(error) if isinstance(error, ToolError) else describe(error))
        return slots

    def build(self, parent: Any, arguments: Any) -> Any:
        return self._inner.build(parent, arguments)

    def known_agent(self) -> Any:
        return self._inner.known_agent()

    def report(self, args: Json, children: Sequence[ChildResult]) -> Result:
        entries = []
        for index, (item, child) in enumerate(zip(args["items"], children, strict=True)):
            content, outcome, *_ = self._inner.report(self._arguments(item) or {}, [child])
            finished = outcome == "done" and (child.stop is None or child.stop.status == RunStatus.DONE)
            entries.append(_entry(index, item, content, None if finished else content))
        return _result(entries)


def parallelize(tool: Any, max_items: int = 50, max_concurrency: int = 8, max_result_bytes: int = 20 * 2**20) -> Tool:
    """A tool `NAME_batch(items=[...])` for any tool or agent. Results keep their order, and fail one by one."""
    inner = as_tool(tool)
    if isinstance(inner, _Parallel):
        raise ValueError(f"{inner.name} is a batch already. Raise its max_items instead of nesting it.")
    if not isinstance(inner, Delegate | DirectTool):
        raise ValueError(f"The provider runs {inner.name} itself, so it has no batch form. Batch an agent that has it.")
    if min(max_items, max_concurrency, max_result_bytes) < 1:
        raise ValueError("max_items, max_concurrency and max_result_bytes must each be at least 1.")
    kind = ParallelSubagents if isinstance(inner, Delegate) else ParallelFunction
    return kind(inner, max_items, max_concurrency, max_result_bytes)
