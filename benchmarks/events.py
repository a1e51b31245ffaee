"""Follow many jobs from one process, and time how long a stored step takes to reach its watcher.

python benchmarks/events.py [--watchers N] [--jobs N] [--turns N] [--seconds-a-turn S]

The delay runs from the moment at which a worker has a reply, so it includes storing it.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time

from fleet import Agent, Cluster, Limits, job_context
from fleet.testing import FakeModel, tool_call


async def nothing() -> str:
    """Does nothing"""
    return "done"


async def reply(request):
    options = job_context().data
    await asyncio.sleep(max(options["start"] - time.time(), 0) + random.uniform(0, 2 * options["seconds"]))
    return [str(time.time()), *[tool_call("nothing")] * (request.turn + 1 < options["turns"])]


ticker = Agent(name="ticker", model=FakeModel(reply), tools=[nothing])


async def watch(job):
    return [time.time() - float(event.data["text"]) async for event in job.aevents() if event.kind == "reply"]


async def measure(cluster, args):
    context = {"start": time.time() + args.warm_up, "seconds": args.seconds_a_turn, "turns": args.turns}
    limits = Limits(max_turns=args.turns)
    jobs = [await cluster.asubmit("ticker", "go", limits, context=context) for _ in range(args.jobs)]
    watching = asyncio.gather(*(watch(jobs[number % args.jobs]) for number in range(args.watchers)))
    await asyncio.sleep(context["start"] - time.time())
    began, cpu = time.monotonic(), time.process_time()
    delays = [delay for each in await watching for delay in each]
    share = (time.process_time() - cpu) / (time.monotonic() - began)
    assert len(delays) == args.watchers * args.turns, "a reply was lost or repeated"
    percentiles = statistics.quantiles(delays, n=100)
    print(f"{args.watchers} watchers of {args.jobs} jobs heard {len(delays)} replies, with {share:.0%} of a core.")
    print(f"Delay: median {percentiles[49] * 1000:.0f} ms, 95th percentile {percentiles[94] * 1000:.0f} ms.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"watchers": 1000, "jobs": 1000, "turns": 3, "seconds-a-turn": 5.0, "warm-up": 10.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    with tempfile.TemporaryDirectory() as folder, Cluster.local(__file__, 1, 2000, folder) as cluster:
        asyncio.run(measure(cluster, parser.parse_args()))
