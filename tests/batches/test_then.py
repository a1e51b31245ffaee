import os
import signal

import pytest

from fleet import Cluster, JobPaused, Limits, RunCancelled, RunFailed
from tests.batches.app import Total, adder, squarer
from tests.support.waiting import wait_until


def numbers(count):
    return [str(number) for number in range(count)]


def test_two_thousand_results_become_one_report_in_tiers(cluster):
    batch = cluster.map(squarer, [*numbers(1999), "fail"], Limits(item_budget=0.002), then=adder)
    report = batch.result()
    assert report.answer == Total(sum=sum(n * n for n in range(1999)), items=2000, failed=1)
    assert report.record.tier == 3
    progress, items = batch.progress(), list(batch.results())
    assert (progress.status, progress.items, progress.items_finished, progress.items_failed) == ("done", 2000, 2000, 1)
    assert len(items) == 2000 and progress.usage.cost > sum(item.state.usage.cost or 0 for item in items)


def test_results_that_fit_take_one_call_and_any_handle_gives_it(cluster):
    with Cluster(cluster.url) as submitter:
        id = submitter.map("squarer", numbers(4), then="adder").id
    assert cluster.job(id).result().answer == Total(sum=14, items=4)
    assert cluster.job(id).progress().runs == 5
    assert cluster.prune([id]).runs == 5


def test_an_answer_that_is_longer_than_the_window_reaches_the_report_whole(cluster):
    assert cluster.map(squarer, ["long 9000", "3"], then=adder).result().answer == Total(sum=9, items=2, letters=9000)


def test_a_worker_that_dies_in_a_tier_repeats_only_its_call(cluster, gates):
    batch = cluster.map(squarer, numbers(100), then="held_adder")
    asked = gates / "report.asked"
    os.kill(int(wait_until(lambda: asked.exists() and asked.read_text())), signal.SIGKILL)
    (gates / "report").touch()
    assert batch.result().answer == Total(sum=sum(n * n for n in range(100)), items=100)
    assert batch.progress().usage.requests == batch.progress().runs


def test_the_report_is_under_the_batchs_budget(cluster):
    alone = cluster.map(squarer, numbers(100)).wait_end().usage.cost
    batch = cluster.map(squarer, numbers(100), Limits(budget=alone + 0.002), then=adder)
    with pytest.raises(JobPaused):
        batch.result()
    assert batch.progress().usage.cost <= alone + 0.002
    batch.resume(budget=1)
    assert batch.result().answer.items == 100


@pytest.mark.parametrize(
    ("prompts", "then", "cause"),
    [
        ([], "adder", "nothing to report"),
        (["fail"], "adder", "nothing to report"),
        (numbers(100), "fragile", "1 of the report's . parts failed"),
        (numbers(100), "windbag", "too long to be combined"),
    ],
    ids=["no items", "no answers", "a part fails", "no progress"],
)
def test_a_report_that_cannot_be_whole_fails_with_the_cause(cluster, prompts, then, cause):
    batch = cluster.map(squarer, prompts, then=then)
    with pytest.raises(RunFailed, match=cause):
        batch.result()
    assert (batch.status(), len(list(batch.results()))) == ("failed", len(prompts))


def test_a_cancelled_batch_makes_no_report(cluster):
    batch = cluster.map(squarer, ["1", "held never"], then=adder)
    next(batch.results())
    batch.cancel()
    with pytest.raises(RunCancelled):
        batch.result()
    assert batch.wait_end().runs == 2
