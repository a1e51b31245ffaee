"""How much of a quota a two-worker cluster uses, and how often it is refused. The server's buckets hold one second.

python benchmarks/money_quota.py
"""

import random
import tempfile
import time

import money_app as app

from fleet import Cluster, Limits
from fleet.testing.server import Reply, ScriptedServer

CALLS = 2000
QUOTAS = [
    {"requests_per_minute": 6000},
    {"input_tokens_per_minute": 2_000_000},
    {"output_tokens_per_minute": 1_200_000},
    {"requests_per_minute": 6000, "quota_headers": False},
    {"requests_per_minute": 3000, "quota_headers": False},
    {"requests_per_minute": 18_000, "quota_headers": False},
]


def script(request):
    dice = random.Random(request.prompt)
    return Reply(request.prompt.split()[0], output_tokens=dice.randint(50, 350), delay=dice.uniform(0.1, 0.5))


def used_by(request, quota):
    usage = request.usage
    if "input_tokens_per_minute" in quota:
        return usage["input_tokens"] + usage["cache_creation_input_tokens"]
    return usage["output_tokens"] if "output_tokens_per_minute" in quota else 1


def measure(cluster, quota):
    dice = random.Random(1)
    prompts = [f"{number} {'word' * dice.randint(100, 450)}" for number in range(CALLS)]
    with ScriptedServer(script, **quota) as server:
        job = cluster.map(app.worker(url=server.url), prompts, Limits(budget=10_000))
        server.wait_for(lambda: server.answered > CALLS / 2, timeout=120)
        asked = time.monotonic()
        cluster.submit(app.worker(url=server.url), "question").result()
        assert [item.output for item in job.results()] == [str(number) for number in range(CALLS)]
    served = [request for request in server.requests if request.status == 200]
    seconds = served[-1].at - served[0].at
    # The bucket is full at the start, so it has a second's worth more to give.
    available = next(iter(quota.values())) / 60 * (seconds + 1)
    share = sum(used_by(request, quota) for request in served) / available
    waited = next(request.at for request in served if request.prompt == "question") - asked
    refused = server.refused[429]
    print(
        f"{quota}: {seconds:.1f} s, {share:.1%} of the quota used, {refused} refused "
        f"({refused / len(server.requests):.1%}), a second job started after {waited:.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Cluster.local(app, workers=2, directory=folder) as started:
        for each in QUOTAS:
            measure(started, each)
