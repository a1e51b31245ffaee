"""Jobs stored in format version 1 still open, and still run."""

import contextlib
import csv
import sqlite3
from pathlib import Path

import pytest

from fleet import FileStore, FleetError
from fleet.cli import main
from fleet.core import codec
from fleet.research.answers.fields import ANSWER, Field
from fleet.research.driver import Research
from fleet.research.ledger.ledger import Ledger
from fleet.research.spec import load_spec
from tests.contract.stored_jobs import FINISHED, UNFINISHED, folder_of, restore
from tests.faults import promises
from tests.faults.plans import expected, unmarked
from tests.faults.rig import Rig


def assert_is_the_finished_job(state):
    assert (state.status, unmarked(state.answer), state.messages[0].text) == ("done", expected(FINISHED), FINISHED)
    assert [entry.call.name for entry in state.history if entry.kind == "tool_result"] == ["effect", "node", "ask"]
    children = [state.child(id) for id in state.child_ids]
    assert [(unmarked(each.answer), each.parent_id) for each in children] == [("a(look)", state.id), ("b()", state.id)]
    assert state.usage.requests == 6 and state.usage.cost > sum(each.usage.cost for each in children) > 0


def test_an_archive_opens():
    assert_is_the_finished_job(FileStore(folder_of(1) / "files").load("archived"))


def test_a_finished_job_in_redis_opens_and_an_unfinished_one_goes_on(tmp_path):
    with Rig(tmp_path) as rig:
        restore(rig.redis.client, 1)
        assert [(job.spec.id, job.status) for job in rig.cluster.jobs()] == [
            ("finished", "done"),
            ("unfinished", "running"),
        ]
        assert_is_the_finished_job(rig.cluster.job("finished").result(0))
        rig.open("g")
        rig.start_worker()
        answers = [unmarked(item.output) for item in rig.cluster.job("unfinished").results(60)]
        assert answers == list(map(expected, UNFINISHED))
        assert sorted(each["label"] for each in rig.journal()) == [
            "second@1",
            "third@0",
            *(f"w{i}@0" for i in range(4)),
        ]
        rig.cluster.prune()
        assert promises.leaked(rig.redis.client) == []


def test_a_later_version_is_refused_with_the_fix():
    with pytest.raises(FleetError, match=r"format version 99.*Upgrade Fleet"):
        codec.unpack_record(codec.pack([99, []]))


def test_kept_research_answers_can_be_exported_and_a_later_version_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(sqlite3.connect("research.sqlite")) as db:
        db.executescript((folder_of(1) / "research.sql").read_text())
        assert main(["export", "--dir", ".", "--out", "out.csv", "--report", "report.html"]) == 0
        db.execute("PRAGMA user_version = 99")
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [(row["id"], row["status"]) for row in rows] == [
        ("007", "answered"),
        ("008", "not found"),
        ("009", "not attempted"),
    ]
    assert rows[0]["sources"] == 'leave.md, line 3: "Staff get 25 days of paid leave each year."'
    assert main(["export", "--dir", "."]) == 1 and "format version 99" in capsys.readouterr().err


def restore_ledger(version):
    Path(".fleet").mkdir()
    with contextlib.closing(sqlite3.connect(".fleet/research.sqlite")) as db:
        db.executescript((folder_of(version) / "research.sql").read_text())


@pytest.fixture
def research(tmp_path, monkeypatch, capsys):
    """Runs the stored research job again, in the folder that it left."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("handbook").mkdir()
    Path("handbook/leave.md").write_text("Leave\n\nStaff get 25 days of paid leave each year.\n")
    Path("q.csv").write_text(
        "id,question\n007,How many days of paid leave do staff get?\n008,Who maintains the zeppelin?\n009,\n"
    )

    def run(version):
        restore_ledger(version)
        assert main(["research", "q.csv", "--corpus", "handbook", "--model", "offline", "--out", "a.csv"]) == 0
        assert "Reused 2 rows from earlier runs; nothing is new" in capsys.readouterr().out
        return list(csv.DictReader(Path("a.csv").read_text().splitlines()))

    return run


def test_research_answers_of_format_1_are_reused_and_edits_of_its_output_become_corrections(research):
    Path("a.csv").write_text(
        "id,question,answer,status,sources,cost_usd,run_id\n"
        "008,Who maintains the zeppelin?,Nobody,not found,,0.000000,893adfb606d50f41.1\n"
        "007,How many days of paid leave do staff get?,Staff get 25 days of paid leave each year.,answered,,0,"
        "893adfb606d50f41.0\n"
    )
    kept, corrected, _ = research(1)
    assert (kept["run_id"], kept["reasons"][:7], kept["sources"][:16]) == (
        "893adfb606d50f41.0",
        "2027-01",
        "leave.md, line 3",
    )
    assert corrected["answer"] == "Nobody"
    with Ledger(Path(".fleet")) as ledger:
        assert ledger.sheets()[-1].summary().reviewed == 1


def test_with_a_new_column_the_cells_of_format_1_are_still_reused(research):
    restore_ledger(1)
    spec = load_spec(Path("q.csv"), corpus="handbook", model="offline", fields=[Field(name="days"), ANSWER])
    with Research(spec, Path(".fleet")) as run:
        assert run.sheet.reuse(run.prepared.search).cells == 2


@pytest.mark.parametrize("version", [2, 3])
def test_research_answers_corrections_and_notes_of_later_formats_are_kept(research, version):
    assert [(row["answer"][:12], row["checked"]) for row in research(version)] == [
        ("Staff get 25", "ops"),
        ("Nobody", ""),
        ("", ""),
    ]
