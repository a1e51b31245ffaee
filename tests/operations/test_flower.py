import base64
import json

import pytest

from fleet import FleetError
from fleet.cli import flower
from tests.operations.programs import fetch, fetch_json
from tests.operations.site import Site, holders_at
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

STATES = {"done": "SUCCESS", "failed": "FAILURE", "cancelled": "REVOKED", "running": "STARTED", "waiting": "STARTED"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("flower")) as site:
        site.add_workers(2)
        yield site


@pytest.fixture(scope="module")
def page(site):
    with flower.running(site.url, "127.0.0.1", 0) as page:
        wait_until(lambda: len(fetch_json(f"{page}/api/workers?status=true") or {}) == 2, "Flower hearing the workers")
        yield page


def shown(page, job):
    return {id: task for id, task in fetch_json(f"{page}/api/tasks").items() if task["root_id"] == job.id}


def agrees(site, page, job):
    """Each run is a task with its agent's name, its parent and its state."""
    stored = {state.id: (state.name, state.parent_id, STATES.get(state.status)) for state in site.tree(job.id)}
    return stored == {id: (task["name"], task["parent_id"], task["state"]) for id, task in shown(page, job).items()}


def held_team(site, gate):
    job = site.cluster.submit("team", str(gate))
    wait_until(lambda: sum(state.status.finished for state in site.tree(job.id)) == 3 and holders_at(gate))
    return job


def test_tasks_show_their_agent_state_parent_and_root_and_nothing_that_was_said(site, page, tmp_path):
    gate = tmp_path / "PRIVATE"
    job = held_team(site, gate)
    wait_until(lambda: agrees(site, page, job))
    assert shown(page, job)[job.id]["state"] == "STARTED"
    paths = [f"/worker/{worker.name}" for worker in site.cluster.workers()] + ["/api/workers?refresh=1"]
    # Flower knows a worker only once it has answered an inspection, for which it waits a second.
    wait_until(lambda: all(fetch(page + path)[0] == 200 for path in reversed(paths)))
    while_running = [fetch(page + path) for path in paths]
    gate.touch()
    assert "PRIVATE" in job.result(timeout=30).answer
    wait_until(lambda: agrees(site, page, job))
    assert len(shown(page, job)) == 7

    paths += ["/", "/tasks", "/broker", "/metrics", "/api/tasks"]
    paths += [f"{view}/{id}" for view in ("/task", "/api/task/info", "/api/task/result") for id in shown(page, job)]
    for path, (status, body) in zip(paths, [fetch(page + path) for path in paths], strict=True):
        assert status == 200, path
        assert "PRIVATE" not in body and site.password not in body, path
    assert not any("PRIVATE" in body or site.password in body for _, body in while_running)


@pytest.mark.parametrize("button", [b"terminate=false", b"terminate=true"])
def test_revoking_a_task_cancels_its_subtree_and_its_parent_goes_on(site, page, tmp_path, button):
    job = held_team(site, tmp_path / "gate")
    (middle,) = [state for state in site.tree(job.id) if state.name == "middle"]
    assert fetch(f"{page}/api/task/revoke/{middle.id}", button, {"Origin": page})[0] == 200
    assert job.result(timeout=30).status == "done"
    below = sorted((state.name, state.status) for state in site.tree(middle.id))
    assert below == [("holder", "cancelled"), ("holder", "cancelled"), ("leaf", "done"), ("middle", "cancelled")]
    wait_until(lambda: agrees(site, page, job))


@pytest.mark.parametrize("headers", [{"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}])
def test_without_a_login_another_sites_page_cannot_use_it(page, headers):
    assert fetch(f"{page}/api/tasks", headers=headers)[0] == 403
    assert fetch(f"{page}/api/task/revoke/some-run", b"", headers)[0] == 403


@pytest.mark.parametrize("login", [{}, {"FLOWER_BASIC_AUTH": "admin:"}])
def test_off_loopback_it_does_not_start_without_a_login(site, login):
    done = site.fleet("flower", "--http=0.0.0.0:0", **login)
    assert done.returncode == 1
    assert "FLOWER_BASIC_AUTH" in done.stderr


def test_with_a_login_it_asks_for_it(site):
    (port,) = free_ports(1)
    page = f"http://127.0.0.1:{port}"
    process = site.start("fleet", "flower", f"--http={port}", log="flower.log", FLOWER_BASIC_AUTH="admin:sesame")
    wait_until(lambda: fetch(f"{page}/healthcheck")[0] == 200)
    assert [fetch(page + path)[0] for path in ("/", "/api/tasks")] == [401, 401]
    status, body = fetch(f"{page}/api/tasks", None, {"Authorization": b"Basic " + base64.b64encode(b"admin:sesame")})
    assert (status, json.loads(body)) == (200, {})
    process.terminate()
    assert process.wait(20) == 0


def test_a_port_that_is_taken_is_named(site, page):
    second = flower.running(site.url, "127.0.0.1", int(page.rpartition(":")[2]))
    with pytest.raises(FleetError, match=r"cannot listen on 127\.0\.0\.1:\d+: Address already in use"), second:
        pass
