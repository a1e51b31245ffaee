"""Research through real server processes that share only Redis and PostgreSQL."""

import asyncio
import contextlib
import io
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import psycopg
import pytest

from fleet.event_loop import wait_for
from fleet.research.answers.task import Task
from fleet.stores.redis.history import status_of
from fleet.testing.server import ScriptedServer
from tests.console.conftest import DOCUMENTS, SETTINGS, ResearchApi, look_it_up
from tests.console.test_research_routes import ANSWERS, table_in
from tests.faults.rig import Rig
from tests.research.scripts import is_checker
from tests.server.conftest import TOKEN, refusal
from tests.support.forking import start_fleet
from tests.support.postgres import Postgres
from tests.support.waiting import wait_until

STRONGER = "claude-opus-5-5"


class Site:
    def __init__(self, rig, history, stack):
        self.rig, self.history, self._stack, self._started = rig, history, stack, 0
        self.asked, self.gate = [], threading.Event()
        self.gate.set()

    async def script(self, request):
        if not (request.turn or is_checker(request)):
            self.asked.append((Task.parse(request.prompt).question.splitlines()[0], request.body["model"]))
            while "Nobody" in request.prompt and not self.gate.is_set():
                await asyncio.sleep(0.02)
        return look_it_up(request)

    def serve(self):
        """With a folder and a cache of its own."""
        self._started += 1
        (folder := self.rig.folder / f"server-{self._started}").mkdir()
        env = self.rig.env | {"FLEET_URL": self.rig.url, "FLEET_API_TOKEN": TOKEN, "XDG_CACHE_HOME": str(folder)}
        process = start_fleet(["serve", "--http=0", "--upload-quota=12"], env, {1: "out", 2: "log"}, folder)
        self._stack.callback(lambda: (process.kill(), process.join()))
        url = wait_until(lambda: (folder / "out").exists() and (folder / "out").read_text().strip(), "a server's start")
        api = self._stack.enter_context(ResearchApi(url))
        api.process, api.folder = process, folder
        return api

    def kill(self, server):
        server.process.kill()
        server.process.join()
        shutil.rmtree(server.folder)
        self.sql("UPDATE fleet_leases SET expires = 0")  # as they do after some seconds

    def sql(self, statement):
        with psycopg.connect(self.history, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def tenant(self, server, name):
        token = server.act(f"/v1/tenants/{name}/tokens")["token"]
        return self._stack.enter_context(ResearchApi(server.base_url, token))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        history = stack.enter_context(contextlib.closing(Postgres())).url()
        site = Site(rig := stack.enter_context(Rig(tmp_path_factory.mktemp("servers"), lease=None)), history, stack)
        claude = stack.enter_context(ScriptedServer(site.script))
        env = {"FLEET_HISTORY_URL": history, "XDG_CACHE_HOME": str(rig.folder), **claude.env}
        rig.start_worker(app="fleet.research.agents", **env)
        wait_until(lambda: wait_for(status_of(rig.cluster.store.link)).url, "the naming of the history database")
        site.one, site.other = site.serve(), site.serve()
        yield site


def test_every_step_of_a_research_job_may_go_to_another_server(shared):
    one, other = shared.one, shared.other
    pieces = shared.sql("SELECT count(*) FROM fleet_research_pieces")
    path = f"/v1/research/{one.upload().json()['id']}"
    assert other.json(f"{path}/files")["columns"] == ["supplier"]
    other.act(f"{path}/run", **SETTINGS, sample=1)
    assert one.json(path, wait=60)["status"] == "done" and one.json(f"{path}/forecast")["remaining"] == 2
    one.act(f"{path}/run")
    assert other.values(path) == ANSWERS and other.json(path)["job"]["items"] == 2
    for server, position in ((one, 0), (other, 1)):
        server.act(f"{path}/rows/{position}/review", field="city", action="correct", value=f"Town {position}")
    other.act(f"{path}/rows/0/review", field="staff", action="ask_again")
    assert one.values(path) == [["Town 0", 12], ["Town 1", 340], [None, None]]

    shutil.rmtree(one.folder / ".fleet")
    for server in (one, other):
        assert [row["city"] for row in table_in(server.get(f"{path}/download"))][:2] == ["Town 0", "Town 1"]
        assert server.json(f"{path}/matches", words="town")["positions"] == [0, 1]
        assert "Second closing line." in server.json(f"{path}/rows/1/source", field="staff")["after"]
    assert other.delete(path).is_success and one.get(path).status_code == 404
    assert shared.sql("SELECT count(*) FROM fleet_research_pieces") == pieces


def test_reviews_that_reach_two_servers_at_once_are_all_kept(shared):
    path = shared.one.research("supplier\n" + "".join(f"Nobody {row}\n" for row in range(10)))

    def correct(server, field):
        for row in range(10):
            server.act(f"{path}/rows/{row}/review", field=field, action="correct", value=str(row))

    with ThreadPoolExecutor() as threads:
        list(threads.map(correct, (shared.one, shared.other), ("city", "staff")))
    assert shared.one.values(path) == shared.other.values(path) == [[str(row), row] for row in range(10)]


def test_a_workbook_is_filled_by_a_server_that_never_saw_it(shared):
    book = openpyxl.Workbook()
    for row in (["Question", "Answer"], ["Acme", None]):
        book.active.append(row)
    book.save(file := io.BytesIO())
    path = shared.one.research(file.getvalue(), DOCUMENTS, "form.xlsx", ask=None, fields=[], fill=True)
    assert openpyxl.load_workbook(io.BytesIO(shared.other.get(f"{path}/download").content)).active["B2"].value == "Oslo"


def test_when_its_server_dies_another_finishes_the_run_and_nothing_is_paid_twice(shared):
    doomed, other = shared.serve(), shared.other
    shared.asked.clear()
    shared.gate.clear()
    path = f"/v1/research/{doomed.upload(**SETTINGS, escalate=STRONGER).json()['id']}"
    wait_until(
        lambda: other.get(f"{path}/totals").json().get("marks", {}).get("answered") == 2, "the rows that are not held"
    )
    assert other.json(path)["status"] == "running" and other.post(f"{path}/run").status_code == 409
    shared.kill(doomed)
    shared.gate.set()
    assert other.values(path) == ANSWERS and other.json(path)["status"] == "done"
    assert sorted(question for question, _ in shared.asked) == ["Acme", "Nobody", "Nobody", "Zürich Cloud"]
    assert shared.asked[-1] == ("Nobody", STRONGER)


def test_uploads_are_bounded_for_each_tenant_on_all_servers_together_and_can_be_pruned(shared):
    large = {"large.txt": os.urandom(7 * 2**20)}
    here, there = shared.tenant(shared.one, "a"), shared.tenant(shared.other, "a")
    neighbour = shared.tenant(shared.other, "b")
    first = here.upload(documents=large).json()
    pieces = shared.sql("SELECT count(*) FROM fleet_research_pieces")
    status, message = refusal(there.upload(documents=large))
    assert status == 413 and "12 MiB" in message
    assert shared.sql("SELECT count(*) FROM fleet_research_pieces") == pieces
    assert neighbour.get(f"/v1/research/{first['id']}").status_code == 404
    kept = neighbour.upload(documents=large).json()["id"]
    assert there.act("/v1/research/prune", older_than=3600) == {"research": []}
    assert there.act("/v1/research/prune", older_than=0) == {"research": [first["id"]]}
    assert here.upload(documents=large).is_success and neighbour.get(f"/v1/research/{kept}").is_success
