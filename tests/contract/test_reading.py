"""A State reads back the same from memory, from files and from Redis."""

import asyncio
import typing

import pytest

from fleet import FileStore, NotFound
from fleet.core.history import (
    Charge,
    Compaction,
    Delegation,
    Entry,
    LateResult,
    Note,
    Reply,
    Rewind,
    Stop,
    ToolResult,
    ToolStart,
)
from fleet.core.usage import Tally
from fleet.stores.base import Transition
from tests.contract.holders import open_root

AWKWARD = {"text": "naïve \0 😀" * 1000, "numbers": [2**63, -(2**63), 0.1, 1.0], "empty": [{}, [], "", None, False]}


def steps(child_id):
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": "c2ln"},
        {"type": "tool_use", "id": "a", "name": "write", "input": AWKWARD},
        {"type": "tool_use", "id": "b", "name": "child", "input": {}},
    ]
    return [
        [Reply(blocks, "tool_use", "fake/m", [7, 0, 1, 2, 3, 0, 0], 2, 3), ToolStart(["a"], 4)],
        [Delegation({"b": [child_id, ["refused"]]}, 5), Note("n", AWKWARD, 6), Charge("tool/write", [1, 0], 7)],
        [ToolResult("b", "done", "whole", 5, 8, (child_id,), "shown"), ToolResult("a", "interrupted", "", 4, 9)],
        [Note("undone", 1, 9), Rewind([8], "rerun", 1, 9, "span", {"key": [child_id]})],
        [Compaction([{"role": "user", "content": "shorter"}], {"turn": 1, "skipped": 10}, 9)],
        [LateResult("a", "done", "late", 10), Stop("done", "answer", AWKWARD, "", 1, 11)],
    ]


def facts(state):
    return state.history, state.transcript, state.notes, state.answer, state.child_ids, list(state.calls), state.turn


def test_these_steps_hold_every_kind_of_entry():
    assert {"message", *(entry.kind for step in steps("") for entry in step)} == {
        kind.kind for kind in typing.get_args(Entry)
    }


@pytest.mark.parametrize("kind", ["memory", "files", "redis"])
def test_a_state_reads_back_as_it_was_written_after_every_step(kind, redis_url, tmp_path):
    async def main():
        async with open_root("memory" if kind == "files" else kind, redis_url) as root:
            (child,) = await root.spawn("child")
            await child.commit(spend={"fake/m": list(Tally(5, 0, 1))})
            await child.finish("from below")
            files = FileStore(tmp_path)
            files.save(child.state)
            for entries in steps(child.state.id):
                await root.commit(*entries, then=Transition.FINISH if entries[-1].kind == "stop" else Transition.STAY)
                files.save(root.state)
                source = FileStore(tmp_path) if kind == "files" else root.store
                read = await source.aload(root.state.id)
                assert facts(read) == facts(root.state)
            assert (read.status, read.answer, read.usage.requests) == ("done", AWKWARD, 1)
            below = await read.achild(child.state.id)
            assert (below.answer, below.parent_id, below.name) == ("from below", read.id, "child")
            with pytest.raises(NotFound):
                await below.achild(read.id)

    asyncio.run(main())
