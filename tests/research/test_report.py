"""The report, in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

from fleet.research.answers.outcome import Outcome, Run, Status
from fleet.research.report import write_report
from tests.research.sheets import finish, outcome_of, sheet_of

MARKUP = "</script><img src=x onerror=document.title='ran'>{data}"
RUNS = [
    Run(agent="lead", depth=0, end=4, calls=2, input_tokens=1200, cost=0.2),
    Run(agent="researcher", depth=1, task=MARKUP, start=1, end=3, calls=3, input_tokens=300, cost=0.05),
]


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    if driver is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1280,900"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    table = f"question\n{MARKUP}\n" + "".join(f"Question q{number}x?\n" for number in range(2, 5001))
    doubtful = outcome_of("A guess", Status.UNSUPPORTED)
    doubtful.values[0].citations[0].problem = "the quote is not there"
    special = [
        outcome_of(MARKUP, source="javascript:a #1.pdf", place="page 3", runs=RUNS, trace_id="abc123"),
        doubtful,
        Outcome(status=Status.FAILED, reason="Overloaded", cost=1),
    ]
    sheet = sheet_of(folder / "q.csv", table, folder=folder / "my docs", unread={"scan.pdf": "it has no text layer"})
    finish(sheet, *special, *[outcome_of("Yes", runs=RUNS)] * 3997)
    job = {"id": "job-1", "status": "running", "spent": 12.5, "trace_url": "https://traces.example/trace/"}
    write_report(folder / "report.html", sheet.heading, sheet.results(), job)
    return folder / "report.html"


@pytest.fixture
def page(browser, report):
    browser.get(report.as_uri())
    yield browser
    assert browser.get_log("browser") == []


def find(page, selector):
    return page.find_elements("css selector", selector)


def open_first_row(page):
    find(page, ".row summary")[0].click()
    return WebDriverWait(page, 10).until(lambda _: find(page, ".detail"))[0]


def test_progress_and_cost_show_at_a_glance_and_only_a_page_of_rows_is_built(page):
    assert [figure.text for figure in find(page, "#figures dd")] == [
        "4,000 of 5,000",
        "$1000.75",
        "$0.2502",
        "$12.50",
        "0",
    ]
    assert "scan.pdf" in find(page, "#unread")[0].get_attribute("textContent")
    assert len(find(page, ".row")) == 100
    find(page, "#more")[0].click()
    assert len(find(page, ".row")) == 200
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_rows_can_be_searched_sorted_and_filtered(page):
    Select(find(page, "#order")[0]).select_by_value("paid")
    assert "Overloaded" in find(page, ".row")[0].text
    find(page, "#search")[0].send_keys("Q4321X")
    assert [row.text.split()[0] for row in find(page, ".row")] == ["4321"]
    find(page, "button[data-status=answered]")[0].click()
    assert find(page, "#shown")[0].text == "No row matches."


def test_a_row_opens_to_its_quote_tree_timeline_receipt_and_trace(page, report):
    detail = open_first_row(page)
    assert [mark.text for mark in find(detail, "mark")] == ["the words"]
    lead, researcher = (bar.rect for bar in find(detail, ".timeline div"))
    assert researcher["width"] == pytest.approx(lead["width"] / 2, abs=1)
    assert researcher["x"] == pytest.approx(lead["x"] + lead["width"] / 4, abs=1)
    assert [cell.text for cell in find(detail, ".total td")] == ["4.00 s", "5", "1,500", "0", "0", "0", "$0.2500"]
    assert [link.get_attribute("href") for link in find(detail, "a")] == [
        (report.parent / "my docs" / "javascript:a #1.pdf").as_uri() + "#page=3",
        "https://traces.example/trace/abc123",
    ]


def test_markup_in_a_question_answer_or_task_stays_text(page):
    assert open_first_row(page).text.count(MARKUP) == 4
    assert (find(page, "img"), page.title) == ([], "q.csv · Fleet research")


def test_a_rejected_quote_is_never_highlighted(page):
    find(page, "button[data-status=unsupported]")[0].click()
    detail = open_first_row(page)
    assert "Rejected: the quote is not there" in detail.text
    assert find(detail, "mark") == []
