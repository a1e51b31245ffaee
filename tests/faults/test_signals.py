import signal

import pytest

from fleet import RunFailed
from tests.faults.plans import child, plan


def test_celerys_signals_tell_of_each_run_and_of_the_workers_life(rig):
    pid = rig.start_worker(app="tests.faults.listening")
    tree = rig.cluster.submit("root", plan("r", [child("a")]))
    answer = tree.result(60).answer
    with pytest.raises(RunFailed):
        (broken := rig.cluster.submit("broken", "go")).result(60)
    doomed = rig.cluster.submit("root", plan("doomed", gate="never"))
    rig.wait_for("doomed")
    doomed.cancel()
    rig.wait_for("task_revoked", event="signal")
    assert rig.stop_worker(pid, signal.SIGTERM) == 0

    def told_of(job):
        return [each["state"] or each["label"] for each in rig.journal(event="signal") if each["run"] == job.id]

    assert told_of(tree) == ["task_prerun", "IGNORED", "task_prerun", "task_success", "SUCCESS"]
    assert told_of(broken) == ["task_prerun", "task_failure", "FAILURE"]
    assert told_of(doomed) == ["task_prerun", "task_revoked", "REVOKED"]
    assert [each["agent"] for each in rig.journal("task_success", "signal")] == ["node", "root"]
    assert rig.journal("task_success", "signal")[1]["result"] == answer
    assert "the disk is full" in rig.journal("task_failure", "signal")[0]["error"]
    assert len(rig.journal("task_received", "signal")) >= 5
    assert [each["label"] for each in rig.journal(event="signal") if not each["label"].startswith("task_")] == [
        *("celeryd_init", "worker_init", "celeryd_after_setup", "worker_process_init", "worker_ready"),
        *("worker_shutting_down", "worker_shutdown"),
    ]
