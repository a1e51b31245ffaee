"""One `fleet serve`: submissions a second, and how soon each of many open streams shows a step.

    python benchmarks/serve.py [--jobs 3000] [--streams 1000]

The server, Redis, one worker and this client share the machine. A step's delay runs from the moment the model has
answered, so it includes storing the step. It exits with 1 if a target is missed.
"""

import argparse
import asyncio
import functools
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import orjson
import psutil
import uvloop

from fleet import Agent, Cluster, Price, tool
from fleet.testing import FakeModel, tool_call

SUBMISSIONS_A_SECOND, DELAY_SECONDS = 500, 0.1
CONNECTIONS, TURNS, TURN_SECONDS = 50, 3, 5


@tool(read_only=True)
async def note(at: float) -> str:
    """Takes the time at which the model answered"""
    return "noted"


@functools.cache
def appearance_of(file):
    async def watch():
        while not Path(file).exists():
            await asyncio.sleep(0.1)

    return asyncio.create_task(watch())


async def think(request):
    """Its prompt names a file, which is made when every stream is open."""
    await appearance_of(request.prompt)
    await asyncio.sleep(random.uniform(0, 2 * TURN_SECONDS))
    return tool_call("note", at=time.time()) if request.turn < TURNS else "Done"


FREE = Price(input=0, output=0)
quick = Agent(FakeModel(["Done"], price=FREE), name="quick")
slow = Agent(FakeModel(think, price=FREE), name="slow", tools=[note])


async def submit(session, count, agent, prompt):
    async def connection(share):
        ids = []
        for _ in share:
            async with session.post("/v1/jobs", json={"agent": agent, "prompt": prompt, "tenant": "acme"}) as response:
                ids.append((await response.json())["id"])
        return ids

    left = iter(range(count))
    return [id for ids in await asyncio.gather(*(connection(left) for _ in range(CONNECTIONS))) for id in ids]


async def delays_of(response):
    delays = []
    async with response:
        async for line in response.content:
            if line.startswith(b"data: ") and (event := orjson.loads(line[6:]))["kind"] == "tool_call":
                delays.append(time.time() - event["data"]["args"]["at"])
    assert len(delays) == TURNS and event["kind"] == "job_ended", f"{response.url} lost events"
    return delays


def cpu_of_all():
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))


async def measure(url, server, cluster, args):
    def cpu():
        return sum(server.cpu_times()[:2])

    options = {"connector": aiohttp.TCPConnector(limit=0), "raise_for_status": True}
    async with aiohttp.ClientSession(url, headers={"Authorization": "Bearer benchmark"}, **options) as session:
        await submit(session, 100, "quick", "Warm up")
        began, used, all_used = time.monotonic(), cpu(), cpu_of_all()
        await submit(session, args.jobs, "quick", "Go")
        rate, each = args.jobs / (time.monotonic() - began), (cpu() - used) / args.jobs
        print(f"{rate:,.0f} submissions a second (target {SUBMISSIONS_A_SECOND}); {each * 1000:.2f} ms of CPU each")
        while await cluster.ajobs(only_open=True, limit=1):
            await asyncio.sleep(0.5)
        each = (cpu_of_all() - all_used) / args.jobs
        print(f"With running them, {each * 1000:.2f} ms each in the server, Redis, the worker and this client")

        gate = cluster.embedded.directory / "go"
        ids = await submit(session, args.streams, "slow", str(gate))
        responses = await asyncio.gather(*(session.get(f"/v1/jobs/{id}/events") for id in ids))
        await asyncio.gather(*(response.content.readuntil(b"event: run_started") for response in responses))
        await asyncio.gather(*(response.content.readuntil(b"\n\n") for response in responses))
        gate.touch()
        began, used = time.monotonic(), cpu()
        streams = await asyncio.gather(*map(delays_of, responses))
    cuts = statistics.quantiles([delay for delays in streams for delay in delays], n=100)
    print(
        f"{len(streams):,} streams: a step shows in {cuts[49] * 1000:.0f} ms, and {cuts[94] * 1000:.0f} ms at the 95th "
        f"percentile (target {DELAY_SECONDS * 1000:.0f}); {(cpu() - used) / (time.monotonic() - began):.0%} of a core, "
        f"{server.memory_info().rss / 2**20:.0f} MB"
    )
    return rate >= SUBMISSIONS_A_SECOND and cuts[94] <= DELAY_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3000)
    parser.add_argument("--streams", type=int, default=1000)
    args = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, args.streams + 500), hard))
    print(f"Load average before: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster.local(__file__, workers=1, concurrency=2 * args.streams, directory=folder) as cluster,
        subprocess.Popen(
            [sys.executable, "-m", "fleet", "serve", __file__, "--http=0", "--url", cluster.url, "--log-level=error"],
            env=os.environ | {"FLEET_API_TOKEN": "benchmark"},
            stdout=subprocess.PIPE,
            text=True,
        ) as server,
    ):
        try:
            return not uvloop.run(measure(server.stdout.readline().strip(), psutil.Process(server.pid), cluster, args))
        finally:
            server.terminate()


if __name__ == "__main__":
    sys.exit(main())
