"""`retries` and `concurrency` of a tool."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from fleet import Cluster, ToolError, tool
from tests.behaviour.stage import APP, actor, call, lines, look, play, results, stamp
from tests.support.waiting import wait_until


@tool(idempotent=True, retries=2, exception_handler=lambda error: f"gave up: {error}")
def flaky(path: str, failures: int) -> str:
    stamp(path)
    if failures < 0:
        raise ToolError("no such page")
    if len(lines(Path(path))) <= failures:
        raise ConnectionError("reset")
    return "fetched"


fetcher = actor("fetcher", flaky, look)


@pytest.mark.parametrize(
    ("failures", "told", "tries"), [(2, "fetched", 3), (3, "gave up: reset", 3), (-1, "no such page", 1)]
)
def test_a_tool_is_tried_again_and_only_its_last_error_is_handled(place, tmp_path, failures, told, tries):
    state = place.run(fetcher, play(call("flaky", path=str(tmp_path / "tries"), failures=failures)))
    assert (state.answer, len(lines(tmp_path / "tries"))) == (told, tries)


def test_a_tool_that_waits_to_be_tried_again_leaves_its_slot_to_others(tmp_path, monkeypatch):
    monkeypatch.setattr("fleet.engine.local.SLOTS", 1)
    others = []

    @tool(read_only=True, retries=20)
    async def impatient() -> str:
        assert others
        return "at last"

    async def other() -> None:
        others.append(True)

    lead = actor("lead", actor("child", impatient, other), reporter=None)
    calls = [call("child", prompt=play(call(name))) for name in ("impatient", "other")]
    assert lead.run(play(calls)).startswith("at last")


@pytest.mark.parametrize("options", [{"retries": 1}, {"read_only": True, "retries": -1}, {"concurrency": 0}])
def test_retries_need_a_tool_that_may_be_repeated_and_numbers_must_make_sense(options):
    with pytest.raises(ValueError, match=r"retries|concurrency"):
        tool(stamp.function, **options)


@tool(concurrency=2)
async def scarce(path: str, until: str = "/") -> str:
    stamp(path, f"in {os.getpid()}")
    await asyncio.sleep(0.02)
    while not Path(until).exists():
        await asyncio.sleep(0.02)
    stamp(path, "out")
    return "used"


user = actor("user", scarce)
crowd = actor("crowd", user)


def test_no_more_calls_run_at_once_than_the_tool_allows_in_the_whole_cluster(place, tmp_path):
    state = place.run(crowd, play([call("user", prompt=play(call("scarce", path=str(tmp_path / "log"))))] * 20))
    assert state.answer.count("used") == 20
    inside = most = 0
    for line in lines(tmp_path / "log"):
        inside += -1 if line == "out" else 1
        most = max(most, inside)
    assert most <= 2


def test_a_crash_frees_its_permits_and_calls_that_only_waited_are_not_reported_unknown(tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    with Cluster.local(APP, workers=1, directory=tmp_path) as cluster:
        job = cluster.map(user, [play(call("scarce", path=str(log), until=str(gate)))] * 6)
        wait_until(lambda: len(lines(log)) == 2 and job.progress().runs_throttled == 4)
        os.kill(int(lines(log)[0].split()[1]), signal.SIGKILL)
        gate.touch()
        outcomes = sorted(results(item.state)[0].outcome for item in job.results(60))
    assert outcomes == ["done"] * 4 + ["unknown"] * 2
