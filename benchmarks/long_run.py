"""One run of 1,000 turns with 20 kB results in a 200,000-token window: the worker's CPU and memory as it goes."""

import os
import tempfile
import time

import psutil

from fleet import Agent, Anthropic, Cluster, Limits, State, tool
from fleet.testing.server import Call, ScriptedServer

TURNS = int(os.environ.get("TURNS", 1000))


@tool(read_only=True)
async def page(state: State) -> str:
    """Read the next page"""
    facts = f"{state.turn} {time.process_time()} {psutil.Process().memory_info().rss >> 20}"
    return f"{facts} " + "plain words in a long report. " * 666


agent = Agent(Anthropic("claude-haiku-5-5", context_window=200_000), name="reader", tools=[page])
pages = []


def script(request):
    if not request.tools:
        return "The third page may matter."
    if not request.results:
        return Call("page")
    if "[Characters" in request.results[0]:
        return request.results[0].split()[0]
    pages.append((request.messages[-1]["content"][0]["tool_use_id"], *map(float, request.results[0].split()[1:3])))
    return Call("page") if len(pages) < TURNS else Call("read_result", {"call_id": pages[2][0]})


if __name__ == "__main__":
    with (
        ScriptedServer(script, context_window=200_000, record=False) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.environ.update(server.env)
        with Cluster.local(__file__, workers=1, directory=folder) as cluster:
            state = cluster.submit(agent, "Read it all", Limits(max_turns=2 * TURNS, budget=100)).result()
    kinds = [entry.kind for entry in state.history]
    print(f"{state.status} after {state.turn} turns, {kinds.count('compaction')} compactions and", end=" ")
    print(
        f"{kinds.count('usage')} summaries, for ${state.usage.cost:.2f}. The page read again is number {state.answer}."
    )
    for first in range(0, TURNS, step := TURNS // 5):
        part = pages[first : first + step]
        each, most = (part[-1][1] - part[0][1]) / (step - 1), max(rss for *_, rss in part)
        print(f"turns {first + 1} to {first + step}: {each * 1000:.1f} ms of CPU a turn, at most {most:.0f} MB")
