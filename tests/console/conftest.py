import json

import pytest

from fleet import Cluster
from fleet.engine.addresses import App
from fleet.research.answers.task import Task
from fleet.server.access import Site
from fleet.server.listener import bind, serving
from fleet.server.research import routes
from fleet.server.tokens import Tokens
from fleet.testing.server import Call, ScriptedServer
from tests.console import app
from tests.console.browser import chromium
from tests.research.scripts import checking, cited, is_checker, wanted
from tests.server.conftest import TOKEN, Api

TABLE = "supplier\nAcme\nZürich Cloud\nNobody\n"
DOCUMENTS = {
    "contracts/suppliers.md": "# Suppliers\nAll of them are audited.\n\n| supplier | city | staff |\n|---|---|---|\n"
    "| Acme | Oslo | 12 |\n| Zürich Cloud | Bern | 340 |\n\nFirst closing line.\nSecond closing line.\n",
    "notes.txt": "Invoices are paid monthly.",
}
FIELDS = [{"name": "city"}, {"name": "staff", "type": "number"}]
SETTINGS = {"ask": "{supplier}", "fields": FIELDS}


def look_it_up(request):
    """Answers each field from the row of the documents' table that the question names."""
    if is_checker(request):
        return checking()(request)
    question = Task.parse(request.prompt).question.splitlines()[0]
    if not request.turn:
        return Call("search", {"query": question})
    for passage in json.loads(request.results[0])["passages"]:
        for line in (line for line in passage["text"].splitlines() if question in line):
            _, city, staff = map(str.strip, line.strip("| ").split("|"))
            values = {key: int(staff) if key == "staff" else city for key in wanted(request)}
            return Call("answer", {key: cited(value, passage["source"], line) for key, value in values.items()})
    return Call("answer", {key: cited(None) for key in wanted(request)})


@pytest.fixture(scope="package")
def gates(tmp_path_factory):
    return tmp_path_factory.mktemp("console")


@pytest.fixture(scope="package")
def claude():
    with ScriptedServer(look_it_up) as server:
        yield server


@pytest.fixture(scope="package")
def cluster(gates, claude):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"GATES": str(gates), "XDG_CACHE_HOME": str(gates / "cache"), **claude.env}.items():
            patch.setenv(name, value)
        patch.setattr(routes, "_ANSWER_SECONDS", 80)  # however busy the machine, a mistake is in the answer
        with Cluster.local(app.__name__, workers=1, directory=gates / ".fleet") as cluster:
            yield cluster
            for job in cluster.jobs(only_open=True):
                cluster.cancel(job.spec.id)


@pytest.fixture(scope="package")
def site(cluster, gates):
    return Site(cluster, Tokens(TOKEN), App(app), gates / ".fleet")


@pytest.fixture(scope="package")
def url(site):
    with serving(site, bind("127.0.0.1", 0)) as url:
        yield url


class ResearchApi(Api):
    def upload(self, table=TABLE, documents=DOCUMENTS, name="suppliers.csv", **settings):
        files = [("table", (name, table))] * bool(table) + [("documents", each) for each in documents.items()]
        return self.post("/v1/research", files=files, data={"settings": json.dumps(settings)} if settings else {})

    def research(self, *files, **settings):
        """Run one to its end, and give its route."""
        response = self.upload(*files, **SETTINGS | settings)
        assert response.status_code == 201, response.text
        self.json(path := f"/v1/research/{response.json()['id']}", wait=60)
        return path

    def values(self, path):
        self.json(path, wait=60)
        return [[cell["value"] for cell in row["cells"]] for row in self.json(f"{path}/rows")["rows"]]


@pytest.fixture(scope="package")
def api(url):
    with ResearchApi(url) as api:
        yield api


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("downloads")) as page:
        yield page


@pytest.fixture
def page(browser):
    yield browser
    browser.display()
    assert browser.errors() == []


@pytest.fixture
def console(page, url):
    page.url = f"{url}/"
    page.go(f"token={TOKEN}")
    page.see("h1", "Jobs")
    return page
