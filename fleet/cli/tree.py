"""`fleet tree`: a job's runs, once or live."""

from __future__ import annotations

import argparse
import contextlib
import gc
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fleet.cli.connection import at_least, cluster_arguments, open_cluster
from fleet.cli.jobs import job_or_run
from fleet.cli.outline import TROUBLE, Line, Outline
from fleet.cli.summary import seconds_taken, spend_line
from fleet.cli.terminal import duration, money, show, show_json
from fleet.cluster.client.as_json import node_json, problem_of
from fleet.cluster.client.job import Job
from fleet.core.history import RunStatus
from fleet.core.text import counted, one_line
from fleet.event_loop import wait_for
from fleet.stores.redis.snapshots import JobStatus, Node, Progress

if TYPE_CHECKING:
    from rich.text import Text

_LINES = 50  # where there is no screen to fill
_MOST_PROMPTS = 200  # each means loading a history
_COLOURS = {RunStatus.RUNNING: "cyan", RunStatus.DONE: "green", **dict.fromkeys(TROUBLE, "red")}

Row = tuple[str, RunStatus | None, str]  # the status is apart, to be coloured


def tree_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="a job, or a run for its subtree (default: the latest job)")
    parser.add_argument("--lines", type=at_least(2), metavar="N", help="how many to list (default: a screenful)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--watch", action="store_true", help="redraw it until the job ends or pauses; Ctrl+C only detaches")
    add("--all", action="store_true", help="list every run")
    add("--json", action="store_true", help="print every run in a JSON list, parents first")
    cluster_arguments(parser)


def tree(args: argparse.Namespace) -> int:
    gc.set_threshold(500_000)  # collecting while a large tree is read would take a third of the time
    with open_cluster(args) as cluster:
        view = _View(*job_or_run(cluster, args.id))
        view.refresh()
        if args.json:
            show_json([node_json(node) for node in view.nodes.values()])
            return 0
        if args.watch:
            _watch(view, args)
        rows = view.rows(len(view.nodes) if args.all else _room(args))
    if sys.stdout.isatty() and not args.all:
        from rich.console import Console

        Console().print(_coloured(rows), soft_wrap=True)
    else:
        show(_as_text(rows))
    return 0


class _View:
    def __init__(self, job: Job, run_id: str | None) -> None:
        self.job, self._run_id = job, run_id
        self.nodes: dict[str, Node] = {}
        self.progress: Progress
        self._roots: list[str] = []
        self._details: dict[tuple[str, bool], str] = {}

    def refresh(self) -> None:
        """Level by level. Finished runs are not read again, unless something in the background adds to their cost."""
        self.progress = progress = self.job.progress()
        self._roots = [self._run_id] if self._run_id else list(map(progress.root_id, range(progress.roots)))
        known = {id: node for id, node in self.nodes.items() if node.status.finished}
        for node in self.nodes.values():
            parent = None if node.status.finished else node.parent_id
            while parent in known:
                parent = known.pop(parent).parent_id
        self.nodes, level = {}, self._roots
        while level:
            known |= {node.id: node for node in self.job.cluster.nodes([id for id in level if id not in known])}
            found = {id: known[id] for id in level if id in known}
            self.nodes |= found
            level = [child for node in found.values() for child in node.children]

    @property
    def over(self) -> bool:
        progress = self.progress
        stopping = progress.status in (JobStatus.PAUSED, JobStatus.CANCELLED) and not progress.runs_working
        return stopping or bool(progress.ended) or (bool(self._run_id) and all(n.ended for n in self.nodes.values()))

    def rows(self, room: int) -> list[Row]:
        progress, lines = self.progress, list(Outline(self.nodes).lines(self._roots, room))
        self._load_details([line.node for line in lines if line.node])
        heading = f"Job {self.job.id} ({one_line(progress.spec.name, 24)}) is {progress.status}: "
        heading += f"{progress.items_finished:,}/{counted(progress.items, 'item')}, " * progress.spec.batch
        totals = f"{counted(len(self.nodes), 'run')}: {_tally(Counter(node.status for node in self.nodes.values()))}"
        if gone := sum(id not in self.nodes for id in self._roots):
            totals = f"{totals.removesuffix(': ')}; {counted(gone, 'item')} archived"
        titles = [f"{heading}{spend_line(progress)}, {duration(seconds_taken(progress))}", totals.removesuffix(": ")]
        if progress.runs_throttled:
            titles[-1] += f"; {progress.runs_throttled:,} held up by budget or quota"
        titles += [one_line(progress.message)] if progress.message else []
        names = [line.branch + one_line(line.node.name, 24) if line.node else "" for line in lines]
        widths = max(map(len, names), default=0), max((len(line.node.id) for line in lines if line.node), default=0)
        rows = [self._row(line, name, *widths) for line, name in zip(lines, names, strict=True)]
        return [*((title, None, "") for title in titles), *rows]

    def _row(self, line: Line, name: str, name_width: int, id_width: int) -> Row:
        node, below = line.node, line.left_out.total()
        if node is None:
            return f"{line.branch}… {below:,} more: {_tally(line.left_out)}", None, ""
        took = duration((node.ended or self.progress.now) - node.began) if node.began else ""
        detail = f"[{_tally(line.left_out)} below] " * bool(below) + self._details.get(_detail_key(node), "")
        figures = f"{took:>7} {money(node.cost) if node.cost else '':>8}  {node.id:{id_width}}  {detail}".rstrip()
        return f"{name:{name_width}}  ", node.status, " " * (9 - len(node.status)) + figures

    def _load_details(self, shown: list[Node]) -> None:
        """What went wrong with a run, or else what it was asked."""
        wanted = [node for node in shown if len(shown) <= _MOST_PROMPTS or node.status in TROUBLE]
        missing = [node for node in wanted if _detail_key(node) not in self._details]
        for start in range(0, len(missing), _MOST_PROMPTS):
            page = missing[start : start + _MOST_PROMPTS]
            for node, state in zip(page, wait_for(self.job.cluster.store.states([n.id for n in page])), strict=True):
                if state:
                    problem = (state.error or problem_of(state)) if node.status in TROUBLE else None
                    self._details[_detail_key(node)] = one_line(
                        problem or state.messages[0].text, 200 if problem else 60
                    )


def _detail_key(node: Node) -> tuple[str, bool]:
    return node.id, node.status in TROUBLE


def _tally(counts: Counter[RunStatus]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in RunStatus if counts[status])


def _room(args: argparse.Namespace) -> int:
    return int(args.lines or (max(shutil.get_terminal_size().lines - 4, 2) if sys.stdout.isatty() else _LINES))


def _as_text(rows: list[Row]) -> str:
    return "\n".join(f"{before}{status or ''}{after}" for before, status, after in rows)


def _coloured(rows: list[Row]) -> Text:
    from rich.text import Text

    lines = [
        Text.assemble(left, (status, _COLOURS.get(status, "dim")) if status else "", right)
        for left, status, right in rows
    ]
    for line in lines:
        line.truncate(shutil.get_terminal_size().columns, overflow="ellipsis")
    return Text("\n").join(lines)


def _watch(view: _View, args: argparse.Namespace) -> None:
    from fleet.cli.following import say_detached

    try:
        with _screen() as (draw, period):
            took = 0.0
            while not view.over:
                draw(view.rows(_room(args)))
                time.sleep(max(period, 3 * took))  # however large the tree, watching takes little of Redis's time
                began = time.monotonic()
                view.refresh()
                took = time.monotonic() - began
    except KeyboardInterrupt:
        say_detached(view.job)
        raise


@contextlib.contextmanager
def _screen() -> Iterator[tuple[Callable[[list[Row]], None], float]]:
    """How to draw a frame, and the seconds between frames."""
    if not sys.stdout.isatty():
        yield lambda rows: show(f"{_as_text(rows)}\n"), 2
        return
    from rich.live import Live

    with Live(auto_refresh=False, transient=True, vertical_overflow="crop") as live:
        yield lambda rows: live.update(_coloured(rows), refresh=True), 0.5
