import concurrent.futures
import json

import pytest

from fleet import JobPaused, Limits, RunFailed
from fleet.conversations import Closed
from tests.behaviour.stage import call, lines, play
from tests.service import app
from tests.support.waiting import wait_until


def order(**fields):
    return json.dumps(fields)


def reached(gate):
    return int(wait_until(lambda: lines(gate.with_name(f"{gate.name}.reached")))[-1])


def stops(state):
    return [entry.answer for entry in state.history if entry.kind == "stop"]


def test_a_finished_job_goes_on_under_its_id_budget_and_meta(cluster):
    job = cluster.submit(app.talker, "a", Limits(budget=2), meta={"ticket": 1})
    first = job.result(60).usage.cost
    for message in "bc":
        assert job.send(message)
        state = job.result(60)
    progress = job.wait_end(60)
    assert (state.id, stops(state)) == (job.id, ["a", "a+b", "a+b+c"])
    assert (progress.status, progress.budget, progress.spec.meta, progress.runs) == ("done", 2, {"ticket": 1}, 1)
    assert progress.usage.cost == state.usage.cost > 2 * first


@pytest.mark.parametrize("where", ["a tool", "a subagent"])
def test_a_message_is_read_at_the_very_next_turn(cluster, tmp_path, where):
    gate = tmp_path / "gate"
    args = {"path": str(gate)} if where == "a tool" else {"prompt": play(call("wait_at", path=str(gate)))}
    job = cluster.submit(app.talker, order(call="wait_at" if where == "a tool" else "clerk", args=args))
    reached(gate)
    job.send("a")
    job.send("b")
    gate.touch()
    state = job.result(60)
    assert (stops(state), state.turn, job.progress().reserved) == (["a+b"], 2, 0)


def test_a_message_that_comes_during_the_last_reply_gets_an_answer_of_its_own(cluster, tmp_path):
    job = cluster.submit(app.talker, order(gate=str(gate := tmp_path / "gate")))
    reached(gate)
    job.send("late")
    gate.touch()
    assert stops(job.result(60)) == ["nothing", "late"]


def test_messages_that_race_with_the_end_are_each_read_once(cluster):
    job = cluster.submit(app.talker, "0")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(lambda n: job.send(str(n), key=f"key {n}"), [n for n in range(1, 41) for _ in range(2)]))
    assert sum(sent) == 40
    assert sorted(map(int, job.result(60).answer.split("+"))) == list(range(41))


def test_a_message_outlasts_kills_before_and_after_it_is_read(rig):
    rig.start_worker()
    first, second = rig.folder / "first", rig.folder / "second"
    job = rig.cluster.submit(app.talker, order(gate=str(first)))
    pid = reached(first)
    job.send("once")
    job.send(order(gate=str(second)))
    rig.stop_worker(pid)
    rig.start_worker()
    rig.stop_worker(reached(second))
    second.touch()
    rig.start_worker()
    assert stops(job.result(60)) == ["once"]


def test_a_job_comes_back_from_the_history_database_with_its_tree_and_its_keys(rig):
    rig.start_worker(FLEET_HISTORY_URL=f"sqlite:///{rig.folder}/history.sqlite")
    job = rig.cluster.submit(app.talker, order(call="clerk", args={"prompt": "Hi"}), tenant="acme")
    job.result(60)
    job.send("a", key="a")
    before = list(job.events(timeout=60))
    wait_until(lambda: not rig.redis.client.exists(f"fleet:job:{job.id}"))
    assert [(each.kind, each.data) for each in job.events(timeout=60)][-2:] == [(e.kind, e.data) for e in before[-2:]]
    assert (job.send("a", key="a"), job.send("b")) == (False, True)
    assert [each.data["answer"] for each in job.events(before[-1].cursor, 60) if each.kind == "run_ended"] == ["a+b"]
    wait_until(lambda: not rig.redis.client.exists(f"fleet:job:{job.id}"))
    state = job.result(60)
    assert (stops(state), state.child(state.child_ids[0]).answer) == (["nothing", "a", "a+b"], "heard Hi")
    assert rig.cluster.tenant("acme").spent == pytest.approx(job.progress().usage.cost)
    assert rig.cluster.tenant("acme").open_jobs == 0


def test_a_conversation_pauses_at_the_budget_of_its_job(cluster, tmp_path):
    job = cluster.submit(app.counted, "a", Limits(budget=0.2), context={"log": str(tmp_path / "log")})
    with pytest.raises(JobPaused):
        while job.result(60):
            job.send("more")
    assert 0.1 < job.progress().usage.cost <= 0.2


def test_a_failed_job_goes_on_and_one_that_cannot_start_is_not_tried_for_ever(cluster):
    job = cluster.submit(app.clerk, "fail")
    with pytest.raises(RunFailed):
        job.result(60)
    job.send("again")
    assert (job.result(60).answer, job.wait_end(60).status, job.progress().items_failed) == ("heard again", "done", 0)
    broken = cluster.submit("unbuildable", "Hi")
    broken.send("again")
    assert broken.wait_end(60).status == "failed"


def test_a_job_that_a_subagent_failed_goes_on_at_once(cluster):
    job = cluster.submit(app.desk, play(call("clerk", prompt=play(call("explode")))))
    assert job.wait_end(60).status == "failed"
    job.send("again")
    assert job.result(60).answer == "heard again"


def test_what_cannot_be_sent_is_refused(rig):
    job = rig.cluster.submit(app.talker, "a")
    with pytest.raises(ValueError, match="empty"):
        job.send(" ")
    with pytest.raises(Closed, match="batch"):
        rig.cluster.map(app.talker, ["a"]).send("b")
    with pytest.raises(Closed, match="100 that it has not read"):
        for _ in range(101):
            job.send("b")
    job.cancel()
    with pytest.raises(Closed, match="cancelled"):
        job.send("b")


def asked(cluster, amount):
    job = cluster.submit(app.cashier, play(call("refund", amount=amount)))
    return job, wait_until(job.approvals)[0]


def decisions(job):
    return [(e.data["allowed"], e.data["by"], e.data["args"]) for e in job.events() if e.kind == "approval_decided"]


def test_an_approval_can_change_the_arguments_and_records_who_gave_it(cluster):
    job, approval = asked(cluster, 90)
    for wrong in ({"amount": "lots"}, {}, [40]):
        with pytest.raises(ValueError, match="refund"):
            cluster.approve(approval, args=wrong)
    cluster.approve(approval, args={"amount": 40}, by="ops")
    state = job.result(60)
    (result,) = [entry for entry in state.history if entry.kind == "tool_result"]
    assert (result.content, result.call.args) == ("refunded 40", {"amount": 40})
    assert state.answer == '(A person changed the arguments to {"amount":40}.)\nrefunded 40'
    assert decisions(job) == [(True, "ops", {"amount": 40})]


def test_changed_arguments_are_judged_by_the_rules_again(cluster):
    job, approval = asked(cluster, 90)
    cluster.approve(approval, args={"amount": 900})
    assert job.result(60).answer.endswith("Denied: too much")


def test_a_denial_records_who_gave_it(cluster):
    job, approval = asked(cluster, 90)
    cluster.deny(approval, by="ops")
    assert decisions(job) == [(False, "ops", None)]
