"""Filling a copy of a questionnaire."""

import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from openpyxl.styles import Font, PatternFill
from openpyxl.worksheet.datavalidation import DataValidation

from fleet.core.errors import FleetError
from fleet.research.answers.outcome import Outcome, Value
from fleet.research.forms.form import read_form
from fleet.research.ledger.submission import Submission
from fleet.testing.server import Call
from tests.research.scripts import cited, wanted
from tests.research.sheets import asked, sheet_of

FOLLOW_UP = "If yes, which methods?"


def questionnaire(path):
    book = openpyxl.Workbook()
    book.active.title = "Instructions"
    book.active.append(["Complete Response and Comments on every tab."])
    bodies = {
        "Access": [["A. Logins"], ["A.1", "Otter?"], ["A.2", FOLLOW_UP], ["A.3", "Walrus?"], ["A.4", FOLLOW_UP]],
        "Data": [[None, "B. Care"], ["B.1", "Done?", "Yes", "By us"], ["B.2", "Hidden?"], ["B.3", "Zeppelin?"]],
    }
    for name, body in bodies.items():
        sheet = book.create_sheet(name)
        for row in (["Vendor assessment"], ["Date:"], [], ["ID", "Question", "Response", "Comments", "Reviewer notes"]):
            sheet.append(row)
        for row in body:
            sheet.append(row)
        sheet.merge_cells("A5:D5" if name == "Access" else "B5:D5")
        sheet.add_data_validation(DataValidation("list", '"Yes,No,N/A"', sqref="C6:C9"))
    book["Data"].row_dimensions[7].hidden = True
    book.save(path)


def filling(request):
    if not request.turn:
        return Call("search", {"query": request.prompt})
    animal = request.prompt.split("?")[0].lower()
    claims = {"response": cited("Yes", f"{animal}.md", f"The {animal}"), "comments": cited(None)}
    if animal != "zeppelin":
        claims["comments"] = cited(
            f"={animal}" + " methods" * (FOLLOW_UP in request.prompt), f"{animal}.md", f"The {animal}"
        )
    return Call("answer", {key: claims[key] for key in wanted(request)})


def values(path):
    book = openpyxl.load_workbook(path)
    return {(s.title, c.coordinate): c.value for s in book for row in s.iter_rows() for c in row if c.value is not None}


def changes(before="form.xlsx", after="form-answers.xlsx"):
    return dict(values(after).items() ^ values(before).items())


@pytest.fixture
def filled(desk):
    questionnaire("form.xlsx")
    desk.script = filling
    desk.fill = lambda *words: desk.fleet("research", "form.xlsx", "--corpus", "docs", "--fill", *words)
    desk.fill()
    return desk


def test_every_sheet_is_filled_in_its_own_cells_and_nothing_else_changes(filled):
    comments = dict(enumerate(["=otter", "=otter methods", "=walrus", "=walrus methods"], 6))
    assert changes() == {
        **{("Access", f"C{line}"): "Yes" for line in comments},
        **{("Access", f"D{line}"): text for line, text in comments.items()},
    }
    assert openpyxl.load_workbook("form-answers.xlsx")["Access"]["D6"].data_type == "s"
    assert "Data!8, Response: not found" in filled.said
    requests = [request for request in filled.requests() if not request.turn]
    assert sorted(r.prompt.split("?")[0] for r in requests) == ["Otter", "Otter", "Walrus", "Walrus", "Zeppelin"]
    assert "'enum': ['Yes', 'No', 'N/A']" in str(requests[0].body["tools"])


def test_all_that_a_person_does_to_the_filled_copy_stays(filled):
    book = openpyxl.load_workbook("form-answers.xlsx")
    book["Access"]["C6"], book["Access"]["B2"], book["Data"]["C8"] = "No", "Today", "N/A"
    book["Access"]["D6"].font = Font(italic=True)
    book.save("form-answers.xlsx")
    edited = changes()
    for _ in range(2):
        filled.fill("--fresh")
        assert changes() == edited
    assert openpyxl.load_workbook("form-answers.xlsx")["Access"]["D6"].font.i
    revised = openpyxl.load_workbook("form.xlsx")
    revised["Data"].append(["B.4", "Walrus?"])
    revised.save("form.xlsx")
    filled.fill()
    assert changes().items() >= {("Access", "C6"): "No", ("Data", "C8"): "N/A", ("Data", "C9"): "Yes"}.items()
    filled.fleet("export", "--out", "table.csv")
    assert [row["Response"] for row in filled.rows("table.csv")][:2] == ["No", "Yes"]


@pytest.mark.parametrize(("words", "code"), [([], 1), (["--sheet", "Access"], 0)])
def test_a_workbook_that_looks_like_a_form_gets_fill_suggested(desk, words, code):
    questionnaire("form.xlsx")
    assert "--fill" in desk.fleet("research", "form.xlsx", "--corpus", "docs", *words, code=code)


def answer_all(path, **given):
    sheet = sheet_of(path, fill=True)
    planned = Submission.plan(sheet)
    items = list(planned.items())
    found = [[Value(name=f.name, status="answered", value=given[f.name]) for f in item.fields] for item in items]
    planned.record(enumerate(Outcome(status="answered", values=each) for each in found))
    sheet.write()
    return items, sheet.heading.spec.output


def test_charts_lists_on_other_sheets_styles_and_formulas_are_kept(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "form.xlsx") as book:
        sheet, lists = book.add_worksheet("Form"), book.add_worksheet("My lists")
        lists.write_column("A1", ["Please select", "In place", "Planned", 3])
        lists.hide()
        book.define_name("Levels", "='My lists'!$A$2:$A$4")
        sheet.set_column("C:C", 30, book.add_format({"bg_color": "yellow"}))
        sheet.write_row("A1", ["Question ID", "Control question", "Vendor answer", "Score"])
        for line, source in enumerate(["='My lists'!$A$1:$A$3", "=Levels", "=INDIRECT(A1)"], 1):
            sheet.write_row(line, 0, [line, f"Control {line}?"])
            sheet.write_formula(line, 3, f"=LEN(C{line + 1})")
            sheet.data_validation(line, 2, line, 2, {"validate": "list", "source": source})
        sheet.write("C2", "Please select")
        sheet.write_comment("A1", "A remark")
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"values": "=Form!$D$2:$D$4"})
        sheet.insert_chart("F1", chart)
    items, out = answer_all(path, **{"Vendor answer": "Planned"})
    assert [item.fields[0].choices for item in items] == [("In place", "Planned"), ("In place", "Planned", "3")]
    assert "row 4: Vendor answer has a drop-down list that cannot" in read_form(path).warnings[0]
    with zipfile.ZipFile(path) as before, zipfile.ZipFile(out) as after:
        assert before.namelist() == after.namelist()
        assert [name for name in before.namelist() if before.read(name) != after.read(name)] == [
            "xl/worksheets/sheet1.xml"
        ]
    row = openpyxl.load_workbook(out)["Form"][3]
    assert (row[2].value, row[2].fill.fgColor.rgb, row[3].value) == ("Planned", "FFFFFF00", "=LEN(C3)")


def test_a_choice_under_a_two_row_header_is_made_with_an_x(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Questions", "Answers", None, "Notes"], [None, "Yes", "No"], ["Logins"], ["A?"], ["B?", "x"], ["C?"]):
        book.active.append(row)
    book.active["A3"].font = Font(bold=True)
    book.active["C6"], book.active["D4"] = "X", "Ours"
    book.save(path := tmp_path / "form.xlsx")
    items, out = answer_all(path, **{"Yes / No": "No"})
    assert ([item.question for item in items], changes(path, out)) == (["A?"], {("Sheet", "C4"): "X"})


def test_in_a_plain_table_merged_cells_reach_their_rows_and_follow_ups_get_their_question(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["firm", "question"],
        ["Acme", "Listed?"],
        [None, "If so, where?"],
        [None, "If data leaks, who is told?"],
    ):
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.save(path := Path(tmp_path / "q.xlsx"))
    sheet = sheet_of(path)
    assert [result.row.cells[0] for result in sheet.results()] == ["Acme"] * 3
    assert [question.count("Listed?") for question in asked(sheet)] == [1, 1, 0]


def test_a_heading_is_known_in_a_form_without_any_formatting(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["ID", "Question", "Answer"],
        [None, "C. Encryption"],
        ["C.1", "At rest?"],
        [None, "Describe the keys"],
    ):
        book.active.append(row)
    book.save(tmp_path / "form.xlsx")
    assert asked(sheet_of(tmp_path / "form.xlsx", fill=True)) == ["At rest?", "Describe the keys"]


FOLLOWS = "\nAnswer only this follow-up to that question: "


def questions_in(tmp_path, *rows, merged=(), shaded=""):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    for cell in book.active[shaded][0] if shaded else ():
        cell.fill = PatternFill("solid", fgColor="003366")
    book.save(tmp_path / "form.xlsx")
    return [text.replace(FOLLOWS, " > ") for text in asked(sheet_of(tmp_path / "form.xlsx", fill=True))]


def test_a_topic_or_item_beside_a_question_is_asked_with_it(tmp_path):
    rows = ["Ref", "Topic", "Question", "Answer"], [1, "Backups", "Are they kept?"], [2, None, "Encrypted?"]
    assert questions_in(tmp_path, *rows, [3, "Logs", "Are they kept?"], merged=["B2:B3"]) == [
        "Are they kept?\nTopic: Backups",
        "Encrypted?\nTopic: Backups",
        "Are they kept?\nTopic: Logs",
    ]
    rows = ["Question", "Item", "Guidance", "Answer"], ["Encrypted?", "Laptops", "Say yes"], [None, "Phones"]
    assert questions_in(tmp_path, *rows, merged=["A2:A3"]) == ["Encrypted?\nItem: Laptops", "Encrypted?\nItem: Phones"]


def test_the_same_words_under_two_headings_are_two_questions(tmp_path):
    rows = ["1", "Backups"], ["1.1", "Encrypted?"], ["1.2", "Tested?"], ["B. Logs"], ["2.1", "Encrypted?"]
    assert questions_in(tmp_path, ["No.", "Question", "Answer"], *rows) == [
        "Encrypted?\nPart of the form: Sheet, Backups",
        "Tested?",
        "Encrypted?\nPart of the form: Sheet, B. Logs",
    ]


def test_a_follow_up_is_known_by_its_number_or_its_words(tmp_path):
    rows = ["1", "A plan?"], ["1.1", "Does it cover:"], ["1.1.1", "Fire?"], ["1.2", "Tested?"], ["1.3", "If so, when?"]
    rows += ["11", "A CISO?"], ["12", "Who is it?"], ["13", "Give details of the above."], ["14", "Describe how."]
    assert questions_in(tmp_path, ["No.", "Question", "Answer"], *rows) == [
        *("A plan?", "A plan? > Does it cover:", "A plan?\nDoes it cover: > Fire?", "A plan? > Tested?"),
        *("A plan?\nTested? > If so, when?", "A CISO?"),
        *(f"A CISO? > {text}" for _, text in rows[-3:]),
    ]


def test_a_coloured_band_is_a_heading_and_a_prompt_in_a_cell_is_no_answer(tmp_path):
    rows = ["Governance"], ["Company name"], ["A?", "<Enter response here>"], ["B?", "Yes/No"], ["C?", "TBD"]
    assert questions_in(tmp_path, ["Question", "Answer"], *rows, shaded="A2:B2") == ["Company name", "A?", "B?"]


def test_each_block_of_a_sheet_has_its_own_columns(tmp_path):
    rows = ["Question", "Answer"], ["Name?"], [], ["ID", "Question", "Response"], [1, "Logs?"], [2, "Keys?", "Yes"]
    assert questions_in(tmp_path, *rows) == ["Name?", "Logs?"]
    assert [row.slots[0].column.index for row in read_form(tmp_path / "form.xlsx").rows] == [1, 2, 2]


def test_descriptions_are_questions_only_beside_a_column_for_answers(tmp_path):
    assert questions_in(tmp_path, ["#", "Description", "Vendor response"], [1, "Logs?"]) == ["Logs?"]
    with pytest.raises(FleetError, match="no sheet with a column of questions"):
        questions_in(tmp_path, ["Term", "Description", "Notes"], ["MFA", "A second factor"])
