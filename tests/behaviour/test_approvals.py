"""On a cluster with no Human, a call that needs approval waits in the store."""

import pytest

from fleet import Cluster, FileStore, Limits, NotFound, RunCancelled, agent_factory, parallelize
from fleet.permissions import AllowByName, AllowByReadOnly, DecideByHuman
from tests.behaviour.stage import APP, actor, call, hold, lines, look, play, results, stamp
from tests.support.waiting import wait_until

RULES = [AllowByName("manager", "teller"), AllowByReadOnly(), DecideByHuman()]
teller = actor("teller", look, hold, stamp, parallelize(stamp))


def pay_on_the_spot(prompt: str) -> str:
    return teller.copy().run(prompt)


bank = actor("bank", actor("manager", teller), teller, stamp, permissions=RULES)
kiosk = actor("kiosk", pay_on_the_spot, permissions=[AllowByName("pay_*"), DecideByHuman()])


@pytest.fixture
def pay(tmp_path):
    return lambda text: call("stamp", path=str(tmp_path / "ledger"), text=text)


def waiting(job, count):
    return wait_until(lambda: len(found := job.approvals()) == count and found, f"{count} approvals")


def test_answers_in_reverse_order_after_every_worker_restarted_each_reach_their_own_call_once(tmp_path, pay):
    down = [call("manager", prompt=play(call("teller", prompt=play(pay(name))))) for name in ("rent", "yacht")]
    with Cluster.local(APP, workers=1, concurrency=1, directory=tmp_path) as before:
        job = before.submit(bank, play(down))
        asked = {approval.args["text"]: approval for approval in waiting(job, 2)}
        pids = {worker.pid for worker in before.workers()}
    with Cluster.local(APP, workers=1, concurrency=1, directory=tmp_path) as after:
        assert pids.isdisjoint(worker.pid for worker in after.workers())
        assert after.deny(asked["yacht"].id, reason="too dear") == [asked["yacht"]]
        assert after.approve(asked["rent"], asked["yacht"]) == [asked["rent"]]
        assert after.job(job.id).result(60).answer == "rent | Denied: too dear"
        assert (lines(tmp_path / "ledger"), after.approvals()) == (["rent"], [])


def test_a_waiting_call_holds_no_slot_and_its_siblings_go_on(cluster, pay, tmp_path):
    job = cluster.submit(bank, play([pay("own"), call("teller", prompt=play(call("look")))]))
    (approval,) = waiting(job, 1)
    assert (approval.run_id, approval.agent, approval.tool, approval.args) == (
        job.id,
        "bank",
        "stamp",
        pay("own")["args"],
    )
    wait_until(lambda: results(cluster.load(job.id)) and job.progress().runs_working == 0)
    assert (cluster.load(job.id).status, lines(tmp_path / "ledger")) == ("waiting", [])
    cluster.approve(approval)
    assert job.result(60).answer == "own | saw the shelf"


def test_an_approved_call_runs_while_its_siblings_are_still_at_work(cluster, pay, tmp_path):
    job = cluster.submit(
        bank, play([pay("go"), call("teller", prompt=play(call("hold", until=pay("go")["args"]["path"])))])
    )
    cluster.approve(*waiting(job, 1))
    assert job.result(60).answer == "go | released"


def test_a_decision_covers_one_call_and_not_the_same_call_again(cluster, pay, tmp_path):
    job = cluster.submit(bank, play([pay("tip"), pay("tip")], pay("tip")))
    first, second = waiting(job, 2)
    with pytest.raises(NotFound, match="'typo'"):
        cluster.approve(first.id, "typo")
    assert cluster.approve(first, second) == [first, second]
    (third,) = waiting(job, 1)
    assert (cluster.approve(first, second), lines(tmp_path / "ledger")) == ([], ["tip", "tip"])
    cluster.deny(third)
    assert job.result(60).answer == "Denied: the person said no"


def test_a_denial_can_stop_the_run_and_its_other_questions_with_it(cluster, pay):
    job = cluster.submit(bank, play(call("teller", prompt=play([pay("a"), pay("b")]))))
    cluster.deny(waiting(job, 2)[1], reason="fraud", stop=True)
    assert (job.result(60).answer, job.approvals()) == ("(teller was stopped by the user: fraud)", [])


def test_cancelling_a_job_withdraws_its_questions(cluster, pay, tmp_path):
    job = cluster.submit(bank, play(call("teller", prompt=play(pay("a")))))
    asked = waiting(job, 1)
    job.cancel()
    with pytest.raises(RunCancelled):
        job.result(60)
    wait_until(lambda: job.progress().ended)
    assert (cluster.approve(*asked), job.approvals(), lines(tmp_path / "ledger")) == ([], [], [])


def test_an_agent_that_exists_only_inside_a_tool_can_wait_too(cluster, pay):
    job = cluster.submit(kiosk, play(call("pay_on_the_spot", prompt=play([pay("a"), pay("b")]))))
    first, second = waiting(job, 2)
    cluster.approve(second)
    cluster.deny(first)
    assert sorted(job.result(60).answer.split(" | ")) == ["Denied: the person said no", second.args["text"]]


def test_items_that_wait_inside_a_tool_let_the_rest_of_their_batch_start(cluster, pay):
    prompts = [play(call("pay_on_the_spot", prompt=play(pay(f"n{i}")))) for i in range(20)]
    job = cluster.map(kiosk, prompts, Limits(budget=0.5))  # which covers the worst case of five items at a time
    cluster.approve(*waiting(job, 20))
    assert [item.output for item in job.results(60)] == [f"n{i}" for i in range(20)]


@agent_factory
def audited_bank(folder):
    return actor("bank", stamp, hold, permissions=RULES, store=FileStore(folder))


def test_a_decision_that_arrives_in_mid_step_does_not_upset_a_file_store(cluster, pay, tmp_path):
    gate = tmp_path / "gate"
    job = cluster.submit(audited_bank(folder=str(tmp_path)), play([pay("a"), call("hold", until=str(gate))]))
    cluster.approve(*waiting(job, 1))
    stamp(gate)
    assert job.result(60).answer == FileStore(tmp_path).load(job.id).answer == "a | released"


def test_an_approval_whose_arguments_were_edited_is_refused_and_stays_open(cluster, tmp_path):
    job = cluster.submit(careful_clerk, play(call("stamp", path=str(tmp_path / "page"))))
    (approval,) = wait_until(job.approvals)
    approval.args["text"] = "edited"
    with pytest.raises(ValueError, match="was changed"):
        cluster.approve(approval)
    assert len(job.approvals()) == 1 and lines(tmp_path / "page") == []
    job.cancel()


careful_clerk = actor("careful_clerk", stamp, permissions=[DecideByHuman()])
