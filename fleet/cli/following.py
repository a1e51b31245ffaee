"""Staying with a job: what is said at its start and end, the live line between, and what Ctrl+C does."""

from __future__ import annotations

import argparse
import asyncio
import concurrent.futures
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from fleet.cli.summary import resume_command, spend_line, work_line
from fleet.cli.terminal import duration, money, say, status_line
from fleet.cluster.client.jaeger_urls import job_url
from fleet.cluster.client.job import Job
from fleet.core.limits import DEFAULT_BUDGET
from fleet.core.pauses import PauseCause
from fleet.core.run_errors import JobPaused
from fleet.event_loop import shared_loop
from fleet.stores.base import Unreachable
from fleet.stores.redis.snapshots import JobStatus, Progress

PAUSED, INTERRUPTED = 3, 130  # exit codes
_TICK_SECONDS = 0.4
_pressed = threading.Event()


@contextlib.contextmanager
def owning() -> Iterator[None]:
    """While this lasts, the first Ctrl+C is only noted, for `follow` to pause the job. The second one interrupts.

    So a press can land neither between submitting a job and following it, nor in the middle of a write.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # it is noted already, or ignored
        yield
        return

    def note(*details: Any) -> None:
        if _pressed.is_set():
            raise KeyboardInterrupt
        _pressed.set()

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _pressed.clear()


def announce(job: Job) -> None:
    progress = job.progress()
    cap = "has no cap" if progress.budget is None else f"may spend up to {money(progress.budget)}"
    by_default = progress.spec.limits.budget is None and progress.budget == DEFAULT_BUDGET
    say(f"Job {job.id} {cap}{' (the default; see --budget)' if by_default else ''}.")
    if link := job_url(progress.spec):
        say(f"Trace: {link}")


def follow(
    job: Job,
    *,
    unit: str = "rows",
    owner: bool = True,
    verbose: bool = False,
    on_tick: Callable[[Progress], None] | None = None,
) -> Progress:
    """Show progress, or with `verbose` every step, until the job has ended, or a pause or a cancel has settled.

    Its owner's Ctrl+C pauses it. Anyone else's raises KeyboardInterrupt and leaves it alone, as does a second one.
    """
    end = asyncio.run_coroutine_threadsafe(_settled(job, verbose), shared_loop())
    pace, pausing = _Pace(), False
    with contextlib.ExitStack() as stack:
        stack.callback(end.cancel)
        stack.enter_context(owning() if owner else contextlib.nullcontext())
        update = None if verbose else stack.enter_context(status_line())
        while True:
            over = end.done()
            with contextlib.suppress(*() if over else (Unreachable,)):  # the job may outlast an outage
                if _pressed.is_set() and not pausing:
                    job.pause("It was interrupted with Ctrl+C.", kind=PauseCause.INTERRUPT)
                    pausing = True
                    say("Pausing once calls in flight finish. Press Ctrl+C again to leave now.")
                progress = job.progress()
                if on_tick:
                    on_tick(progress)
                if update:
                    update(progress.items_finished, progress.items, _line(progress, unit, pace))
            if over:
                end.result()
                return progress
            concurrent.futures.wait([end], _TICK_SECONDS)


async def _settled(job: Job, verbose: bool) -> None:
    """Until the job has ended, or is paused with no model call in flight."""
    from fleet.terminal import Terminal

    with contextlib.suppress(JobPaused):
        await job.await_end(reporter=Terminal() if verbose else None)


def say_detached(job: Job) -> None:
    say(f"Stopped watching. Job {job.id} is left as it is.")


def exit_code(progress: Progress) -> int:
    """A few failed items do not fail a batch; nothing but failures does."""
    if progress.status == JobStatus.PAUSED:
        return PAUSED
    return int(
        progress.status != JobStatus.DONE or (progress.spec.batch and progress.items_failed == progress.items > 0)
    )


def conclude(job: Job, progress: Progress, args: argparse.Namespace) -> int:
    """Say why a job did not reach its end, and how to go on. Returns the exit code."""
    if progress.status == JobStatus.CANCELLED:
        say(f"fleet: Job {job.id} was cancelled: {progress.message}.")
        return 1
    if progress.status != JobStatus.PAUSED:
        return 0
    lost = progress.usage.presumed_cost
    kept = f"Lost calls count as {money(lost)}; all else is kept" if lost else "Nothing is lost"
    say(f"fleet: {progress.message}\n{kept}. Go on with:\n  {resume_command(progress, args)}")
    return INTERRUPTED if progress.pause and progress.pause.cause == PauseCause.INTERRUPT else PAUSED


class _Pace:
    """Measured from the first look, since time before it may have been spent paused."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._before: int | None = None

    def seconds_left(self, progress: Progress) -> float | None:
        self._before = progress.items_finished if self._before is None else self._before
        if not (done := progress.items_finished - self._before) or progress.loading:
            return None
        return (time.monotonic() - self._began) / done * (progress.items - progress.items_finished)


def _line(progress: Progress, unit: str, pace: _Pace) -> str:
    if progress.spec.batch:
        parts = [f"{progress.items_finished:,}/{progress.items:,} {unit}"]
        parts += [f"{progress.items_failed:,} failed"] * bool(progress.items_failed)
    else:
        parts = [f"{progress.runs - progress.runs_open:,}/{progress.runs:,} runs"]
    parts += [work_line(progress), spend_line(progress)]
    if left := pace.seconds_left(progress):
        parts.append(f"about {duration(left)} left")
    return ", ".join(parts)
