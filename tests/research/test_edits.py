"""What a person does to an output file, and what a spreadsheet does to it unasked."""

import csv
import json

import openpyxl
import pytest

from fleet.core.errors import FleetError
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Outcome, Status, Value
from tests.research.sheets import asked, finish, outcome_of, sheet_of

TABLE = "id,question,remark\n007,a,\n008,b,\n009,a,\n010,,\n"


def read(path, **options):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **options))


def save(path, rows, encoding="utf-8", **options):
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, {name: None for row in rows for name in row}, **options)
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def sheet(tmp_path):
    doubtful = outcome_of("=B", Status.UNSUPPORTED, run_id="run-2")
    sheet = finish(sheet_of(tmp_path / "q.csv", TABLE), outcome_of("=A"), doubtful)
    sheet.write()
    return sheet


@pytest.fixture
def out(tmp_path):
    return tmp_path / "q-answers.csv"


def cells(sheet):
    return [(result.cells[0].value, result.cells[0].review) for result in sheet.results()]


def test_an_untouched_file_has_no_edits_and_is_not_copied(sheet, tmp_path):
    assert sheet.write() is None and not (tmp_path / ".fleet" / "edited").exists()


def test_each_row_keeps_its_own_edit_though_it_repeats_a_question_or_asks_none(sheet, out):
    rows = read(out)
    for row, text in zip(rows, ["First", "", "Third", "By hand"], strict=True):
        row["answer"] = text
    save(out, rows[::-1])
    assert sheet.write().reviews == 4
    assert [row["answer"] for row in read(out)] == ["First", "", "Third", "By hand"]


def test_taking_the_mark_away_or_writing_approved_approves_a_value_with_its_quotes(sheet, out):
    rows = read(out)
    rows[0]["status"], rows[1]["answer"] = "Approved", "'=B"
    save(out, rows)
    sheet.write()
    assert cells(sheet)[:3] == [("=A", "approved"), ("=B", "approved"), ("=A", "unreviewed")]
    assert [(row["status"], row["sources"]) for row in read(out)[:2]] == [("answered", 'a.md, line 3: "the words"')] * 2


def test_added_columns_and_edits_of_ones_own_columns_are_written_again(sheet, out, tmp_path):
    rows = read(out)
    rows[1] |= {"remark": "Ask legal", "Checked by": "ops"}
    save(out, rows)
    for _ in range(2):
        sheet.write()
        assert [(row["remark"], row["Checked by"]) for row in read(out)[:2]] == [("", ""), ("Ask legal", "ops")]
    sheet_of(tmp_path / "q.csv", TABLE.replace("008,b,", "008,b,New")).write()
    assert (read(out)[1]["remark"], read(out)[1]["Checked by"]) == ("New", "ops")


def test_what_a_spreadsheet_reformats_is_no_correction(tmp_path, out):
    given = {"n:number": 2.5, "big:number": 123456789012, "day:date": "2019-03-01", "month:date": "1999-03", "t": "Zoë"}
    fields = [Field.parse(text) for text in given]
    values = [Value(name=f.name, status="answered", value=v) for f, v in zip(fields, given.values(), strict=True)]
    sheet = sheet_of(tmp_path / "q.csv", "zip,question\n00123,a\n", fields=fields)
    finish(sheet, Outcome(status="answered", values=values, run_id="run-1")).write()
    resaved = {
        "zip": "123",
        "n": "2,5",
        "big": "1,23457E+11",
        "day": "01.03.2019",
        "month": "Mar-99",
        "t": "Zoë Müller",
    }
    save(out, [read(out)[0] | resaved], "cp1252", delimiter=";")
    edits = sheet.write()
    assert (edits.reviews, edits.notes) == (1, 0)
    assert list(read(out)[0].values())[:7] == [
        "00123",
        "a",
        "2.5",
        "123456789012",
        "2019-03-01",
        "1999-03",
        "Zoë Müller",
    ]


def test_saving_an_older_version_over_a_newer_one_corrects_only_what_was_edited(sheet, out, tmp_path):
    still_open = read(out)
    newer = finish(sheet_of(tmp_path / "q.csv"), outcome_of("A2", run_id="run-3"), outcome_of("B2", run_id="run-4"))
    newer.write()
    still_open[1]["answer"] = "Mine"
    save(out, still_open)
    newer.write()
    assert [row["answer"] for row in read(out)] == ["A2", "Mine", "A2", ""]


def test_edits_are_read_from_workbooks_and_json_lines_in_the_fields_type(tmp_path):
    fields = [Field.parse("n:number"), Field.parse("ok:yes/no")]
    sheet = sheet_of(tmp_path / "q.csv", "question\na\nb\n", fields=fields)
    sheet.write(book_path := tmp_path / "out.xlsx")
    sheet.write(lines_path := tmp_path / "out.jsonl")
    book = openpyxl.load_workbook(book_path)
    book.active["B2"], book.active["C2"] = 12, "Yes"
    book.save(book_path)
    first, second = map(json.loads, lines_path.read_text().splitlines())
    lines_path.write_text(f"{json.dumps(second | {'ok': False})}\n{json.dumps(first)}\n")
    sheet.write(book_path)
    sheet.write(lines_path)
    assert [(row["n"], row["ok"]) for row in map(json.loads, lines_path.read_text().splitlines())] == [
        (12, True),
        (None, False),
    ]
    assert asked(sheet) == ["b"]


def test_an_added_row_and_a_file_that_fleet_never_wrote_are_kept_in_a_copy(sheet, out, tmp_path):
    save(out, [*read(out), {"id": "011", "question": "c", "answer": "Mine"}])
    edits = sheet.write()
    assert edits.unplaced == 1 and "Mine" in edits.copy.read_text()
    (foreign := tmp_path / "other.csv").write_text("precious")
    assert sheet.write(foreign).copy.read_text() == "precious"


def test_a_file_whose_edits_cannot_be_read_is_left_alone(sheet, out):
    out.write_text(broken := out.read_text() + '011,"c\n')
    with pytest.raises(FleetError, match=r"left alone.*line 6"):
        sheet.write()
    assert out.read_text() == broken


@pytest.mark.parametrize(
    ("written", "found", "is_edit"),
    [
        ("10-15", "Oct-15", False),
        ("0.5", "50%", False),
        ("2019-03-01", "3/1/19", False),
        ("10-15", "15-10", True),
        ("2019-03-01", "2019-01-03", True),
        ("2019-03-01", "3/2/19", True),
        ("2019-03-01", "3/1/1919", True),
        ("1000000000001", "1000000000002", True),
        ("oslo", "Oslo", True),
    ],
)
def test_an_edit_is_told_from_a_new_format(tmp_path, out, written, found, is_edit):
    sheet = finish(sheet_of(tmp_path / "q.csv", "question\na\n"), outcome_of(written))
    sheet.write()
    save(out, [read(out)[0] | {"answer": found}])
    sheet.write()
    assert read(out)[0]["answer"] == (found if is_edit else written)
