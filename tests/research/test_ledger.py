import pytest

from fleet.core.errors import FleetError
from fleet.research.answers.outcome import Outcome, Status
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.submission import Submission
from fleet.research.search.corpus import Corpus
from tests.research.sheets import asked, finish, outcome_of, sheet_of


def test_the_folder_that_holds_answers_is_kept_from_git_and_from_other_users(tmp_path):
    folder = tmp_path / ".fleet"
    Ledger(folder).db.close()
    assert (folder / ".gitignore").read_text() == "*\n" and folder.stat().st_mode & 0o077 == 0


def test_only_new_edited_and_failed_rows_are_asked_again(tmp_path):
    path = tmp_path / "q.csv"
    missing = outcome_of(None, Status.NOT_FOUND)
    finish(
        sheet_of(path, "question\na\nb\nc\nd\n"), outcome_of("A"), Outcome(status="failed"), outcome_of("C"), missing
    )
    again = sheet_of(path, "note,question\n,d\n,new\nmoved,a\n,b\n,c!\n")
    assert (asked(again), again.reuse(list).rows) == (["new", "b", "c!"], 2)
    assert asked(sheet_of(path, identity="another model")) == ["d", "new", "a", "b", "c!"]


def test_a_changed_file_redoes_the_rows_that_cite_it_and_those_that_found_nothing(tmp_path):
    path = tmp_path / "q.csv"
    before = {"a.md": "1", "b.md": "1", "c.md": "1"}
    outcomes = [*(outcome_of("x", source=name) for name in before), outcome_of(None, Status.NOT_FOUND)]
    finish(sheet_of(path, "question\nsame\nedited\ndeleted\nmissing\n", before), *outcomes)
    assert asked(sheet_of(path, None, before)) == []
    assert asked(sheet_of(path, None, {"a.md": "1", "b.md": "2"})) == ["edited", "deleted", "missing"]


def test_a_new_file_redoes_only_the_rows_whose_own_searches_now_find_it(tmp_path):
    path, folder = tmp_path / "q.csv", tmp_path / "docs"
    folder.mkdir()
    (folder / "a.md").write_text("Backups are kept 35 days. The office is in Oslo, by the harbour wall.")
    (folder / "b.md").write_text("The walrus naps.")
    corpus = Corpus(folder)
    rows = {
        "rivalled": outcome_of("35", queries=["backups kept"]),
        "touched": outcome_of("Oslo", queries=["office Oslo harbour days"]),
        "findable": outcome_of(None, Status.NOT_FOUND, queries=["zeppelin", "walrus naps days"]),
        "still missing": outcome_of(None, Status.NOT_FOUND, queries=["zeppelin"]),
    }
    finish(sheet_of(path, "\n".join(["question", *rows]), corpus.update().digests), *rows.values())
    (folder / "new.md").write_text("From May, backups are kept 90 days.")
    for _ in range(2):
        assert asked(sheet_of(path, None, corpus.update().digests), corpus.search) == [
            "rivalled",
            "touched",
            "findable",
        ]


def test_a_repeated_question_is_asked_once_and_an_empty_one_never(tmp_path):
    sheet = sheet_of(tmp_path / "q.csv", "id,question\n1,a\n2,\n3,a\n")
    assert asked(sheet) == ["a"]
    Submission.plan(sheet).record([(0, outcome_of("first")), (0, outcome_of("second"))])
    first, empty, repeat = sheet.results()
    assert first.outcomes == repeat.outcomes == [outcome_of("first")]
    assert (first.repeat, repeat.repeat) == (False, True)
    assert (empty.status, empty.cells[0].problem) == (Status.NOT_ATTEMPTED, "its 'question' cell is empty")


def test_a_sample_is_spread_over_the_table_and_a_larger_one_includes_it(tmp_path):
    table = "question\n" + "".join(f"{number}\n" for number in range(1000))
    small, large = (asked(sheet_of(tmp_path / "q.csv", table, sample=size)) for size in (20, 50))
    assert (len(small), len(large)) == (20, 50)
    assert set(small) < set(large)
    assert asked(sheet_of(tmp_path / "q.csv", table, sample=20, identity="another model")) == small
    assert {int(question) // 250 for question in large} == {0, 1, 2, 3}


def test_answers_outlive_bad_tables_and_many_later_runs(tmp_path):
    path = tmp_path / "q.csv"
    finish(sheet_of(path, "question\na\n"), outcome_of("A"))
    with pytest.raises(FleetError, match="line 3"):
        sheet_of(path, "id,question\n1,a\n2,b,c\n")
    for _ in range(10):
        sheet_of(path, "question\nother\n")
    assert asked(sheet_of(path, "question\na\n")) == []
