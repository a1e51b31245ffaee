import signal

import pytest

from tests.cli.commands import Shell, finish
from tests.server.conftest import Api, refusal


@pytest.fixture
def fleet(cluster, tmp_path):
    shell = Shell(tmp_path, FLEET_URL=cluster.url, FLEET_API_TOKEN="")
    yield shell
    shell.close()


def test_without_a_token_it_makes_one_and_serves_the_workers_agents(fleet):
    server = fleet.start("serve", "--http", "0")
    url, token = server.stdout.readline().strip().split("/#token=")
    assert url.startswith("http://127.0.0.1:") and len(token) >= 32
    with Api(url, token) as api, Api(url) as other:
        assert api.run("echo", "Hello")["answer"] == "Echo: Hello"
        assert refusal(other.get("/v1/jobs"))[0] == 401
    server.send_signal(signal.SIGTERM)
    assert token not in finish(server).stderr


def test_an_address_in_use_is_named(fleet, url):
    assert "Give --http another address" in fleet("serve", "--http", url.removeprefix("http://"), code=1).stderr
