import csv
import datetime
import json

import openpyxl
import pytest

from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Outcome, Status, Value
from tests.research.sheets import asked, finish, outcome_of, sheet_of

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "  =A1", "\t=A1", "{=A1}", "<r>&</r>"]


def written(sheet, path):
    sheet.write(path)
    if path.suffix == ".xlsx":
        return list(openpyxl.load_workbook(path).active.iter_rows())
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file] if path.suffix == ".jsonl" else list(csv.reader(file))


def test_the_users_columns_come_back_untouched_even_with_an_output_columns_name(tmp_path):
    table = "zip,Status,zip,question,answer\n00123,open,01/02/2024, Why? ,-5\n"
    sheet = finish(sheet_of(tmp_path / "q.csv", table), outcome_of("Because"))
    assert written(sheet, tmp_path / "out.csv") == [
        [
            "zip",
            "Status",
            "zip",
            "question",
            "answer",
            "fleet_answer",
            "fleet_status",
            "sources",
            "cost_usd",
            "run_id",
            "reasons",
        ],
        [
            "00123",
            "open",
            "01/02/2024",
            " Why? ",
            "-5",
            "Because",
            "answered",
            'a.md, line 3: "the words"',
            "0.250000",
            "run-1",
            "answered",
        ],
    ]
    [line] = written(sheet, tmp_path / "out.jsonl")
    assert (line["zip"], line["zip_3"], line["answer"], line["fleet_answer"]) == (
        "00123",
        "01/02/2024",
        "-5",
        "Because",
    )


def test_a_workbooks_numbers_and_dates_keep_their_types_and_formats(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["question", "zip", "day", "text", "flag"])
    book.active.append(["Why?", 123, datetime.datetime(2024, 2, 3), "007", True])
    book.active["B2"].number_format, book.active["C2"].number_format = "00000", "dd/mm/yyyy"
    book.save(tmp_path / "q.xlsx")
    _, row = written(sheet_of(tmp_path / "q.xlsx"), tmp_path / "out.xlsx")
    assert [(c.value, c.number_format) for c in row[:5]] == [(c.value, c.number_format) for c in book.active[2]]


def test_a_formula_that_was_never_calculated_comes_back_as_text_and_is_not_asked(tmp_path):
    book = openpyxl.Workbook()
    for row in (["question", "total"], ["Why?", "=1+1"], ['="Who is "&B3', "Ann"]):
        book.active.append(row)
    book.save(tmp_path / "q.xlsx")
    sheet = sheet_of(tmp_path / "q.xlsx")
    assert asked(sheet) == ["Why?"]
    _, first, second = written(sheet, tmp_path / "out.xlsx")
    assert [(cell.value, cell.data_type) for cell in (first[1], second[0])] == [("=1+1", "s"), ('="Who is "&B3', "s")]


def test_no_cell_can_run_as_a_formula(tmp_path):
    table = "question,=B1\n" + "".join(f"q{number},{text}\n" for number, text in enumerate(FORMULAS))
    sheet = finish(sheet_of(tmp_path / "q.csv", table), *(outcome_of(text, source=text) for text in FORMULAS))
    rows = written(sheet, tmp_path / "out.csv")
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(("=", "+", "-", "@"))]
    assert rows[1][1:3] == ["'=1+1", "'=1+1"]
    cells = written(sheet, tmp_path / "out.xlsx")
    assert {cell.data_type for row in cells for cell in row} == {"s", "n"}
    assert [row[2].value.rstrip() for row in cells[1:]] == FORMULAS


def test_typed_values_are_written_plainly_and_an_unsupported_one_is_marked_in_every_format(tmp_path):
    typed = {"n": -2.5, "ok": False, "all": ["a", "b"]}
    values = [Value(name=name, status=Status.ANSWERED, value=value) for name, value in typed.items()]
    values.append(Value(name="guess", status=Status.UNSUPPORTED, value=7))
    sheet = sheet_of(tmp_path / "q.csv", "question\nWhy?\n", fields=[Field(name=value.name) for value in values])
    finish(sheet, Outcome(status=Status.UNSUPPORTED, values=values))
    assert written(sheet, tmp_path / "o.csv")[1][1:6] == ["-2.5", "no", "a; b", "[unsupported] 7", "unsupported"]
    assert [cell.value for cell in written(sheet, tmp_path / "o.xlsx")[1][1:5]] == [
        -2.5,
        "no",
        "a; b",
        "[unsupported] 7",
    ]
    assert written(sheet, tmp_path / "o.jsonl")[0].items() >= {**typed, "guess": "[unsupported] 7"}.items()


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.jsonl"])
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path, name):
    sheet = sheet_of(tmp_path / "q.csv", "question\nWhy?\n")
    out = tmp_path / "results" / name
    out.parent.mkdir()
    out.write_text("old")

    def interrupted(results=sheet.results):
        yield from results()
        raise KeyboardInterrupt

    sheet.results = interrupted
    with pytest.raises(KeyboardInterrupt):
        sheet.write(out)
    assert [(path.name, path.read_text()) for path in out.parent.iterdir()] == [(name, "old")]
