import httpx2
import pytest

from fleet import Cluster
from fleet.engine.addresses import App
from fleet.server.access import Site
from fleet.server.listener import bind, serving
from fleet.server.tokens import Tokens
from tests.server import app

TOKEN = "the-operators-token"


class Api(httpx2.Client):
    def __init__(self, url, token=TOKEN):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=90)

    def json(self, path, **params):
        response = self.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def act(self, path, **body):
        response = self.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def submit(self, agent, prompt=None, **body):
        return self.act("/v1/jobs", agent=agent, **({} if prompt is None else {"prompt": prompt}), **body)["id"]

    def finish(self, id):
        return self.json(f"/v1/jobs/{id}", wait=60)

    def run(self, *what, **body):
        return self.finish(self.submit(*what, **body))


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


@pytest.fixture(scope="package")
def gates(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="package")
def cluster(gates):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATES", str(gates))
        cluster = Cluster.local(app.__file__, workers=1, directory=gates / ".fleet")
    with cluster:
        yield cluster
        for job in cluster.jobs(only_open=True):
            cluster.cancel(job.spec.id)


@pytest.fixture(scope="package")
def url(cluster, gates):
    with serving(Site(cluster, Tokens(TOKEN), App(app), gates / ".fleet"), bind("127.0.0.1", 0)) as url:
        yield url


@pytest.fixture(scope="package")
def api(url):
    with Api(url) as api:
        yield api
