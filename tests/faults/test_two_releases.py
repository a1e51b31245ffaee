import pytest

from tests.faults.plans import call, inside, plan
from tests.faults.rig import APP
from tests.support.waiting import wait_until

LEAF = plan("leaf", [call("read", "novel")], gate="g")


@pytest.mark.parametrize("inner", [LEAF, plan("middle", [inside(LEAF, here=True)])], ids=["child", "grandchild"])
def test_a_run_goes_to_a_newer_worker_when_an_inline_run_below_it_cannot_be_read(rig, inner):
    newer = rig.start_worker(app="tests.faults.next_release")
    job = rig.cluster.submit("root", plan("r", [inside(inner, here=True)]))
    rig.wait_for("leaf@1")
    rig.stop_worker(newer)
    rig.start_worker(app=APP)
    wait_until(lambda: "wait for a worker" in (job.progress().message or ""))
    rig.open("g")
    rig.start_worker(app="tests.faults.next_release")
    assert job.wait_end(60).status == "done"  # this process is of the older release, and may not read the answer
    assert len(rig.journal("leaf@1")) == 2 and len(rig.journal("novel")) == 1
    assert {node.status for node in rig.cluster.nodes([each["run"] for each in rig.journal()])} == {"done"}


def test_handing_a_run_back_cancels_no_subagent_of_its_other_calls(rig):
    newer = rig.start_worker(app="tests.faults.next_release")
    calls = [inside(LEAF, here=True), inside(plan("sibling", gate="g"))]
    job = rig.cluster.submit("root", plan("r", calls))
    (sibling,) = rig.wait_for("sibling")
    rig.wait_for("leaf@1")
    rig.stop_worker(newer)
    rig.start_worker(app=APP)
    wait_until(lambda: "wait for a worker" in (job.progress().message or ""))
    rig.open("g")
    rig.start_worker(app="tests.faults.next_release")
    job.wait_end(60)
    assert rig.cluster.nodes([sibling["run"]])[0].status == "done"
