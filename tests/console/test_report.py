"""The report, in a real browser."""

import shutil

import pytest
from selenium.webdriver import Keys

from fleet.research.answers.outcome import Outcome, Run, Status
from fleet.research.report import write_report
from tests.console.app import MARKUP
from tests.console.browser import PHONE
from tests.research.sheets import finish, outcome_of, sheet_of

RUNS = [
    Run(agent="lead", depth=0, end=4, calls=2, input_tokens=1200, cost=0.2),
    Run(agent="researcher", depth=1, task=MARKUP, start=1, end=3, calls=3, input_tokens=300, cost=0.05),
]
CHOSEN = "[aria-selected=true]"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table = f"question\n{MARKUP}\nA guess?\nA failure?\nWho is in Zürich?\n"
    table += "".join(f"Question {number}?\n" for number in range(5, 1001))
    doubtful = outcome_of("A guess", Status.UNSUPPORTED)
    doubtful.values[0].citations[0].problem = "the quote is not there"
    special = [
        outcome_of(MARKUP, source="javascript:a #1.pdf", place="page 3", runs=RUNS, trace_id="abc123"),
        doubtful,
        Outcome(status=Status.FAILED, reason="Overloaded", cost=1),
    ]
    sheet = sheet_of(folder / "q.csv", table, folder=folder / "my docs", unread={"scan.pdf": "it has no text layer"})
    finish(sheet, *special, *[outcome_of("Yes", runs=RUNS)] * 797)
    job = {"id": "job-1", "status": "paused", "message": "It has used its budget.", "spent": 12.5}
    write_report(folder / "r.html", sheet.heading, sheet.results(), job | {"trace_url": "https://traces.example/"})
    return shutil.move(folder / "r.html", tmp_path_factory.mktemp("sent on") / "r.html")


@pytest.fixture
def report(page, written):
    page.url = written.as_uri()
    page.go("")
    page.see(".cell", "Yes")
    return page


def numbers(page):
    return page.texts("[role=rowheader]")


def test_progress_cost_and_why_it_paused_show_at_a_glance_and_nothing_else_is_loaded(report):
    assert report.texts(".figure .amount") == ["800 of 1,000", "2", "$200.75", "$12.50"]
    assert "It has used its budget." in report.text(".notice") and "1 document could not be read" in report.text(
        ".notice"
    )
    assert len(numbers(report)) < 30
    assert report.run("return performance.getEntriesByType('resource').length") == 0


def test_rows_are_sorted_filtered_and_searched_without_accents_and_back_undoes_it(report):
    report.choose(".toolbar select", "cost")
    report.until(lambda: numbers(report)[0] == "3")
    report.click(".chip", "Needs attention")
    report.until(lambda: numbers(report) == ["3", "2"])
    report.driver.back()
    report.fill("[type=search]", "ZURICH")
    report.until(lambda: numbers(report) == ["4"])
    report.click(".chip", "Failed")
    report.see(".empty", "No row matches")


def test_a_row_has_a_link_and_the_place_outlasts_a_reload(report):
    report.go("?show=answered&row=640")
    report.see(".pane", "Question 640?")
    report.run("document.querySelector('.grid').scrollTop = 72 * 300")
    report.until(lambda: "top=300" in report.driver.current_url and report.all(".question", "Question 303?"))
    before = numbers(report)
    report.driver.refresh()
    report.see(".pane", "Question 640?")
    assert numbers(report) == before and report.texts("[aria-pressed=true]")[0].startswith("Answered")


def test_the_chosen_cell_is_never_under_the_header(report):
    report.press(Keys.ENTER, Keys.END, *[Keys.UP] * 15)
    report.see(".pane", "Question 985?")
    head, cell = report.see(".head").rect, report.see(CHOSEN).rect
    assert cell["y"] == pytest.approx(head["y"] + head["height"], abs=1)


def test_a_cell_opens_at_its_quote_with_agents_that_fit_a_phone_and_markup_stays_text(report):
    report.click(".cell")
    assert report.see(".pane").text.count(MARKUP) == 4
    assert (report.all("img"), report.driver.title) == ([], "q.csv · Fleet research")
    assert (report.texts("mark"), report.text(".passage")) == (["the words"], "Just the words here")
    assert [link.get_attribute("href") for link in report.all("a")] == ["https://traces.example/abc123"]
    assert report.flaws() == []
    report.display(PHONE)
    lead, researcher = (bar.rect for bar in report.all(".receipt .span span"))
    assert researcher["width"] == pytest.approx(lead["width"] / 2, abs=1)
    assert researcher["x"] == pytest.approx(lead["x"] + lead["width"] / 4, abs=1)
    assert lead["x"] + lead["width"] < PHONE[0] and "5 calls · 1,500 tokens in" in report.text(".total")


def test_a_rejected_quote_is_never_highlighted(report):
    report.go("?row=2")
    report.see(".pane", "Rejected: the quote is not there")
    assert report.all("mark") == []
