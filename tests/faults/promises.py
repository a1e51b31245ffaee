"""The promises of docs/reliability.md, checked against the stored runs and the journal of what really ran."""

import re
from collections import Counter

from fleet.core.records import item_id
from fleet.event_loop import wait_for
from tests.faults.plans import MARK

# What a cluster keeps when it has no jobs: its workers, and Celery's bindings.
_STANDING = re.compile(r"fleet:(pulse|history|space|workers|worker-info|lists)$|fleet:celery:_kombu\.binding")


def states_of(job):
    progress, cluster = job.progress(), job.cluster
    ids = [item_id(job.id, i) for i in range(progress.items_started)] if progress.spec.batch else [job.id]
    states = []
    while ids:
        states += wait_for(cluster.store.states(ids))
        ids = [child for node in cluster.nodes(ids) for child in node.children]
    return states


def stuck(job, states):
    """Runs that never ended, and anything that the job still counts as open."""
    progress = job.progress()
    counts = {name: getattr(progress, name) for name in ("runs_open", "runs_working", "runs_queued", "reserved")}
    counts |= {"runs_throttled": progress.runs_throttled, "unreachable": progress.runs - len(states)}
    runs = [state.id for state in states if not state.status.finished or state.calls]
    return runs + [f"{name}={count}" for name, count in counts.items() if count]


def repeated(states, journal, late=()):
    """The labels of steps that ran again although they were recorded, or that may run only once.

    `late` are the marks of attempts that began before the recorded one, but reached the journal after it.
    """
    ids = {state.id for state in states}
    attempts = [entry for entry in journal if entry["run"] in ids]
    kept = {mark for state in states for mark in re.findall(MARK, str(state.transcript))}
    found, done, begun = [], set(), set()
    for attempt in attempts:
        step = attempt["run"], attempt["label"]
        # A step that another was built on had been recorded. If its mark is gone, a repeat has replaced it.
        again = (step in done and attempt["mark"] not in late) or (attempt.get("once") and step in begun)
        if again or not kept.issuperset(attempt["seen"]):
            found.append(attempt["label"])
        begun.add(step)
        if attempt["mark"] in kept:
            done.add(step)
    return found


def miscounted(job, states):
    replies = sum(entry.kind == "reply" for state in states for entry in state.history)
    return job.progress().usage.requests - replies


def check(job, journal):
    job.wait_end(60)
    states = states_of(job)
    assert (stuck(job, states), repeated(states, journal()), miscounted(job, states)) == ([], [], 0)
    return states


def retried(attempts):
    return sorted(label for label, count in Counter(entry["label"] for entry in attempts).items() if count > 1)


def leaked(client):
    """Call it once every job has been pruned."""
    return sorted(key.decode() for key in client.scan_iter(count=1000) if not _STANDING.match(key.decode()))
