import pytest

from tests.server.conftest import refusal


def test_jobs_are_found_in_pages_added_up_and_pruned_by_the_same_filters(api):
    jobs = [api.run("tree", prompt, meta={"case": 7}, tenant="pages") for prompt in ("a", "bad1", "c")]
    ids = [job["id"] for job in jobs]
    first = api.json("/v1/jobs", where="case=7", since="1h", limit=2)
    rest = api.json("/v1/jobs", where="case=7", limit=2, before=first["next"])
    assert ([job["id"] for job in first["jobs"] + rest["jobs"]], rest["next"]) == (ids[::-1], None)
    assert [job["id"] for job in api.json("/v1/jobs", tenant="pages", status="failed")["jobs"]] == [ids[1]]

    (total,) = api.json("/v1/stats", by="tenant", where="case=7")["stats"]
    assert (total["name"], total["count"], total["failures"]) == ("pages", 3, 1)
    assert total["cost"] == pytest.approx(sum(job["usage"]["cost"] or 0 for job in jobs))
    days = api.json("/v1/stats", tenant="pages", daily=True)["stats"]
    assert {day["day"] for day in days} == {job["created"][:10] for job in jobs}
    assert sum(day["count"] for day in days) == 3

    assert sorted(api.act("/v1/prune", where={"case": 7}, status="done")["jobs"]) == sorted(ids[::2])
    assert [job["id"] for job in api.json("/v1/jobs", tenant="pages")["jobs"]] == [ids[1]]


@pytest.mark.parametrize("body", [{}, {"tenant": ""}, {"tenant": None}, {"where": {}}, {"until": None}])
def test_an_empty_filter_prunes_nothing(api, body):
    assert refusal(api.post("/v1/prune", json=body))[0] == 422


def test_rows_become_one_report(api):
    job = api.run("echo", "Who founded {company}?", rows=[{"company": "Acme"}, {"company": "Globex"}], then="echo")
    assert "Echo: Who founded Globex?" in job["answer"]
    assert [run["id"] for run in api.json(f"/v1/jobs/{job['id']}/runs")["runs"]][2:] == [job["report_id"]]
