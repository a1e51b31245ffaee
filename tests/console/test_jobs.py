"""The console's views of jobs, in a real browser."""

import asyncio
import dataclasses

from selenium.webdriver import Keys

from fleet.server.listener import bind, serving
from tests.console.app import ACCOUNT, MARKUP
from tests.server.conftest import TOKEN


def open_job(console, id):
    console.go(f"/jobs/{id}")
    console.see(".pane .step")
    return id


def test_a_token_is_asked_for_and_leaves_the_address_and_nothing_comes_from_elsewhere(console, url, api):
    assert TOKEN not in console.driver.current_url
    loaded = console.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert loaded and all(name.startswith(url) for name in loaded)
    assert "default-src 'none'; script-src 'self';" in api.get("/").headers["content-security-policy"]
    console.go("/jobs/missing")
    console.see(".empty", "There is no job 'missing'")
    console.click("button", "Sign out")
    console.fill("[name=token]", "wrong\n")
    console.see(".notice", "not one of this server's")
    console.fill("[name=token]", f"{TOKEN}\n")
    console.see(".empty", "There is no job 'missing'")


def test_jobs_appear_as_they_come_and_filters_are_kept_in_the_address(console, api):
    wanted = api.submit("tree", "top", meta={"ticket": "T-1"}, tenant="acme")
    api.run("tree", "top", meta={"ticket": MARKUP})
    console.see(".list", MARKUP)
    assert console.flaws() == []
    console.fill("[name=where]", "ticket=T-1\n")
    console.gone(".list", MARKUP)
    console.driver.refresh()
    assert wanted in console.see("tbody").text and len(console.all("tbody tr")) == 1
    console.driver.back()
    console.see(".list", MARKUP)
    api.finish(wanted)
    for filters in ("status=open&where=ticket%3DT-1", "until=2020-01-01"):
        console.go(f"/jobs?{filters}")
        console.see(".empty", "No job matches")
        console.driver.back()
        console.see(".list", MARKUP)
    console.click("nav a", "Spend")
    console.see(".list", "tree")
    console.choose("[name=by]", "tenant")
    console.see(".list", "acme")
    assert console.all(".chart .day span") and console.flaws() == []


def test_the_tree_leads_with_failures_unfolds_by_key_and_opens_at_a_linked_run(console, api):
    id = open_job(console, api.run("tree", "bad:2,120")["id"])
    console.until(lambda: len(console.all("[aria-level='2']", "failures")) == 2)
    console.see(".tree").send_keys(Keys.DOWN, Keys.RIGHT)
    console.see("[aria-level='3']", "a bad leaf")
    assert "failed" in console.texts("[aria-level='3']")[0] and len(console.all("[role=treeitem]")) < 40
    second = api.json(f"/v1/runs/{id}/children")["runs"][1]["id"]
    last = api.json(f"/v1/runs/{second}/children", offset=119)["runs"][0]
    console.go(f"/runs/{last['id']}")
    console.see("[aria-selected=true]", "bad.1.119")
    console.see(".pane .step", "bad.1.119")


def test_a_run_streams_its_text_shows_pictures_and_takes_a_message(console, gates):
    console.click("button", "New job")
    console.choose("dialog select", "writer")
    console.fill("dialog textarea", "may-finish")
    console.click("dialog button", "Start")
    assert console.see(".writing").text.rstrip(".") == "Half of the answer"
    console.until(lambda: console.run("return document.querySelector('.picture img')?.naturalWidth") == 320)
    assert console.flaws() == []
    (gates / "may-finish").touch()
    console.see(".step", f"The whole answer {MARKUP}")
    console.gone(".writing")
    console.fill(".composer textarea", "And then?\n")
    console.see(".step", "You said: And then?")
    assert len(console.all("main img")) == 1


def test_a_job_out_of_money_says_so_and_resumes_with_more(console, api):
    open_job(console, api.run("spender", "Buy", limits={"budget": 0.5})["id"])
    console.see(".notice", "of its $0.50 budget")
    console.click("button", "Resume")
    console.fill("dialog [name=budget]", "2\n")
    console.see(".step", "All bought")
    console.see(".figure", "$1.20 of $2.00")


def test_pausing_is_at_once_and_cancelling_and_deleting_ask_first(console, api):
    id = open_job(console, api.submit("tree", "held:2"))
    console.see("[aria-level='2']", "held.0")
    console.click("button", "Pause")
    console.click("button", "Resume")
    console.click("button", "Cancel…")
    console.click("dialog button", "Go back")
    console.click("[aria-level='2']", "running")
    console.click(".pane button", "Cancel run…")
    assert api.json(f"/v1/jobs/{id}")["status"] == "running"
    console.click("dialog button", "Cancel the run")
    console.see("[aria-level='2']", "cancelled")
    console.click("button", "Delete…")
    console.click("dialog button", "Delete the job")
    console.see("h1", "Jobs")
    assert api.get(f"/v1/jobs/{id}").status_code == 404


def test_an_approval_shows_whole_arguments_that_can_be_edited_and_a_rerun_warns_of_its_tool(console, api):
    id = open_job(console, api.submit("cashier", f"\u202e{MARKUP}"))
    console.click(".notice a", "Review")
    shown = console.see("textarea").get_property("value")
    assert str(ACCOUNT) in shown and f"\\u202e{MARKUP}" in shown
    assert console.flaws() == []
    console.fill("textarea", shown.replace("100", '"a lot"'))
    console.click("button", "Approve with changes")
    console.see(".problem", "amount")
    console.fill("textarea", shown.replace("100", "40"))
    console.click("button", "Approve with changes")
    assert api.finish(id)["answer"].endswith(f"refunded 40 to {ACCOUNT}")
    open_job(console, id)
    console.click("button", "Rerun…")
    console.see("dialog .notice", "refund")
    console.click("dialog button", "Rerun and repeat them")
    console.click(".notice a", "Review")
    console.click("button", "Deny…")
    console.fill("dialog [name=reason]", "Once is enough\n")
    assert "Once is enough" in api.finish(id)["answer"]


def test_a_failed_job_is_retried(console, api, gates):
    open_job(console, api.run("flaky", "mended")["id"])
    console.see(".pane .notice", "it is broken")
    (gates / "mended").touch()
    console.click("button", "Retry…")
    console.click("dialog button", "Retry")
    console.see(".step", "Mended")
    console.see("h1 .badge", "done")


def test_a_lost_connection_is_shown_and_recovers(page, site, api):
    def server(port=0):
        return serving(dataclasses.replace(site, closing=asyncio.Event()), bind("127.0.0.1", port))

    with server() as url:
        page.url = f"{url}/"
        page.go(f"token={TOKEN}")
        page.see("h1", "Jobs")
    page.see(".banner", "Connection lost")
    id = api.submit("tree", "top")
    with server(int(url.rpartition(":")[2])):
        page.see(".list", id)
        page.gone(".banner .notice")
