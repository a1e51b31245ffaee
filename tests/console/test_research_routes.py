"""Research over HTTP, with no browser."""

import csv
import io
import os

import openpyxl
import pytest

from fleet import Cluster
from fleet.research.driver import Options, Research
from fleet.research.spec import load_spec
from fleet.server.access import Site
from fleet.server.listener import bind, serving
from fleet.server.projects import Activity
from tests.console.conftest import DOCUMENTS, FIELDS, SETTINGS, TABLE, ResearchApi
from tests.server.conftest import refusal
from tests.support.waiting import wait_until

ANSWERS = [["Oslo", 12], ["Bern", 340], [None, None]]


def table_in(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_one_request_takes_a_table_and_documents_and_another_gives_the_answers(api):
    path = api.research()
    assert (api.json(path)["status"], api.values(path)) == ("done", ANSWERS)
    assert [row["city"] for row in table_in(api.get(f"{path}/download"))][:2] == ["Oslo", "Bern"]
    assert "<script>" in api.get(f"{path}/download?format=html").text
    assert api.json(f"{path}/totals")["marks"] == {"answered": 2, "not found": 1, "attention": 1, "unreviewed": 3}
    assert api.json(f"{path}/matches", words="ZURICH bern")["positions"] == [1]
    source = api.json(f"{path}/rows/0/source", field="city")
    assert source["before"] + source["quote"] + source["after"].rstrip() == DOCUMENTS["contracts/suppliers.md"].rstrip()


def test_a_pilot_gives_a_forecast_and_the_rest_and_a_new_column_pay_only_for_what_is_new(api):
    path = api.research(sample=1, fields=FIELDS[:1])
    forecast = api.json(f"{path}/forecast")
    assert (forecast["rows"], forecast["remaining"]) == (1, 2) and forecast["cost"][0] > 0
    assert api.act(f"{path}/run")["job"]["items"] == 2
    assert api.values(path) == [row[:1] for row in ANSWERS]
    assert api.post(f"{path}/run", json={"ask": "{misspelt}"}).status_code == 422
    assert api.json(path)["status"] == "done"
    api.act(f"{path}/run", fields=FIELDS)
    assert api.values(path) == ANSWERS
    assert [cell["reused"] for cell in api.json(f"{path}/rows")["rows"][0]["cells"]] == [True, False]


def test_a_job_that_ran_out_of_money_says_so_and_goes_on_with_more(api):
    path = api.research(budget=0.00001)
    paused = api.json(path)
    assert paused["status"] == "paused" and "budget" in paused["message"]
    assert refusal(api.delete(path)) == (409, "It is paused. Cancel its job first.")
    assert api.act(f"{path}/run", budget=0.00002)["job"]["id"] == paused["job"]["id"]
    assert api.json(path, wait=60)["status"] == "paused"
    api.act(f"/v1/jobs/{paused['job']['id']}/resume", budget=5)  # with no server driving it
    assert api.values(path) == ANSWERS


def test_reviews_are_typed_counted_downloaded_and_never_asked_again(api):
    path = api.research()
    review = f"{path}/rows/2/review"
    assert api.json(f"{path}/matches", mark="attention")["positions"] == [2]
    assert (
        "not a plain number" in refusal(api.post(review, json={"field": "staff", "action": "correct", "value": "x"}))[1]
    )
    api.act(review, field="staff", action="correct", value="7", by="ops")
    api.act(review, field="city", action="approve")
    assert api.json(f"{path}/matches", mark="attention")["positions"] == []
    assert table_in(api.get(f"{path}/download"))[2]["staff"] == "7"
    assert api.post(review, json={"field": "staff", "action": "ask_again"}).status_code == 422
    assert api.post(f"{path}/rows/3/review", json={"field": "city", "action": "approve"}).status_code == 404


def test_cells_that_are_asked_again_in_quick_succession_are_all_answered(api):
    path = api.research()
    before = [row["run_id"] for row in api.json(f"{path}/rows")["rows"]]
    for position in (0, 1):
        api.act(f"{path}/rows/{position}/review", field="city", action="ask_again")
    assert api.values(path) == ANSWERS
    assert [row["run_id"] in before for row in api.json(f"{path}/rows")["rows"]] == [False, False, True]


def test_a_form_comes_back_as_the_filled_workbook(api):
    book = openpyxl.Workbook()
    for row in (["Question", "Answer"], ["Acme", None], ["Zürich Cloud", None]):
        book.active.append(row)
    book.save(file := io.BytesIO())
    path = api.research(file.getvalue(), DOCUMENTS, "form.xlsx", ask=None, fields=[], fill=True)
    filled = api.get(f"{path}/download")
    assert "form-answers.xlsx" in filled.headers["content-disposition"]
    assert [cell.value for cell in openpyxl.load_workbook(io.BytesIO(filled.content)).active["B"]] == [
        "Answer",
        "Oslo",
        "Bern",
    ]


@pytest.mark.parametrize(
    ("upload", "cause"),
    [
        ({"documents": {"../outside.txt": "x"}}, "cannot be a file's name"),
        ({"documents": {"a": "x", "a/b.txt": "x"}}, "both a file and a folder"),
        ({"name": "job.toml"}, "must end in one of"),
        ({"table": None, "documents": {}, "web": True}, "Send a `table`"),
        ({"corpus": "documents"}, "settings.corpus: Extra inputs"),
        ({"agent": "app.py:lead"}, "settings.agent: Extra inputs"),
        ({"ask": "{suplier}"}, "suppliers.csv has no column"),
        ({"documents": {}, **SETTINGS}, "nowhere to look"),
    ],
)
def test_a_mistake_is_named_without_the_servers_paths_and_leaves_nothing_behind(api, gates, upload, cause):
    before = set(gates.glob(".fleet/cache/*/")), api.json("/v1/research")["total"]
    status, message = refusal(api.upload(**upload))
    assert status == 422 and cause in message and str(gates) not in message
    assert set(gates.glob(".fleet/cache/*/")) <= before[0] and api.json("/v1/research")["total"] == before[1]


def test_a_tenant_sees_and_pays_for_only_its_own_research(api, url, site, gates):
    with ResearchApi(url, site.tokens.for_tenant("a")) as own, ResearchApi(url, site.tokens.for_tenant("b")) as other:
        path = own.research()
        assert site.cluster.job(own.json(path)["job"]["id"]).progress().spec.tenant == "a"
        assert (own.json("/v1/research")["total"], other.json("/v1/research")["total"]) == (1, 0)
        attempts = [other.get(f"{path}{part}") for part in ("", "/rows", "/files", "/totals", "/download")]
        assert {each.status_code for each in (*attempts, other.post(f"{path}/run"), other.delete(path))} == {404}
        indexes = len(list(gates.glob("cache/fleet/*")))
        assert own.delete(path).is_success and api.get(path).status_code == 404
        assert len(list(gates.glob("cache/fleet/*"))) == indexes - 1


def test_the_commands_tables_share_their_reviews_with_the_output_file(api, cluster, gates):
    for name, text in {"q.csv": TABLE, **{f"docs/{name}": text for name, text in DOCUMENTS.items()}}.items():
        (gates / name).parent.mkdir(parents=True, exist_ok=True)
        (gates / name).write_text(text)
    spec = load_spec(gates / "q.csv", corpus=gates / "docs", **SETTINGS)
    with Research(spec, gates / ".fleet", Options()) as research:
        research.run(lambda: cluster)
        research.write()
    output = spec.output
    output.write_text(output.read_text().replace("Acme,Oslo", "Acme,Tromsø"))
    [path] = [f"/v1/research/{each['id']}" for each in api.json("/v1/research")["research"] if not each["uploaded"]]
    assert api.values(path)[0] == ["Tromsø", 12]
    api.act(f"{path}/rows/1/review", field="city", action="correct", value="Basel")
    assert api.get(f"{path}/download").content == output.read_bytes() and "Zürich Cloud,Basel" in output.read_text()
    assert api.delete(path).status_code == 409


def test_an_embedded_cluster_without_research_workers_gets_one_when_it_is_needed(site, tmp_path):
    with (
        Cluster.local(directory=tmp_path) as cluster,
        serving(Site(cluster, site.tokens, directory=tmp_path), bind("127.0.0.1", 0)) as url,
        ResearchApi(url) as api,
    ):
        path = api.research("question\nWhen are invoices paid?\n", ask=None, fields=[], model="offline")
        assert api.values(path) == [["Invoices are paid monthly."]]


def left_while_preparing(api, site, **activity):
    id = api.upload().json()["id"]
    left = Activity(settings=SETTINGS, preparing=True, last_sheet=0, **activity)
    site.projects.store().update(id, activity=left.model_dump_json(), unfinished=1)
    return f"/v1/research/{id}"


def test_a_run_whose_server_died_while_preparing_is_taken_over_but_not_for_ever(api, site):
    once, often = left_while_preparing(api, site), left_while_preparing(api, site, attempts=2)
    assert api.values(once) == ANSWERS
    assert "3 servers have stopped" in api.json(often, wait=60)["message"]


def test_the_cache_loses_what_is_removed_or_unused_and_the_job_loses_nothing(api, site):
    unused, removed, used = (site.projects.get(api.research().rpartition("/")[2], None) for _ in range(3))
    folders = [each.folder for each in (unused, removed, used)]
    wait_until(lambda: not unused.is_driven())
    os.utime(folders[0], (0, 0))
    removed.store.remove(removed.id)  # as by another server
    site.projects.tidy()
    assert [folder.exists() for folder in folders] == [False, False, True]
    assert api.values(f"/v1/research/{unused.id}") == ANSWERS
