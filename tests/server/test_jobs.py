import base64
import json

import pytest

from fleet.cli import main
from tests.server.conftest import refusal
from tests.support.media import picture
from tests.support.waiting import wait_until


def test_a_job_is_what_the_command_line_says_of_it(api, cluster, capsys):
    job = api.run("echo", "Hello", meta={"ticket": "T-1"}, limits={"budget": 2})
    assert (job["status"], job["answer"], job["budget"]) == ("done", "Echo: Hello", 2)
    main(["status", job["id"], "--json", "--url", cluster.url])
    assert json.loads(capsys.readouterr().out) == job


def test_the_same_id_gives_the_same_job_and_is_refused_for_other_work(api):
    assert api.submit("echo", "Once", id="once") == api.submit("echo", "Once", id="once") == "once"
    assert refusal(api.post("/v1/jobs", json={"agent": "echo", "prompt": "Other", "id": "once"}))[0] == 409


def test_a_conversation_can_be_handed_over(api):
    said = [("user", "One"), ("assistant", "Two"), ("user", "Three")]
    assert api.run("echo", messages=[{"role": r, "content": c} for r, c in said])["answer"] == "Echo: Three"


def test_a_batch_gives_its_items_in_pages_and_its_failures_first(api):
    job = api.run("tree", prompts=["a", "b", "bad1", "c", "d"])
    page = api.json(f"/v1/jobs/{job['id']}/items", offset=1, limit=2)
    assert [(item["input"], item["output"], item["ok"]) for item in page["items"]] == [
        ("b", "b", True),
        ("bad1", None, False),
    ]
    roots = api.json(f"/v1/jobs/{job['id']}/runs", limit=2)
    assert (page["total"], roots["total"], roots["failed"]) == (5, 5, 1)
    assert [run["id"] for run in roots["runs"]] == [f"{job['id']}.2", f"{job['id']}.0"]
    assert "a bad leaf" in roots["runs"][0]["error"]


def test_a_transcript_has_each_steps_time_and_cost(api):
    job = api.run("tree", "bad:3")
    children = api.json(f"/v1/runs/{job['id']}/children")["runs"]
    assert [run["status"] for run in children] == ["failed", "done", "done"]
    assert api.json(f"/v1/runs/{children[0]['id']}")["lineage"] == [job["id"]]
    run = api.json(f"/v1/runs/{job['id']}")
    assert (run["prompt"], run["turns"], run["answer"]) == ("bad:3", 2, job["answer"])
    steps = api.json(f"/v1/runs/{job['id']}/steps")["steps"]
    assert [step["kind"] for step in steps] == ["message", "reply", *["tool_result"] * 3, "reply", "stop"]
    assert steps[1]["parts"][0]["args"] == {"prompt": "bad.0:"} and steps[1]["seconds"] >= 0
    costs = [step.get("cost", 0) for step in steps] + [run["cost"] for run in children]
    assert sum(costs) == pytest.approx(job["usage"]["cost"])
    assert api.json(f"/v1/runs/{job['id']}/steps", offset=5) == {"run": run, "steps": steps[5:], "total": 7}


def test_a_picture_goes_in_and_comes_back(api):
    job = api.run("echo", ["What is it?", {"type": "image", "data": base64.b64encode(picture()).decode()}])
    _, part = api.json(f"/v1/runs/{job['id']}/steps")["steps"][0]["parts"]
    shown = api.get(part["url"])
    assert (shown.content, shown.headers["content-type"]) == (picture(), "image/png")


def test_a_job_at_its_cap_goes_on_with_more_money(api):
    job = api.run("spender", "Buy", limits={"budget": 0.6})
    assert (job["status"], job["at_budget"]) == ("paused", True)
    api.act(f"/v1/jobs/{job['id']}/resume", budget=3)
    assert api.finish(job["id"])["answer"] == "All bought"


def test_a_job_can_be_paused_cancelled_and_deleted(api):
    id = api.submit("tree", "held-forever")
    assert refusal(api.delete(f"/v1/jobs/{id}"))[0] == 409
    assert "For lunch" in api.act(f"/v1/jobs/{id}/pause", reason="For lunch.")["message"]
    assert api.post(f"/v1/jobs/{id}/cancel").json()["status"] == "cancelled"
    assert refusal(api.post(f"/v1/jobs/{id}/resume"))[0] == 409
    assert api.delete(f"/v1/jobs/{id}").json()["jobs"] == [id]
    assert refusal(api.get(f"/v1/jobs/{id}"))[0] == 404


def test_one_subtree_can_be_cancelled(api):
    id = api.submit("tree", "held-branch:2")
    _, held = wait_until(lambda: api.json(f"/v1/runs/{id}/children")["runs"])
    api.act(f"/v1/runs/{held['id']}/cancel")
    assert api.finish(id)["status"] == "done"
    assert api.json(f"/v1/runs/{held['id']}")["status"] == "cancelled"


def waiting(api, id, count):
    return wait_until(lambda: (page := api.json("/v1/approvals", job=id))["total"] == count and page["approvals"])


def test_calls_are_approved_and_denied(api):
    id = api.submit("payer", "ann,bob")
    ann, bob = sorted(waiting(api, id, 2), key=lambda each: each["args"]["to"])
    api.post(f"/v1/approvals/{ann['id']}/approve").raise_for_status()
    api.act(f"/v1/approvals/{bob['id']}/deny", reason="Not this month")
    paid, refused = api.finish(id)["answer"].split(" | ")
    assert paid == "paid ann" and "Not this month" in refused
    assert refusal(api.post(f"/v1/approvals/{ann['id']}/approve"))[0] == 404


def test_the_agents_and_workers_are_listed(api):
    assert {"name": "echo", "description": "Repeats", "workers": 1} in api.json("/v1/agents")["agents"]
    assert ["echo" in worker["agents"] for worker in api.json("/v1/workers")["workers"]] == [True]


def test_an_approval_can_change_the_arguments_and_is_on_record(api):
    id = api.submit("payer", "ann")
    path = f"/v1/approvals/{waiting(api, id, 1)[0]['id']}/approve"
    assert refusal(api.post(path, json={"args": {"to": 5}}))[0] == 422
    api.act(path, args={"to": "bob"}, by="ops")
    assert api.finish(id)["answer"].endswith("paid bob")
    (step,) = [step for step in api.json(f"/v1/runs/{id}/steps")["steps"] if step.get("outcome") == "approved"]
    assert (step["by"], step["args"]) == ("ops", {"to": "bob"})


def test_a_failed_item_is_retried_and_a_subagent_is_rerun(api):
    id = api.run("tree", prompts=["a:2", "bad1"])["id"]
    assert api.act(f"/v1/jobs/{id}/retry", dry_run=True)["items"] == [1]
    assert api.json(f"/v1/runs/{id}.1/steps")["steps"][-1]["kind"] == "stop"
    api.act(f"/v1/jobs/{id}/retry")
    api.finish(id)
    assert "rewind" in [step["kind"] for step in api.json(f"/v1/runs/{id}.1/steps")["steps"]]
    child = api.json(f"/v1/runs/{id}.0/children")["runs"][0]["id"]
    assert {run["run_id"] for run in api.act(f"/v1/runs/{child}/rerun")["runs"]} == {child, f"{id}.0"}
    assert (api.finish(id)["status"], api.json(f"/v1/runs/{id}.0")["answer"]) == ("done", "a.0 a.1")
    assert api.json(f"/v1/runs/{id}.0")["turns"] == 2
