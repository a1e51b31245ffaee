import asyncio

import pytest

from fleet.limits import slow_start
from fleet.limits.slow_start import FIRST_WINDOW, SlowStart


async def gone(calls):
    for _ in range(3):
        await asyncio.sleep(0)
    return sum(call.done() for call in calls)


@pytest.fixture
def no_call_grows_old(monkeypatch):
    monkeypatch.setattr(slow_start, "NEW_SECONDS", 3600)


def test_past_the_window_a_call_goes_for_each_answer_and_a_refusal_sends_the_rest_away(no_call_grows_old):
    async def main():
        start = SlowStart()
        calls = [asyncio.create_task(start.enter()) for _ in range(20)]
        assert await gone(calls) == FIRST_WINDOW
        calls.pop(FIRST_WINDOW).cancel()
        start.answered()
        assert await gone(calls) == FIRST_WINDOW + 1
        start.refused()
        assert await gone(calls) == 19

    asyncio.run(main())


def test_calls_whose_replies_take_long_all_go_in_ever_larger_waves(monkeypatch):
    async def main():
        start = SlowStart()
        calls, counts = [asyncio.create_task(start.enter()) for _ in range(500)], []
        while (count := await gone(calls)) < 500:
            counts.append(count)
            timers.pop()()
        assert counts[0] == FIRST_WINDOW and counts[1] == 2 * FIRST_WINDOW
        assert 4 * FIRST_WINDOW < counts[-1] - counts[-2] < counts[-1] / 4

    timers = []
    monkeypatch.setattr(asyncio.BaseEventLoop, "call_later", lambda self, delay, action: timers.append(action) or True)
    asyncio.run(main())
