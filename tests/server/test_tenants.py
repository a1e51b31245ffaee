import pytest

from fleet.cli import main
from tests.server.conftest import TOKEN, Api, refusal
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def acme(api, url):
    with Api(url, api.act("/v1/tenants/acme/tokens", expires_in=3600)["token"]) as acme:
        yield acme


@pytest.fixture(scope="module")
def globex(api, url):
    with Api(url, api.act("/v1/tenants/globex/tokens")["token"]) as globex:
        yield globex


def test_no_route_lets_a_tenant_see_or_touch_anothers_job(api, acme, globex):
    id = acme.submit("payer", "ann")
    (approval,) = wait_until(lambda: acme.json("/v1/approvals", job=id)["approvals"])
    tried = 0
    for path, methods in api.json("/openapi.json")["paths"].items():
        if "{id}" in path and path.startswith(("/v1/jobs", "/v1/runs", "/v1/approvals")):
            real, body = approval["id"] if "approvals" in path else id, {"prompt": "x"} if "messages" in path else None
            for method in methods:
                theirs, nobodys = (
                    globex.request(method, path.format(id=each, step=0, number=0), json=body) for each in (real, "none")
                )
                assert (theirs.status_code, theirs.text.replace(real, "none")) == (404, nobodys.text), path
                tried += 1
    assert tried >= 14
    assert globex.json("/v1/approvals", job=id)["total"] == 0
    assert id not in [job["id"] for job in globex.json("/v1/jobs")["jobs"]]
    assert refusal(globex.get("/v1/jobs", params={"before": id}))[0] == 404
    acme.act(f"/v1/approvals/{approval['id']}/approve")
    assert (acme.finish(id)["answer"], acme.finish(id)["tenant"]) == ("paid ann", "acme")
    assert "acme" not in [stat["name"] for stat in globex.json("/v1/stats", by="tenant")["stats"]]
    assert id not in globex.act("/v1/prune", all=True)["jobs"]


def test_each_tenant_has_ids_of_its_own(acme, globex):
    first, second = (each.submit("echo", "Hello", id="order-1") for each in (acme, globex))
    assert first != second and acme.submit("echo", "Hello", id="order-1") == first


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/workers", None),
        ("GET", "/v1/jobs?tenant=globex", None),
        ("GET", "/v1/stats?tenant=globex", None),
        ("POST", "/v1/tenants/acme/tokens", None),
        ("PUT", "/v1/tenants/acme", {}),
        ("GET", "/v1/tenants/globex", None),
        ("POST", "/v1/prune", {"tenant": "globex"}),
        ("POST", "/v1/jobs", {"agent": "echo", "prompt": "x", "tenant": "globex"}),
        ("POST", "/v1/jobs", {"agent": "echo", "prompt": "x", "priority": 1}),
        ("POST", "/v1/jobs", {"agent": "echo", "prompt": "x", "origin": "chat:general"}),
    ],
)
def test_a_tenant_cannot_do_what_is_the_operators(acme, method, path, body):
    assert refusal(acme.request(method, path, json=body))[0] == 403


@pytest.mark.parametrize("option", ["notify", "origin"])
def test_nobody_can_name_a_webhooks_address(api, url, option):
    assert refusal(api.post("/v1/jobs", json={"agent": "echo", "prompt": "x", option: f"hook:{url}/"}))[0] == 422


def test_the_context_is_never_given_back(acme):
    id = acme.run("echo", "Hello", context={"secret": "hunter2"})["id"]
    for path in ("jobs", f"jobs/{id}", f"jobs/{id}/items", f"runs/{id}", f"runs/{id}/steps"):
        assert "hunter2" not in str(acme.json(f"/v1/{path}"))


def test_the_command_line_makes_a_token_without_a_server(url, monkeypatch, capsys):
    monkeypatch.setenv("FLEET_API_TOKEN", TOKEN)
    assert main(["token", "initech"]) == 0
    with Api(url, capsys.readouterr().out.strip()) as initech:
        assert initech.json("/v1/about")["tenant"] == "initech"


def test_a_tenant_at_its_cap_goes_on_when_the_operator_raises_it(api, globex):
    api.put("/v1/tenants/globex", json={"budget": 0.5, "period": "month"}).raise_for_status()
    job = globex.run("spender", "Buy")
    (own,) = globex.json("/v1/tenants")["tenants"]
    assert (job["status"], own["name"], own["paused_jobs"]) == ("paused", "globex", 1)
    globex.act(f"/v1/jobs/{job['id']}/resume", budget=100)
    assert globex.finish(job["id"])["status"] == "paused"
    api.put("/v1/tenants/globex", json={}).raise_for_status()
    assert globex.finish(job["id"])["answer"] == "All bought"
