"""`retry` and `rerun`: plan all of it, refuse to repeat unmarked tools unasked, and store it one tree at a time.

Each tree changes in one atomic step, and only if its runs are still as the plan found them. So after a crash every
item is either as it was or wholly reopened, and asking again, or from two places at once, does nothing twice.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from fleet.core.codec import NewerFormat
from fleet.core.errors import FleetError, NotFound
from fleet.core.history import Rewind, RewindReason, RunStatus
from fleet.core.state import State
from fleet.repair.plan import RepairPlan, Skipped, WouldRepeatTools
from fleet.repair.planner import CannotRedo, Change, Planner
from fleet.stores.redis.repair import Reopened, reopen
from fleet.stores.redis.snapshots import Damaged, JobStatus, Node, Progress
from fleet.stores.redis.store import RedisStore

_PAGE, _AT_ONCE = 1000, 16


async def retry(store: RedisStore, job_id: str, repeat_tools: bool, subagents: bool, dry_run: bool) -> RepairPlan:
    job = await store.jobs.get(job_id)
    await _refuse_if_final(store, job)
    trees: list[Change] = []
    skipped: list[Skipped] = []
    planner = Planner(store)

    async def plan_item(root: Node) -> Change | None:
        try:
            return await planner.retry(root, subagents)
        except CannotRedo as why:
            skipped.append(Skipped(root.id, f"It {why}."))
        except (Damaged, NewerFormat, NotFound) as why:
            skipped.append(Skipped(root.id, str(why)))
        return None

    seen = 0
    # The tiers of `then` are made anew once anything below them has changed.
    for indexes in (range(job.items_started if subagents or job.items_failed else 0), *job.tiers):
        for first in range(0, len(indexes), _PAGE):
            nodes = await store.nodes([job.root_id(index) for index in indexes[first : first + _PAGE]])
            roots = [root for root in nodes if root.status.finished and (subagents or root.status != RunStatus.DONE)]
            seen += sum(root.status != RunStatus.DONE for root in roots)
            for at in range(0, len(roots), _AT_ONCE):
                trees += filter(None, await asyncio.gather(*map(plan_item, roots[at : at + _AT_ONCE])))
        if trees:
            break
    if job.archive and seen < job.items_failed:
        skipped.append(Skipped(job_id, f"{job.items_failed - seen:,} of its failed items are in {job.archive}."))
    return await _carry_out(store, job_id, trees, skipped, repeat_tools, dry_run)


async def rerun(store: RedisStore, run_id: str, repeat_tools: bool, dry_run: bool) -> RepairPlan:
    if not await store.nodes([run_id]) and await store.jobs.some([run_id]):
        raise FleetError(f"{run_id} is a batch. Name one of its runs, such as {run_id}.0, or retry the job.")
    while True:
        state = await store.aload(run_id)
        job_id, path = state.record.job, await store.nodes([*state.record.lineage, run_id])
        await _refuse_if_final(store, job := await store.jobs.get(job_id))
        if state.record.item >= job.items and not any(state.record.item in tier for tier in job.tiers):
            raise FleetError(f"Run {run_id} belongs to an earlier report, which nothing reads any more.")
        if await _is_under_way(store, state, path):
            return RepairPlan(job_id, skipped=[Skipped(run_id, "It is being redone already.")])
        try:
            change = await Planner(store).rerun(path)
        except CannotRedo as why:
            raise FleetError(f"Run {run_id} {why}.") from None
        plan = await _carry_out(store, job_id, [change], [], repeat_tools, dry_run)
        if plan.runs:  # or else someone has changed the tree meanwhile
            return plan


async def _is_under_way(store: RedisStore, state: State, path: Sequence[Node]) -> bool:
    """Whether the run was rerun, and it or an ancestor is still at work on that."""
    own, going = _last_rewind(state), [node.id for node in path if not node.status.finished]
    if not (own and own.reason == RewindReason.RERUN and going):
        return False
    above = _last_rewind(await store.aload(going[0]))
    return above is not None and above.at == own.at


def _last_rewind(state: State) -> Rewind | None:
    return next((entry for entry in reversed(state.history) if isinstance(entry, Rewind)), None)


async def _refuse_if_final(store: RedisStore, job: Progress) -> None:
    if job.spec.meta.get("command") == "research":  # its ledger reads each item only once
        raise FleetError(f"Job {job.spec.id} fills a table. Run its `fleet research` command again, or with --redo.")
    if job.status != JobStatus.CANCELLED:
        return
    # A job whose last run has passed its deadline has that status too, but by no one's wish.
    if [root.status for root in await store.nodes([job.report_id or job.spec.id])] != [RunStatus.TIMEOUT]:
        raise _cancelled(job.spec.id)


def _cancelled(job_id: str) -> FleetError:
    return FleetError(f"Job {job_id} was cancelled, which is final. Submit it again.")


async def _carry_out(
    store: RedisStore, job_id: str, trees: list[Change], skipped: list[Skipped], repeat_tools: bool, dry_run: bool
) -> RepairPlan:
    plan = _plan_of(job_id, trees, skipped)
    if dry_run:
        return plan
    if plan.repeats and not repeat_tools:
        raise WouldRepeatTools(plan)
    stored = []
    for first in range(0, len(trees), _AT_ONCE):
        page = trees[first : first + _AT_ONCE]
        outcomes = await reopen(store, job_id, [[each.reopening for each in tree.walk()] for tree in page])
        for tree, outcome in zip(page, outcomes, strict=True):
            if outcome == Reopened.CANCELLED:
                raise _cancelled(job_id)
            if outcome == Reopened.STORED:
                stored.append(tree)
            else:
                skipped.append(Skipped(tree.redo.run_id, "Someone else has just reopened it."))
    return _plan_of(job_id, stored, skipped)


def _plan_of(job_id: str, trees: Sequence[Change], skipped: list[Skipped]) -> RepairPlan:
    changes = [change for tree in trees for change in tree.walk()]
    runs, repeats = [each.redo for each in changes], [call for each in changes for call in each.repeats]
    return RepairPlan(job_id, [tree.redo.item for tree in trees], runs, repeats, skipped)
