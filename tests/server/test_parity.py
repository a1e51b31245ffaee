"""The API can do all that `Cluster` and `Job` can."""

import io
import zipfile

import pyarrow.parquet
import pytest

from fleet import Cluster, FileStore, Job
from fleet.cluster.client.submission import JobOptions
from fleet.server.submit import Submission
from tests.server.conftest import Api, refusal

ROUTES = {
    "Cluster.submit Cluster.map": "POST jobs",
    "Cluster.jobs": "GET jobs",
    "Cluster.job Job.progress Job.status Job.result Job.wait_end": "GET jobs/{id}",
    "Cluster.stats": "GET stats",
    "Cluster.workers": "GET workers",
    "Cluster.load Job.load": "GET runs/{id}/steps",
    "Cluster.nodes": "GET runs/{id}/children",
    "Cluster.cancel": "POST runs/{id}/cancel",
    "Cluster.rerun": "POST runs/{id}/rerun",
    "Cluster.approvals Job.approvals": "GET approvals",
    "Cluster.approve": "POST approvals/{id}/approve",
    "Cluster.deny": "POST approvals/{id}/deny",
    "Cluster.set_tenant": "PUT tenants/{name}",
    "Cluster.tenant": "GET tenants/{name}",
    "Cluster.tenants": "GET tenants",
    "Cluster.prune": "POST prune",
    "Job.items Job.results": "GET jobs/{id}/items",
    "Job.to_arrow Job.to_parquet": "GET jobs/{id}/parquet",
    "Job.archive": "GET jobs/{id}/archive",
    "Job.events": "GET jobs/{id}/events",
    "Job.send": "POST jobs/{id}/messages",
    **{f"Job.{verb}": f"POST jobs/{{id}}/{verb}" for verb in ("cancel", "pause", "resume", "retry")},
}


def test_every_public_method_and_job_option_has_its_counterpart(api):
    def methods(cls):
        names = {name for name in dir(cls) if not name.startswith("_") and callable(getattr(cls, name))}
        return {f"{cls.__name__}.{name}" for name in names - {f"a{name}" for name in names} - {"local", "close"}}

    assert methods(Cluster) | methods(Job) == {name for names in ROUTES for name in names.split()}
    paths = api.json("/openapi.json")["paths"]
    assert all(method.lower() in paths[f"/v1/{path}"] for method, path in map(str.split, ROUTES.values()))
    assert JobOptions.__annotations__.keys() <= Submission.model_fields.keys()


def test_a_job_is_downloaded_as_an_archive_and_as_parquet_and_then_pruned(api, tmp_path):
    id = api.run("tree", prompts=["a:2", "bad1"], meta={"case": 1}, context={"secret": "hunter2"})["id"]
    zipfile.ZipFile(io.BytesIO(api.get(f"/v1/jobs/{id}/archive").content)).extractall(tmp_path)
    table = pyarrow.parquet.read_table(io.BytesIO(api.get(f"/v1/jobs/{id}/parquet").content))
    assert api.act("/v1/prune", ids=[id])["jobs"] == [id]
    assert table["output"].to_pylist() == ["a.0 a.1", None]
    files = FileStore(tmp_path)
    root = files.load(f"{id}.0")
    assert [root.child(child).answer for child in root.child_ids] == ["a.0", "a.1"]
    assert (len(files.list()), files.meta(id)) == (4, {"case": 1})
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_factory_takes_arguments(api):
    assert api.run("greeter", "Ann", args={"greeting": "Hej"})["answer"] == "Hej, Ann"
    assert api.run("echo", prompts=["Ann"], then="greeter", then_args={"greeting": "Hoi"})["answer"].startswith("Hoi, ")


@pytest.mark.parametrize(
    ("agent", "args", "cause"),
    [
        ("greeter", {"greting": "x"}, "greting"),
        ("echo", {}, "no factory"),
        ("research", {"corpus": "a"}, "/v1/research"),
    ],
)
def test_arguments_that_cannot_be_used_are_refused(api, agent, args, cause):
    status, message = refusal(api.post("/v1/jobs", json={"agent": agent, "prompt": "x", "args": args}))
    assert status == 422 and cause in message


def test_a_run_is_continued_as_a_new_job(api):
    item = api.run("echo", prompts=["One"])["id"] + ".0"
    job = api.run("echo", "Two", continues=item)
    said = [part["text"] for step in api.json(f"/v1/runs/{job['id']}/steps")["steps"] for part in step["parts"]]
    assert said == ["One", "Echo: One", "Two", "Echo: Two"]


def test_a_tenant_reaches_no_more_this_way(api, url):
    others = api.run("echo", "Hello")["id"]
    with Api(url, api.act("/v1/tenants/parity/tokens")["token"]) as tenant:
        own = tenant.run("echo", "Hello")["id"]
        hidden = [
            tenant.post("/v1/jobs", json={"agent": "echo", "prompt": "x", "continues": others}),
            tenant.post("/v1/prune", json={"ids": [others]}),
            *(tenant.get(f"/v1/jobs/{others}/{part}") for part in ("archive", "parquet")),
            tenant.get(f"/v1/runs/{others}/steps/0/parts"),
        ]
        forbidden = [
            tenant.get(f"/v1/jobs/{own}/archive"),
            tenant.post("/v1/jobs", json={"agent": "greeter", "prompt": "x", "args": {"greeting": "x"}}),
        ]
    assert ({each.status_code for each in hidden}, {each.status_code for each in forbidden}) == ({404}, {403})


@pytest.mark.parametrize("option", [{"notify": "nobody"}, {"origin": "nobody:1"}, {"origin": {"platform": "nobody"}}])
def test_a_channel_that_is_not_registered_is_refused(api, option):
    status, message = refusal(api.post("/v1/jobs", json={"agent": "echo", "prompt": "x", **option}))
    assert status == 422 and "registered" in message


def test_a_reply_with_many_calls_is_read_in_pages(api):
    steps = f"/v1/runs/{api.run('tree', 'a:103')['id']}/steps"
    (reply, result) = api.json(steps, offset=1, limit=2)["steps"]
    rest = api.json(f"{steps}/1/parts", offset=100)
    assert (len(reply["parts"]), reply["more_parts"], rest["total"]) == (100, 3, 103)
    assert [part["args"]["prompt"] for part in rest["parts"]] == ["a.100:", "a.101:", "a.102:"]
    assert result["tool"] == reply["parts"][0]["tool"]
