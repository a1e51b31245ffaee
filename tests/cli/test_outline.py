import random
from collections import Counter

import pytest

from fleet.cli.outline import Outline
from fleet.core.history import RunStatus
from fleet.stores.redis.snapshots import Node


def forest(shapes):
    """From `(id, parent id, status)`, parents first."""
    nodes = {}
    for id, parent, status in shapes:
        nodes[id] = Node(id, "agent", "job", parent, RunStatus(status), [], 0, None, None, None, at_rest=False)
        if parent:
            nodes[parent].children.append(id)
    return nodes, [id for id, node in nodes.items() if not node.parent_id]


@pytest.mark.parametrize("seed", range(10))
def test_any_tree_fits_its_room_and_every_run_is_shown_or_counted_once(seed):
    chance = random.Random(seed)
    for _ in range(30):
        size, room, spread = chance.randint(1, 300), chance.randint(2, 60), chance.choice([2, 20, 300])
        parents = [str(chance.randrange(min(n, spread))) if n and chance.random() < 0.9 else None for n in range(size)]
        nodes, roots = forest((str(n), parents[n], chance.choice(list(RunStatus))) for n in range(size))

        lines = list(Outline(nodes).lines(roots, room))
        shown = Counter(line.node.status for line in lines if line.node)
        assert len(lines) <= room
        assert sum((line.left_out for line in lines), shown) == Counter(node.status for node in nodes.values())
        assert size > room or shown.total() == size


def test_among_five_thousand_failures_and_work_in_progress_share_the_screen():
    statuses = ["done"] * 2000 + ["failed"] * 500 + ["running"] * 500 + ["queued"] * 2000
    nodes, roots = forest([("root", None, "waiting"), *((str(n), "root", each) for n, each in enumerate(statuses))])

    lines = list(Outline(nodes).lines(roots, 22))
    assert Counter(line.node.status for line in lines[1:-1]) == {"failed": 10, "running": 10}
    assert lines[-1].left_out == {"done": 2000, "failed": 490, "running": 490, "queued": 2000}
