"""Runs and jobs move to SQLite or PostgreSQL, and every reader gives what it gave before."""

import dataclasses
import json
from datetime import timedelta

import pytest

from fleet import FileStore, FleetError, NotFound
from fleet.cli import main
from fleet.core.history import Charge, LateResult, Reply, Stop, ToolResult, now
from fleet.core.messages import Setup
from fleet.event_loop import wait_for
from fleet.stores.base import Transition
from fleet.stores.history import schema, tables
from fleet.stores.history.database import Database, HistoryUnavailable
from fleet.stores.redis.history import blobs_of
from tests.contract.holders import hold
from tests.contract.stored_jobs import restore
from tests.contract.test_format import assert_is_the_finished_job
from tests.faults import promises

CENT = 10**7


async def work(holder, status="done"):
    """One reply for two cents, and one call of a tool that fails and costs one."""
    at, call = now(), {"type": "tool_use", "id": "c", "name": "look\0up", "input": {"q": "naïve"}}
    reply = Reply([call], "tool_use", "fake/m", [2 * CENT, 0, 1, 10, 5, 0, 0, 0], at, at + 10**6)
    charge = Charge("tool/look\0up", [CENT, 0, 0, 0, 0, 0, 0, 0], at)
    spend = {entry.source: entry.tally for entry in (reply, charge)}
    result = ToolResult("c", "error", "no \x1b[2J luck", at, at + 500_000)
    await holder.commit(reply, charge, result, spend=spend, setup=Setup("Be brief."))
    await holder.commit(Stop(status, "answer", "fine", at=at + 2 * 10**6), then=Transition.FINISH)


def tree(cluster, id, status="done", agent="root", **options):
    """A finished job of a root and two children."""

    async def run():
        root = await hold(cluster.store, id)
        for child in await root.spawn("a", "b"):
            await work(child)
        await work(root, status)

    job = cluster.submit(agent, f"PRIVATE {id}", id=id, **options)
    wait_for(run())
    return job


def left_in(db):
    """Without what a worker would have taken."""
    return [key for key in promises.leaked(db) if key not in ("fleet:celery:fleet", "fleet:owed:")]


def printed(cluster, capsys, *words):
    assert main([*map(str, words), "--url", cluster.url]) == 0
    return capsys.readouterr().out


def everything(cluster, capsys, job):
    ids = [job.id, f"{job.id}-a", f"{job.id}-b"]
    states = [(s.history, s.record, s.usage, s.status, s.setup.system) for s in map(cluster.load, ids)]
    commands = [["tree", job.id], ["status", job.id], ["status", ids[1]], ["show", ids[1]], ["jobs"]]
    commands += [["stats", "--by", by] for by in ("agent", "model", "tenant")]
    return (
        states,
        cluster.nodes(ids),
        wait_for(cluster.store.failed(job.id)),
        wait_for(cluster.store.summaries(ids)),
        dataclasses.replace(job.progress(), now=0),
        [(item.input, item.output, item.state.child(ids[1]).answer) for item in job.results(0)],
        [printed(cluster, capsys, *words, "--json") for words in commands],
    )


def test_a_job_reads_the_same_once_it_has_left_redis(cluster, move, db, capsys):
    job = tree(cluster, "j", meta={"ticket": "T-1"})
    before = everything(cluster, capsys, job)
    move()
    assert left_in(db) == [] and everything(cluster, capsys, job) == before
    job.cancel(), cluster.cancel("j-a"), job.pause(), job.resume()
    assert job.status() == "done" and cluster.submit("root", "PRIVATE j", id="j").result(0).answer == "fine"
    for id in ("j", "j-a"):
        with pytest.raises(FleetError, match="belongs to other work"):
            cluster.submit("root", "something else", id=id)
    with pytest.raises(NotFound):
        cluster.load("no\0such")


def test_a_child_leaves_only_its_end_behind_and_a_parent_waits_for_its_children(cluster, move, db):
    job = cluster.submit("root", "go", id="j")
    root = wait_for(hold(cluster.store, "j"))
    done, going = wait_for(root.spawn("a", "b"))
    wait_for(work(done))
    move()
    assert db.llen("fleet:log:j-a") == 1 and wait_for(cluster.store.summaries(["j-a"]))[0].stop.answer == "fine"
    wait_for(work(root))
    move()
    assert db.exists("fleet:run:j")
    wait_for(work(going))
    move()
    assert left_in(db) == [] and job.result(0).usage.cost == cluster.stats("tenant")[""].cost == 0.09


@pytest.mark.parametrize("dies", ["before writing", "after writing"])
def test_a_move_that_is_cut_short_loses_and_doubles_nothing(cluster, mover, move, monkeypatch, capsys, dies):
    job = tree(cluster, "j")
    before, write = everything(cluster, capsys, job), mover._write

    async def every_other_time(*args):
        attempts.append(None)
        confirmed = [] if len(attempts) % 2 and dies == "before writing" else await write(*args)
        return [] if len(attempts) % 2 else confirmed

    attempts = []
    monkeypatch.setattr(mover, "_write", every_other_time)
    move()
    assert len(attempts) >= 6 and everything(cluster, capsys, job) == before


def test_a_late_result_is_kept_whether_it_comes_during_a_move_or_after(cluster, mover, move, monkeypatch):
    tree(cluster, "j")
    during, after, write = LateResult("c", "done", "1", 1), LateResult("d", "done", "2", 2), mover._write

    async def overtaken(*args):
        await cluster.store.append("j-a", "c", during)
        return await write(*args)

    monkeypatch.setattr(mover, "_write", overtaken)
    move()
    assert [wait_for(cluster.store.append("j-a", "d", after)) for _ in range(2)] == [True, False]
    assert cluster.load("j-a").history[-2:] == [during, after] and cluster.stats()["a"].total == 1


def test_a_move_that_was_under_way_does_not_bring_a_pruned_job_back(cluster, mover, move, monkeypatch):
    tree(cluster, "j")
    write = mover._write

    async def overtaken(*args):
        await cluster.aprune()
        return await write(*args)

    monkeypatch.setattr(mover, "_write", overtaken)
    move()
    assert (cluster.jobs(), cluster.nodes(["j", "j-a"]), cluster.stats()) == ([], [], {})


def test_a_cancelled_batch_keeps_the_inputs_that_never_started(cluster, move, db):
    job = cluster.map("root", ["a", "b", "c"], id="j", window=1)
    job.cancel()
    wait_for(work(wait_for(hold(cluster.store, "j.0"))))
    move()
    assert left_in(db) == []
    assert [(item.input, item.status) for item in job.results(0)] == [
        ("a", "done"),
        ("b", "cancelled"),
        ("c", "cancelled"),
    ]
    assert cluster.map("root", ["a", "b", "c"], id="j").status() == "cancelled"


def test_what_the_first_release_stored_moves(cluster, move, db):
    restore(db, 1)
    move()
    assert not db.exists("fleet:job:finished", "fleet:run:finished", "fleet:run:unfinished.0")
    assert_is_the_finished_job(cluster.job("finished").result(0))
    assert [job.status for job in cluster.jobs()] == ["done", "running"]


def test_jobs_are_filtered_and_paged_across_both_stores(cluster, move, capsys):
    tree(cluster, "j0", meta={"ticket": "T-1", "user": 7}), tree(cluster, "j1", "failed", meta={"ticket": "T-2"})
    tree(cluster, "j2", agent="other", meta={"ticket": "T-1"})
    move()
    tree(cluster, "j3", "failed", meta={"ticket": "T-1", "user": "7"}), cluster.submit("root", "go", id="j4")

    def found(**filters):
        return "".join(job.spec.id[1] for job in cluster.jobs(**filters))

    assert (found(), found(limit=2), found(limit=2, before="j3"), found(limit=2, before="j1")) == (
        "01234",
        "34",
        "12",
        "0",
    )
    assert (found(where={"ticket": "T-1"}), found(where={"ticket": "T-1", "user": 7}), found(where={"x": 1})) == (
        "023",
        "03",
        "",
    )
    assert (found(status="failed"), found(status="queued"), found(agent="other"), found(tenant="acme")) == (
        "13",
        "4",
        "2",
        "",
    )
    middle = cluster.job("j2").progress().created
    assert (found(since=middle), found(until=middle), found(since=timedelta(hours=1), limit=1)) == ("234", "01", "4")
    listed = json.loads(
        printed(cluster, capsys, "jobs", "--where", "user=7", "--status", "done", "--since", "7d", "--json")
    )
    assert [(job["id"], job["meta"]["user"]) for job in listed] == [("j0", 7)]
    for filters in ({"where": {"ticket": "T-1"}}, {"since": middle}):
        assert cluster.stats("tenant", **filters)[""].total == (9 if "where" in filters else 6)
    for bad in ({"status": "ok"}, {"since": 3600}, {"since": "yesterday"}, {"limit": 0}):
        with pytest.raises(ValueError):
            cluster.jobs(**bad)


def test_a_page_of_jobs_is_full_though_its_latest_have_been_reopened(cluster, move):
    for number in range(4):
        tree(cluster, f"j{number}", "failed")
    move()
    cluster.job("j3").send("again"), cluster.job("j2").send("again")
    assert [job.spec.id for job in cluster.jobs(status="failed", limit=1)] == ["j1"]


def test_stats_count_runs_and_calls_and_show_prints_each_step(cluster, move, capsys):
    tree(cluster, "j0"), tree(cluster, "j1", "failed")
    assert wait_for(cluster.store.failed("j1")) == ["j1"]
    move()
    assert [wait_for(cluster.store.failed(id)) for id in ("j0", "j1")] == [[], ["j1"]]
    stats = {
        by: [(s.total, s.failures, s.cost, s.seconds) for s in cluster.stats(by).values()]
        for by in ("agent", "model", "tool")
    }
    assert stats == {
        "agent": [(2, 0, 0.06, 4), (2, 0, 0.06, 4), (2, 1, 0.06, 4)],
        "model": [(6, 0, 0.12, 6)],
        "tool": [(6, 6, 0.06, 3)],
    }
    assert printed(cluster, capsys, "stats", "--by", "model").split()[6:10] == ["fake/m", "6", "0", "$0.12"]
    text = printed(cluster, capsys, "show", "j0")
    assert "reply of fake/m, 1.0 s, $0.02, 10 tokens in and 5 out" in text and '{"q": "naïve"}' in text
    assert "    PRIVATE j0" in text and "Be brief." in text and "\x1b" not in text
    steps = json.loads(printed(cluster, capsys, "show", "j0", "--json"))["steps"]
    assert [(step["seconds"], step["cost"]) for step in steps] == [
        (None, 0),
        (1, 0.02),
        (None, 0.01),
        (0.5, 0),
        (None, 0),
    ]


def test_prune_takes_filters_archives_moved_jobs_and_leaves_no_text(cluster, move, shared_redis, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_RUNS_AT_ONCE", 2)
    for id in "abc":
        tree(cluster, id, meta={"ticket": f"PRIVATE {id}"})
    move()
    tree(cluster, "d")
    assert cluster.prune(where={"ticket": "none"}).jobs == cluster.prune(["a"], status="failed").jobs == []
    for empty in ({"where": {}}, {"tenant": None}, {"agent": ""}):
        with pytest.raises(ValueError, match="every job"):
            cluster.prune(**empty)
    assert vars(cluster.prune(where={"ticket": "PRIVATE a"})) == {"jobs": ["a"], "runs": 3}
    assert cluster.prune(["b"], archive=tmp_path / "old").runs == 3 and cluster.stats()["root"].total == 2
    assert FileStore(tmp_path / "old").load("b").child("b-a").answer == "fine"
    assert cluster.prune().jobs == ["c", "d"] and cluster.stats() == {}
    files = [*tmp_path.glob("history.sqlite*"), *(file for file in shared_redis.folder.rglob("*") if file.is_file())]
    assert [file.name for file in files if file.exists() and b"PRIVATE" in file.read_bytes()] == []


def test_a_blob_lasts_as_long_as_a_job_that_owns_it(cluster, move, monkeypatch):
    blobs = wait_for(blobs_of(cluster.store.link))
    wait_for(blobs.put("a", {"shared": b"1", "own": b"2"})), wait_for(blobs.put("never", {"orphan": b"3"}))
    assert wait_for(blobs.keep("b", ["shared", "new"])) == ["new"]
    tree(cluster, "a"), tree(cluster, "b")
    cluster.prune(["a"])
    assert wait_for(blobs.get(["shared", "own", "orphan"])) == {"shared": b"1", "orphan": b"3"}
    monkeypatch.setattr(tables, "_DAY", -1000)
    cluster.prune()
    assert wait_for(blobs.get(["shared", "own", "orphan"])) == {}


def test_the_schema_is_migrated_and_a_later_one_is_used_unless_it_says_that_it_cannot_be(history_url):
    def use(statement):
        database = Database(history_url)
        try:
            return wait_for(database.write(lambda sql: sql.rows(statement)))
        finally:
            database.close()

    use("INSERT INTO fleet_pruned VALUES ('kept', 1, 1) RETURNING job")
    schema.MIGRATIONS.append(["ALTER TABLE fleet_pruned ADD COLUMN why TEXT"])
    try:
        assert use("SELECT job, why FROM fleet_pruned") == [("kept", None)]
    finally:
        schema.MIGRATIONS.pop()
    assert use("SELECT job FROM fleet_pruned") == [("kept",)]
    use("UPDATE fleet_schema SET oldest_reader = version RETURNING version")
    with pytest.raises(FleetError, match="Upgrade Fleet"):
        use("SELECT 1")


def test_an_error_names_the_database_without_its_password(postgres):
    with pytest.raises(HistoryUnavailable, match="/missing") as caught:
        wait_for(Database(postgres.url("missing") + "?password=secret").read(lambda sql: None))
    assert "secret" not in str(caught.value)
