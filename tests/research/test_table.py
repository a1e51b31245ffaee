import datetime
import gc

import pytest
import xlsxwriter

from fleet.core.errors import FleetError
from fleet.research.tables.table import open_table

CLEAN = 'id,question\n007,Who owns Café Nestlé?\n008,"What, if anything,\nis ""new""?"\n'
ROWS = [["007", "Who owns Café Nestlé?"], ["008", 'What, if anything,\nis "new"?']]


def read(tmp_path, content, name="q.csv", needed=("question",), **options):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = open_table(path, needed, **options)
    return table.columns, [row.cells for row in table.rows]


def separated(mark):
    return CLEAN.replace("id,", f"id{mark}").replace("007,", f"007{mark}").replace("008,", f"008{mark}")


def workbook(tmp_path, **sheets):
    with xlsxwriter.Workbook(tmp_path / "q.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for line, row in enumerate(rows):
                for column, cell in enumerate(row):
                    value, pattern = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.write(line, column, value, book.add_format({"num_format": pattern}))


VARIANTS = {
    "clean": CLEAN,
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "pipes": separated("|"),
    "space after the comma": separated(", "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": separated("\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "windows line ends": CLEAN.replace("n\n", "n\r\n").replace("?\n", "?\r\n"),
    "capitals": CLEAN.replace("question", "QUESTION "),
    "empty rows": "\n" + CLEAN.replace("\n008", "\n\n,\n  \n008") + ",\n\n",
    "title": "Questions for the audit\n" + CLEAN,
    "title with a comma": "Audit, March 2024\nDraft\n" + CLEAN,
    "title that is the column's name": "Question,\n" + CLEAN,
    "export details": "Exported,today\nRows,2\n\n" + CLEAN,
    "excel's separator line": "sep=;\n" + separated(";"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_saved_another_way_reads_like_the_clean_one(tmp_path, variant):
    columns, rows = read(tmp_path, VARIANTS[variant])
    assert [column.strip().lower() for column in columns] == ["id", "question"]
    assert rows == ROWS


def test_a_workbook_and_json_lines_read_like_the_csv(tmp_path):
    workbook(tmp_path, Notes=[["Read me"]], Data=[["Audit"], [], ["id", "question"], ROWS[0], [], ROWS[1]])
    lines = (
        '\ufeff{"id": "007", "question": "Who owns Café Nestlé?"}\r\n\n'
        '{"question": "What, if anything,\\nis \\"new\\"?", "id": "008"}'
    )
    assert read(tmp_path, None, "q.xlsx") == read(tmp_path, lines, "q.JSONL") == (["id", "question"], ROWS)


@pytest.mark.parametrize(("name", "top"), [("q.txt", ""), ("q.txt", "Question\n"), ("q.csv", "question\n")])
def test_a_single_column_keeps_its_commas(tmp_path, name, top):
    assert read(tmp_path, f"{top}Why, and when?\r\n\nHow; where?", name)[1] == [["Why, and when?"], ["How; where?"]]


def test_colour_codes_do_not_make_a_table_binary_and_a_wrong_encoding_is_named(tmp_path):
    assert read(tmp_path, "question\n\x1b[31mCafé\x07\x1b[0m\n")[1] == [["\x1b[31mCafé\x07\x1b[0m"]]
    for encoding in ("ascii", "utf-9"):
        with pytest.raises(FleetError, match=f"not a text file in {encoding}"):
            read(tmp_path, None, encoding=encoding)


def test_a_formula_is_read_as_its_result(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "q.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["question", "Why?", "", "How?", "Who?"])
        sheet.write_formula("B2", "=1+1", None, 2)
        sheet.write_formula("B5", '="a"&"b"', None, "ab")
    assert read(tmp_path, None, "q.xlsx")[1] == [["Why?", "2"], ["How?", ""], ["Who?", "ab"]]


def test_a_workbook_shows_leading_zeros_dates_and_percentages(tmp_path):
    cells = ["Why?", (123, "00000"), (datetime.date(2024, 2, 3), "dd/mm/yyyy"), (0.07, "0%"), 12.0, 0.1 + 0.2]
    workbook(tmp_path, Data=[["question", *"abcde"], cells])
    assert read(tmp_path, None, "q.xlsx")[1] == [["Why?", "00123", "2024-02-03", "7%", "12", "0.3"]]


def test_questions_on_two_sheets_need_a_choice(tmp_path):
    workbook(tmp_path, Old=[["question"], ["Why?"]], New=[["question"], ["How?"]])
    with pytest.raises(FleetError, match=r"'Old', 'New'.*--sheet"):
        read(tmp_path, None, "q.xlsx")
    assert read(tmp_path, None, "q.xlsx", sheet="new")[1] == [["How?"]]


def test_a_wrong_name_lists_the_real_columns(tmp_path):
    with pytest.raises(FleetError, match=r"no column named 'compny'.*'Company', 'City'\. Did you mean 'Company'"):
        read(tmp_path, "Targets\nCompany;City\nAcme;Oslo\n", needed=["compny"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", None, "does not exist"),
        ("q.csv", "", "is empty"),
        ("q.csv", "id,type,text\n1,question,Why?\n2,note,Hm\n", "no column named 'question'"),
        ("q.csv", "Prepared by,Ann\nid,question\n1,Why?\n", "unless line 2 is its header"),
        ("q.tsv", 'id\tquestion\n1\t"Fleet" means what?\n', "line 2: text follows a closing quotation mark"),
        ("q.csv", "id,question\n1,Why, and when?\n", "line 2 has 3 cells"),
        ("q.csv", 'id,question\n1,"Why?\n2,How?\n', "line 2: unexpected end"),
        ("q.csv", "question,Question\na,b\n", "2 columns named"),
        ("q.xlsx", "question\nWhy?\n", "cannot be read as an XLSX"),
        ("q.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a text file"),
        ("q.jsonl", '{"question": "Why?"}\n{oops\n', "line 2 is not JSON"),
        ("q.jsonl", "[" * 100_000, "line 1 is not JSON"),
        ("q.jsonl", '["Why?"]', "line 1 is not an object"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, name, content, message):
    gc.collect()  # or other tests' finalizers may run at the recursion limit, and fail there
    with pytest.raises(FleetError, match=message):
        read(tmp_path, content, name)


def test_the_fence_around_a_table_from_a_chat_is_no_row(tmp_path):
    (path := tmp_path / "q.csv").write_text("```csv\nid,question\n1,Why?\n```\n")
    assert [row.cells for row in open_table(path, ["question"]).rows] == [["1", "Why?"]]
