"""`then=`: making one report of a batch's results, in tiers when they do not fit the reporting agent's window.

A tier is a few more roots of the same job, whose prompts hold the answers of the tier before. Any worker may make the
next one once every root has finished. The store takes only the first that is offered, so a crash repeats nothing.
`lua/tiers.lua` has the rules.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator

import orjson

from fleet.core import codec
from fleet.core.endings import shortfall
from fleet.core.history import RunStatus
from fleet.core.media import describe
from fleet.core.messages import Json
from fleet.core.records import item_id
from fleet.core.results import as_text, head, share
from fleet.engine.definition import Definition
from fleet.engine.model_turn import max_tokens_for
from fleet.stores.redis.snapshots import Damaged
from fleet.stores.redis.store import RedisStore
from fleet.stores.redis.tiers import FinishedTier

_PAGE = 200
_HEADING_BYTES = 500
_SHOWN_INPUT_BYTES = 1000

_RESULTS = "Below are the results of a batch of {items:,} items, one JSON object a line."
_SUMMARIES = "A batch of {items:,} items was summarised in parts. Below are the summaries, one JSON object a line."
_PART = (
    " They do not fit in one message, and this is part {number} of {count}. Your answer will be combined with those "
    "for the other parts, so keep the facts and counts that the whole needs, in at most {words:,} words."
)
_WHOLE = " Give your answer for the whole batch."


def room_of(agent: Definition) -> int:
    """How many bytes of results one of its prompts may hold."""
    window = agent.model.context_window
    reserved = min(max_tokens_for(agent, 0), window // 2) + len(agent.setup.packed) // 2
    return max(share(window, reserved, 1) - _HEADING_BYTES, _HEADING_BYTES)


async def add_tier(store: RedisStore, job_id: str, last: FinishedTier, room: int) -> bool:
    """False if someone else has."""
    groups: list[list[str]] = []
    free, errors = 0, []
    async for result in _results(store, job_id, last, min(_SHOWN_INPUT_BYTES, room // 8)):
        errors += [result["error"]] if "error" in result else []
        for line in _lines(result, room):
            if (free := free - len(line) - 1) < 0:
                groups.append([])
                free = room - len(line)
            groups[-1].append(line.decode())
    if problem := _problem(last, len(groups), errors):
        prompts = ["(no prompt)"]
    else:
        prompts = [_prompt(last, room, number, len(groups), lines) for number, lines in enumerate(groups, 1)]
    inputs = [codec.pack([prompt, problem, last.number + 1]) for prompt in prompts]
    return await store.tiers.add(job_id, last, inputs, failed=len(errors))


async def _results(store: RedisStore, job_id: str, tier: FinishedTier, input_bytes: int) -> AsyncIterator[Json]:
    index, end = tier.first, tier.first + tier.size
    while index < end:
        for stored in await store.page([item_id(job_id, each) for each in range(index, min(index + _PAGE, end))]):
            result: Json = {"part": index - tier.first + 1} if tier.number else {"item": index}
            index += 1
            try:
                state = stored and stored.state()
            except Damaged:
                state = None
            if not (state and state.stop):
                yield result | {"error": "It is no longer stored."}
                continue
            if not tier.number:
                asked = describe(state.transcript[0]["content"])
                result["input"] = start if (start := head(asked, input_bytes)) == asked else f"{start}…"
            if state.stop.status == RunStatus.DONE:
                yield result | {"output": state.stop.answer}
            else:
                yield result | {"error": head(shortfall(state.name, state.stop) or "", input_bytes)}


def _lines(result: Json, room: int) -> Iterator[bytes]:
    """An answer that is too long for one prompt goes on in the next."""
    if len(line := orjson.dumps(result)) <= room or "output" not in result:
        yield line
        return
    rest = as_text(result["output"])
    while rest:
        size = room
        while len(line := orjson.dumps(result | {"output": (piece := head(rest, size))})) > room and size > 8:
            size = size * 7 // 8
        yield line
        rest, result = rest[len(piece) :], result | {"continued": True}


def _problem(last: FinishedTier, groups: int, errors: list[str]) -> str | None:
    """Items that failed are listed for the agent. A part that failed would be missing from the report unseen."""
    if len(errors) == last.size and not last.number:
        return "No item of the batch gave an answer, so there is nothing to report on."
    if last.number and errors:
        return f"{len(errors):,} of the report's {last.size:,} parts failed. The first: {errors[0]}"
    if last.number and groups >= last.size:
        return (
            "The summaries of the parts are too long to be combined in the agent's window. "
            "Ask it for shorter answers, or give it a model with a larger window."
        )
    return None


def _prompt(last: FinishedTier, room: int, number: int, count: int, lines: list[str]) -> str:
    heading = (_SUMMARIES if last.number else _RESULTS) + (_PART if count > 1 else _WHOLE)
    words = min(room // 60, 2000)  # some ten summaries then fit in a prompt
    return "\n".join([heading.format(items=last.items, number=number, count=count, words=words), "", *lines])
