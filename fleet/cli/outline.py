"""A tree of runs in a limited number of lines. What has failed or is at work is shown, and the rest is counted."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fleet.core.history import RunStatus
from fleet.stores.redis.snapshots import Node

TROUBLE = frozenset({RunStatus.FAILED, RunStatus.TIMEOUT, RunStatus.STOPPED})
_AT_WORK = frozenset({RunStatus.RUNNING, RunStatus.WAITING})
_LINES_FOR_A_GLIMPSE = 5  # of a subtree, when its siblings want lines too


class Line(NamedTuple):
    branch: str
    node: Node | None  # None stands for siblings that were left out
    left_out: Counter[RunStatus]  # those siblings and all below them, or the runs below a node that is not opened


class Outline:
    """`nodes` has every parent before its children."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._sizes: dict[str, int] = {}  # of subtrees with more than one run
        self._troubled: set[str] = set()  # runs with trouble at or below them
        self._busy: set[str] = set()
        for node in reversed(list(nodes.values())):
            for marked, statuses in ((self._troubled, TROUBLE), (self._busy, _AT_WORK)):
                if node.status in statuses or node.id in marked:
                    marked.update((node.id, node.parent_id or node.id))
            if node.parent_id:
                self._sizes[node.parent_id] = self._size(node.parent_id) + self._size(node.id)

    def _size(self, id: str) -> int:
        return self._sizes.get(id, 1)

    def lines(self, ids: Sequence[str], room: int, stem: str | None = None) -> Iterator[Line]:
        """These siblings and what is below them, in at most `room` lines. Without a `stem` they are roots."""
        ids = [id for id in ids if id in self._nodes]
        chosen = self._choose(ids, room)
        rest = [id for id in ids if id not in chosen]
        shares = self._share(chosen, room - bool(rest))
        for number, id in enumerate((id for id in ids if id in chosen), 1):
            node, last = self._nodes[id], number == len(chosen) and not rest
            branch, below = (
                ("", "") if stem is None else (stem + ("└ " if last else "├ "), stem + ("  " if last else "│ "))
            )
            opened = shares[id] >= min(self._size(id), 3)
            yield Line(branch, node, Counter() if opened else self._count(node.children))
            if opened and node.children:
                yield from self.lines(node.children, shares[id] - 1, below)
        if rest:
            yield Line("" if stem is None else f"{stem}└ ", None, self._count(rest))

    def _choose(self, ids: list[str], room: int) -> set[str]:
        if len(ids) == 1 or sum(min(self._size(id), _LINES_FOR_A_GLIMPSE) for id in ids) <= room:
            return set(ids)
        # Failures and work in progress take turns, so that neither crowds the other out.
        failed = [id for id in ids if self._nodes[id].status in TROUBLE]
        troubled = failed + [id for id in ids if id in self._troubled]
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(troubled, (id for id in ids if id in self._busy)))
        chosen: set[str] = set()
        room -= 1
        for id in itertools.chain(filter(None, in_turn), ids):
            if room <= 0:
                break
            if id not in chosen:
                chosen.add(id)
                room -= min(self._size(id), _LINES_FOR_A_GLIMPSE)
        return chosen

    def _share(self, ids: set[str], room: int) -> dict[str, int]:
        """Equal parts, with what the small ones cannot use going to the larger."""
        shares = {}
        for number, id in enumerate(sorted(ids, key=lambda id: (self._size(id), id))):
            shares[id] = min(self._size(id), room // (len(ids) - number))
            room -= shares[id]
        return shares

    def _count(self, ids: Iterable[str]) -> Counter[RunStatus]:
        found = [self._nodes[id] for id in ids if id in self._nodes]
        for node in found:
            if node.children:
                found += [self._nodes[id] for id in node.children if id in self._nodes]
        return Counter(node.status for node in found)
