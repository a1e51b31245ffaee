"""What stores/base.py promises the runner, held against the memory store and Redis alike."""

import asyncio
from dataclasses import replace

import pytest

from fleet import Limits, NotFound
from fleet.core.history import Note
from fleet.core.usage import NANOS_PER_DOLLAR, Tally
from fleet.stores.base import CancelRequest, LeaseLost, Reserve, Step
from tests.contract.holders import hold, with_root

CENT = NANOS_PER_DOLLAR // 100


def spend(cents):
    return {"fake/model": list(Tally(cents * CENT, 0, 1))}


@with_root()
async def test_a_run_has_one_holder_and_a_finished_run_has_none(root):
    assert await hold(root.store, root.state.id) is None
    await root.finish()
    assert await hold(root.store, root.state.id) is None
    assert await hold(root.store, "unknown") is None


@with_root()
async def test_of_many_who_claim_at_once_one_succeeds(root):
    await root.store.release(root.lease)
    assert sum(map(bool, await asyncio.gather(*(hold(root.store, root.state.id) for _ in range(20))))) == 1


@with_root()
async def test_a_lost_lease_can_neither_commit_nor_cancel_nor_release(root):
    store, id = root.store, root.state.id
    await store.release(root.lease)
    successor = await hold(store, id)
    with pytest.raises(LeaseLost):
        await root.commit(spend=spend(1), children=[root.child("a")])
    assert not await store.request_cancel(CancelRequest(id, "stale"), root.lease)
    await store.release(root.lease)
    assert (await successor.commit()).cancel_request is None
    assert (await store.aload(id)).usage.cost == 0 and await store.summaries([f"{id}-a"]) == [None]


@with_root()
async def test_a_step_sent_again_applies_once_and_a_gap_loses_the_lease(root):
    for _ in range(2):
        await root.store.commit(root.lease, 1, Step(spend=spend(3)))
    with pytest.raises(LeaseLost):
        await root.store.commit(root.lease, 3, Step(spend=spend(3)))
    assert (await root.store.aload(root.state.id)).usage.cost == 0.03


@with_root(max_runs=3)
async def test_children_that_exist_or_pass_the_limit_are_skipped(root):
    (first,) = await root.spawn("a")
    await first.finish("kept")
    children = [root.child(name) for name in "abc"]
    await root.commit(children=children)
    a, b, c = await root.store.summaries([child.state.id for child in children])
    assert (a.status, a.stop.answer, b.status, b.stop, c) == ("done", "kept", "queued", None, None)


@with_root()
async def test_spend_reaches_every_ancestor_at_once_and_no_sibling(root):
    middle, sibling = await root.spawn("a", "b")
    (leaf,) = await middle.spawn("c")
    await leaf.commit(spend=spend(2))
    await middle.commit(spend=spend(1))
    costs = [(await root.store.aload(each.state.id)).usage.cost for each in (root, middle, leaf, sibling)]
    assert costs == [0.03, 0.03, 0.02, 0]


@with_root(budget=1)
async def test_money_is_held_refused_while_busy_and_granted_once_freed(root):
    first, second = await root.spawn("a", "b")
    assert (await first.commit(reserve=Reserve(40 * CENT, CENT))).held == 40 * CENT
    refused = await second.commit(reserve=Reserve(20 * CENT, CENT))
    assert (refused.held, refused.refused_by, refused.budget_exhausted) == (None, "", False)
    await first.commit(settle=True, spend=spend(90))
    assert (await second.commit(reserve=Reserve(20 * CENT, CENT))).held == 10 * CENT
    assert (await first.commit(reserve=Reserve(20 * CENT, 11 * CENT))).budget_exhausted


@with_root()
async def test_a_runs_own_cap_binds_its_subtree(root):
    (middle,) = await root.spawn("a")
    await middle.commit(cap=5 * CENT)
    (leaf,) = await middle.spawn("b")
    verdict = await leaf.commit(reserve=Reserve(6 * CENT, 6 * CENT))
    assert (verdict.refused_by, verdict.budget_exhausted) == (middle.state.id, True)


@with_root(budget=1)
async def test_money_held_by_a_released_run_is_presumed_spent(root):
    await root.commit(reserve=Reserve(60 * CENT, CENT))
    await root.store.release(root.lease)
    again = await hold(root.store, root.state.id)
    assert again.state.usage.presumed_cost == 0.6
    assert (await again.commit(reserve=Reserve(60 * CENT, CENT))).held == 40 * CENT


@with_root()
async def test_a_cancel_request_binds_the_subtree_and_later_children_and_the_first_one_stands(root):
    doomed, spared = await root.spawn("a", "b")
    request = CancelRequest(doomed.state.id, "first")
    assert await root.store.request_cancel(request, root.lease)
    assert not await root.store.request_cancel(request._replace(detail="second"))
    (later,) = await doomed.spawn("c")
    assert later.claim.result.cancel_request == request
    verdict = await later.commit(reserve=Reserve(CENT, CENT))
    assert (verdict.cancel_request, verdict.held) == (request, None)
    assert (await spared.commit()).cancel_request is (await root.commit()).cancel_request is None
    await spared.finish()
    assert not await root.store.request_cancel(CancelRequest(spared.state.id, "too late"))


@with_root()
async def test_a_paused_job_is_given_no_money_but_may_still_record(root):
    await root.store.pause(root.state.id, "by hand")
    verdict = await root.commit(spend=spend(1), reserve=Reserve(CENT, CENT))
    assert (verdict.paused, verdict.held) == (True, None)
    assert (await root.store.aload(root.state.id)).usage.cost == 0.01


@with_root()
async def test_an_entry_from_outside_is_added_once_with_its_rows(root):
    store, id = root.store, root.state.id
    assert await store.append(id, "answer", Note("n", 1, 5), [(id, "row", b"first")])
    assert not await store.append(id, "answer", Note("n", 2, 6), [(id, "row", b"second")])
    assert not await store.append("unknown", "answer", Note("n", 3, 7))
    assert (await store.aload(id)).notes == {"n": 1} and await store.rows(id) == {"row": b"first"}


@with_root()
async def test_a_row_changes_only_from_the_value_that_was_seen(root):
    store, table = root.store, root.state.id
    assert (await store.swap(table, "k", None, b"\xff1"))[:2] == (True, b"\xff1")
    assert (await store.swap(table, "k", None, b"2"))[:2] == (False, b"\xff1")
    assert (await store.swap(table, "k", b"\xff1", None))[:2] == (True, None)
    await root.commit(rows=[(table, "a", b"1"), (table, "b", b"2"), (table, "a", None)])
    assert await store.rows(table) == {"b": b"2"}


@with_root()
async def test_an_unknown_run_is_named(root):
    with pytest.raises(NotFound, match="'missing'"):
        await root.store.aload("missing")


@with_root()
async def test_a_runs_own_max_runs_binds_its_subtree_and_no_sibling(root):
    bound, free = await root.spawn("a", "b")
    await bound.commit(max_runs=3)
    (below,) = await bound.spawn("c")
    assert [bool(each) for each in await below.spawn("d", "e")] == [True, False]
    assert await bound.spawn("f") == [None] and all(await free.spawn("g", "h", "i"))


@with_root()
async def test_a_root_replaces_its_jobs_spec_once(root):
    job = replace(root.claim.job, name="learnt", limits=Limits(budget=0.5, max_runs=2))
    await root.commit(job=job)
    await root.commit(job=replace(job, name="again", limits=Limits(budget=9)))
    child, refused = await root.spawn("a", "b")
    assert (child.claim.job.name, refused) == ("learnt", None)
    assert (await child.commit(reserve=Reserve(60 * CENT, CENT))).held == 50 * CENT


@with_root()
async def test_a_run_times_out_only_once_its_stored_deadline_has_passed(root):
    soon, late, never = await root.spawn("a", "b", "c")
    await soon.commit(timeout=0.01)
    await late.commit(timeout=1000)
    requests = [CancelRequest(each.state.id, "too late", "timeout") for each in (soon, late, never)]
    while left := await root.store.time_out(requests[0]):
        await asyncio.sleep(left)
    assert 900 < await root.store.time_out(requests[1]) <= 1000 and await root.store.time_out(requests[2]) is None
    assert [(await each.commit()).cancel_request for each in (soon, late, never)] == [requests[0], None, None]


@with_root()
async def test_a_run_of_a_paused_job_does_not_time_out(root):
    await root.store.pause(root.state.id, "by hand")
    await root.commit(timeout=0.001)
    await asyncio.sleep(0.01)
    await root.store.time_out(CancelRequest(root.state.id, "too late", "timeout"))
    assert (await root.commit()).cancel_request is None
