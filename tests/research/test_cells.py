"""Working a job cell by cell, on real workers against a scripted Claude."""

import datetime
import json
from pathlib import Path

import pytest

from fleet.core.errors import FleetError
from fleet.research.answers.fields import Field
from fleet.research.cells import Review
from fleet.research.driver import Options, Research
from fleet.research.ledger.ledger import Ledger
from fleet.research.spec import load_spec
from fleet.testing.server import Call, Failure
from tests.research.scripts import careful, cited, thorough, wanted

OTTER, WALRUS = "The otter holds hands while it sleeps.", "The walrus has tusks of ivory."


def fields(*names):
    return [f"--field={name}" for name in names]


def cells_asked(desk):
    return sorted((r.prompt.split()[0], *wanted(r)) for r in desk.requests() if r.turn == 0)


def edit(old, new, name="out.csv"):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new, 1))


@pytest.fixture
def animals(desk):
    desk.write("q.csv", "question", "otter", "walrus")
    desk.script = thorough
    return desk


def test_a_new_column_is_asked_alone_and_a_redefined_one_again(animals):
    eight = list("abcdefgh")
    before = animals.research(*fields(*eight))
    animals.requests()
    after = animals.research(*fields("i", *eight))
    assert cells_asked(animals) == [("otter", "i"), ("walrus", "i")]
    assert "Reused 16 cells" in animals.said
    assert [[row[name] for name in eight] for row in after] == [[row[name] for name in eight] for row in before]
    assert [(row["i"], row["status"]) for row in after] == [(f"i: {OTTER}", "answered"), (f"i: {WALRUS}", "answered")]
    assert f"[a] {datetime.date.today()}: It says so." in after[0]["reasons"]
    animals.research(*fields("b", "a:text:Something else"))
    assert cells_asked(animals) == [("otter", "a"), ("walrus", "a")]


def test_a_new_row_and_a_new_column_share_one_job(animals):
    animals.research(*fields("a"))
    animals.requests()
    animals.write("q.csv", "question", "otter", "walrus", "tusks")
    rows = animals.research(*fields("a", "b"))
    assert cells_asked(animals) == [("otter", "b"), ("tusks", "a", "b"), ("walrus", "b")]
    assert [row["status"] for row in rows] == ["answered"] * 3


def test_a_new_column_that_fails_in_every_row_fails_the_command_and_keeps_the_others(animals):
    animals.research(*fields("a"))
    animals.script = lambda request: Failure(400, "Bad luck")
    rows = animals.research(*fields("a", "b"), code=1)
    assert [(row["a"], row["status"]) for row in rows] == [(f"a: {OTTER}", "partial"), (f"a: {WALRUS}", "partial")]


def test_an_edit_survives_reruns_new_columns_sorting_another_model_and_fresh(animals):
    animals.research(*fields("a"))
    edit(f"a: {OTTER}", "Mine")
    animals.write("q.csv", "question", "walrus", "otter")
    for words in ([], ["--fresh"], ["--redo", "all"], ["--model", "claude-sonnet-5-6"]):
        animals.requests()
        walrus, otter = animals.research(*fields("b", "a"), *words)
        assert (otter["a"], otter["b"], walrus["a"]) == ("Mine", f"b: {OTTER}", f"a: {WALRUS}")
        assert cells_asked(animals)[0] == ("otter", "b")
    assert "Corrected by a person" in otter["reasons"]
    edit("Mine", "[ask again]")
    assert animals.research(*fields("b", "a"), *words)[1]["a"] == f"a: {OTTER}"
    assert cells_asked(animals) == [("otter", "a")]


def test_a_correction_whose_source_changes_is_kept_and_flagged(animals):
    animals.research()
    edit(f"answer: {OTTER}", "Mine")
    animals.write("docs/walrus.md", "The walrus has whiskers.")
    assert "changed since" not in animals.research()[0]["reasons"]
    animals.write("docs/otter.md", "The otter floats.")
    for _ in range(2):
        otter, _ = animals.research()
        assert otter["answer"] == "Mine" and "Its sources have changed since" in otter["reasons"]
        assert "Sources have changed for 1 reviewed cell" in animals.said


def test_an_edit_made_while_the_job_runs_or_before_an_export_is_kept(animals):
    def editing(request):
        if request.turn and request.prompt == "otter":
            edit(f"a: {OTTER}", "Meanwhile")
        return thorough(request)

    animals.research(*fields("a"))
    animals.script = editing
    assert animals.research(*fields("a", "b"))[0]["a"] == "Meanwhile"
    edit(f"b: {WALRUS}", "Later")
    animals.fleet("export")
    assert [animals.rows()[0]["a"], animals.rows()[1]["b"]] == ["Meanwhile", "Later"]


def test_a_correction_does_not_reach_a_job_over_other_documents(animals):
    animals.research()
    edit(f"answer: {OTTER}", "Mine")
    animals.research()
    animals.write("others/otter.md", "This otter is another.")
    animals.fleet("research", "q.csv", "--corpus", "others", "--out", "others.csv")
    assert animals.rows("others.csv")[0]["answer"] == "answer: This otter is another."


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("2", [("walrus", "a", "b")]),
        ("1-2:B", [("otter", "b"), ("walrus", "b")]),
        ("otter:a", [("otter", "a")]),
        ("not found", [("zeppelin", "a", "b")]),
    ],
)
def test_redo_asks_only_the_chosen_cells(animals, choice, expected):
    animals.write("q.csv", "question", "otter", "walrus", "zeppelin")
    animals.research(*fields("a", "b"))
    animals.requests()
    for mistake, message in (("1,9", "'9' matches no row"), ("1:c", "no field 'c'")):
        animals.research(*fields("a", "b"), "--redo", mistake, code=1)
        assert message in animals.said
    animals.research(*fields("a", "b"), "--redo", choice)
    assert cells_asked(animals) == expected


def test_escalation_gives_only_doubtful_cells_to_the_stronger_model_and_only_once(animals):
    def script(request):
        if "sonnet" in request.model or not request.turn:
            return thorough(request)
        found = request.prompt == "otter"
        return Call("answer", {"a": cited("Hands", "otter.md", OTTER) if found else cited("Gold"), "b": cited(None)})

    animals.script = script
    words = (*fields("a", "b"), "--escalate", "claude-sonnet-5-6")
    rows = animals.research(*words)
    stronger = [(r.prompt.split()[0], *wanted(r)) for r in animals.requests() if "sonnet" in r.model and not r.turn]
    assert sorted(stronger) == [("otter", "b"), ("walrus", "a", "b")]
    assert [(row["a"], row["status"]) for row in rows] == [("Hands", "answered"), (f"a: {WALRUS}", "answered")]
    assert animals.research(*words) == animals.research(*fields("a", "b")) == rows
    assert animals.requests() == []


def test_a_failed_escalation_leaves_the_first_result(animals):
    animals.write("q.csv", "question", "zeppelin")
    animals.script = lambda request: Failure(400, "Bad luck") if "sonnet" in request.model else thorough(request)
    assert animals.research("--escalate", "claude-sonnet-5-6")[0]["status"] == "not found"


def delegating(final):
    def script(request):
        if "researcher_batch" not in request.tools:
            return Failure(400, "Bad luck") if request.prompt == "otter" else careful(request)
        batch = Call("researcher_batch", {"items": [{"prompt": "walrus"}, {"prompt": "otter"}]})
        return Call("answer", final) if request.turn else batch

    return script


def test_a_field_that_a_failed_researcher_left_empty_is_asked_again_alone(animals):
    animals.write("q.csv", "question", "otter")
    animals.script = delegating({"a": cited("Ivory", "walrus.md", WALRUS), "b": cited(None)})
    [row] = animals.research(*fields("a", "b"))
    assert (row["a"], row["status"]) == ("Ivory", "partial") and "Bad luck" in row["sources"]
    animals.script = thorough
    animals.requests()
    assert animals.research(*fields("a", "b"))[0]["status"] == "answered"
    assert cells_asked(animals) == [("otter", "b")]


def test_half_an_answer_is_marked_and_asked_again(animals):
    animals.write("q.csv", "question", "otter")
    animals.script = delegating({"answer": cited("Ivory", "walrus.md", WALRUS)})
    [row] = animals.research()
    assert (row["answer"], row["status"]) == ("[partial] Ivory", "partial")
    animals.script = thorough
    assert animals.research()[0]["answer"] == f"answer: {OTTER}"


def test_a_newer_policy_that_is_only_the_second_hit_asks_the_row_again(desk):
    desk.write("q.csv", "question", "How long are backups kept?")
    desk.write("docs/backups.md", "Backups are kept for 35 days. How long backups are kept is reviewed.")
    desk.research()
    desk.requests()
    desk.write("docs/new.md", "From May, and until further notice from the board, all backups expire after 7 days.")
    desk.research()
    assert len(desk.asked()) == 1


def test_a_program_can_pilot_run_review_and_write_without_the_command(animals):
    spec = load_spec(Path("q.csv"), corpus="docs", out="out.jsonl", fields=[Field(name="a"), Field(name="b")])

    def run(**options):
        with Research(spec, Path(".fleet"), Options(url=animals.cluster.url, **options)) as research:
            research.run(lambda: animals.cluster)
            research.write()
            return research.sheet.id, research.pilot(slots=10)

    pilot = run(sample=1)[1]
    assert (pilot.rows, pilot.remaining, pilot.answered["a"]) == (1, 1, 1) and pilot.rest.cost[0] > 0
    sheet_id, _ = run()
    with Ledger(Path(".fleet")) as ledger:
        sheet = ledger.sheet(sheet_id)
        approved = sheet.approve(0, "A", by="ops")
        assert (approved.review, approved.by, approved.citations[0].quote) == (Review.APPROVED, "ops", OTTER)
        sheet.correct(1, "a", "Mine")
        sheet.correct(1, "b", "Dropped")
        assert sheet.withdraw(1, "b").value == f"b: {WALRUS}"
        assert sheet.ask_again(0) == 1
        with pytest.raises(FleetError, match="no row 3"):
            sheet.approve(2, "a")
    animals.requests()
    run()
    assert cells_asked(animals) == [("otter", "b")]
    otter, walrus = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (otter["reasons"]["a"]["review"], walrus["a"]) == ("approved", "Mine")
