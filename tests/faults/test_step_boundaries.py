"""kill -9 before and after every write that a tree makes, one boundary at a time."""

import itertools

from fleet.event_loop import wait_for
from tests.faults import promises
from tests.faults.plans import call, child, expected, inside, plan, unmarked, windowed
from tests.faults.rig import Rig
from tests.support.waiting import wait_until

PROMPT = plan(
    "r",
    [call("effect", "pay"), call("read", "look"), child("a"), windowed([plan("b")])],
    [inside(plan("c"), here=True)],
    [child("d")],  # beside functions, children may finish before their parent has had to leave
)


def crash_once(rig, boundary, prompt):
    """Submit to a worker that dies at that boundary. Gives the job, and the boundary's name if it was reached."""
    known = len(rig.journal(event="crash"))
    pid = rig.start_worker(app="tests.faults.crashing", FAULTS_CRASH=str(boundary))
    worker_id, job = rig.worker_id(pid), rig.cluster.submit("root", prompt)
    wait_until(lambda: not rig.workers[pid].is_alive() or job.progress().ended)
    rig.stop_worker(pid)

    async def retire():  # as the embedded cluster does, so that nobody waits for the lease
        await rig.cluster.store.workers.retire(worker_id, crashed=True)

    wait_for(retire())
    return job, next((crash["label"] for crash in rig.journal(event="crash")[known:]), None)


def finish(rig, job):
    pid = rig.start_worker(wait=False)
    states = promises.check(job, rig.journal)
    rig.stop_worker(pid)
    return states


def test_a_crash_at_any_step_boundary_loses_nothing_and_repeats_nothing_recorded(tmp_path):
    reached = []
    with Rig(tmp_path, lease=0.5) as rig:
        for boundary in itertools.count(1):
            job, label = crash_once(rig, boundary, PROMPT)
            states = finish(rig, job)
            assert unmarked(job.result().answer) == expected(PROMPT), label
            assert len(states) == 5, label
            if label is None and boundary > len(reached) + 2:  # the very last one may be reached after the job's end
                break
            reached += filter(None, [label])
        rig.cluster.prune()
        assert promises.leaked(rig.redis.client) == []
    kinds = {word for label in reached for word in label.split()}
    assert len(reached) > 25 and {"claim", "reply", "tool_start", "tool_result", "delegation", "join", "stop"} <= kinds


def test_children_made_before_a_crash_in_a_wide_fan_out_end_with_their_cancelled_parent(rig):
    wide = plan("r", [windowed([plan(f"n{i}", gate="never") for i in range(300)])])
    job, label = crash_once(rig, "after stay reply", wide)
    assert label and job.progress().runs == 1 + 256
    job.cancel()
    assert {state.status for state in finish(rig, job)} == {"cancelled"}
    assert "ERROR" not in rig.log
