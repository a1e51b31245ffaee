"""How long jobs take on the default budget, in rounds of one call's latency. Usage: money_rounds.py [SHAPE...]"""

import os
import random
import sys
import tempfile
import time

from fleet import Agent, Cluster, JobPaused, tool, web_fetch, web_search
from fleet.testing.server import Call, Reply, ScriptedServer

ROUND_SECONDS = float(os.environ.get("ROUND_SECONDS", 2))


@tool(read_only=True)
def fetch(url: str) -> str:
    """Fetch a page"""
    return (url + " lorem ipsum dolor sit amet ") * (100_000 // (len(url) + 28))


plain = Agent("claude-sonnet-5-6", name="plain")
reader = Agent("claude-sonnet-5-6", name="reader", tools=[fetch])
searcher = Agent("claude-sonnet-5-6", name="searcher", tools=[web_search(), web_fetch()])
opus = Agent("claude-opus-5-5", name="opus", tools=[web_search(), web_fetch()])


def answer(request, tokens):
    """From half to one and a half times as long as the mean, and as slow. The same each time that it is asked."""
    share = random.Random(request.prompt).uniform(0.5, 1.5)
    return Reply("word" * int(tokens * share), delay=ROUND_SECONDS * share)


def read(request):
    if request.turn == 2:
        return answer(request, 1000)
    return Reply(Call("fetch", {"url": f"{request.prompt}/{request.turn}"}), delay=answer(request, 0).delay)


def cut(request):
    """For ten seconds, from the job's second round, every reply is lost."""
    cut.began = getattr(cut, "began", time.monotonic())
    reply = answer(request, 1000)
    lost = 0 < time.monotonic() + reply.delay - cut.began - 1.5 * ROUND_SECONDS < 10
    return Reply("word" * 1000, delay=reply.delay, broken="drop") if lost else reply


SHAPES = {
    "pages": (reader, 25, read),
    "items": (plain, 440, lambda request: answer(request, 1000)),
    "opus": (opus, 1, lambda request: answer(request, 3000)),
    "web": (searcher, 100, lambda request: answer(request, 3000)),
    "cut": (plain, 250, cut),
}

if __name__ == "__main__":
    with ScriptedServer(None, record=False) as server, tempfile.TemporaryDirectory() as folder:
        os.environ.update(server.env)
        with Cluster.local(__file__, directory=folder) as cluster:
            for name in sys.argv[1:] or SHAPES:
                agent, items, server.script = SHAPES[name]
                job = cluster.map(agent, [f"{name} {number}" for number in range(items)])
                try:
                    job.wait_end()
                except JobPaused as paused:
                    print(paused)
                done = job.progress()
                rounds, usage = ((done.ended or done.now) - done.began) / ROUND_SECONDS, done.usage
                figures = f"${usage.cost:.2f} spent, ${usage.presumed_cost:.2f} presumed, {usage.requests} requests"
                print(
                    f"{name}: {done.status}, {done.items_finished} items in {rounds:.1f} rounds; {figures}", flush=True
                )
                job.cancel()
