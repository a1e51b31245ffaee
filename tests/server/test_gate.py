import httpx2
import pytest

from fleet.server.gate import LARGEST_BODY
from fleet.server.tokens import Tokens
from tests.server.conftest import TOKEN, Api, refusal


def test_every_route_but_the_probes_needs_a_token(api, url):
    routes = [(how, path) for path, ways in api.json("/openapi.json")["paths"].items() for how in ways]
    with httpx2.Client(base_url=url) as stranger:
        open_ = {
            path for how, path in [*routes, ("get", "/openapi.json")] if stranger.request(how, path).status_code != 401
        }
    assert open_ == {"/healthz", "/readyz"}


@pytest.mark.parametrize(
    "token",
    ["wrong", TOKEN[:-1], Tokens("another").for_tenant("acme"), Tokens(TOKEN).for_tenant("acme", -1)],
    ids=["wrong", "short", "foreign", "expired"],
)
def test_a_bad_token_is_refused(url, token):
    with Api(url, token) as api:
        assert refusal(api.get("/v1/about"))[0] == 401


def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(api):
    body = b" " * (LARGEST_BODY + 1)
    for content in (body, iter([body])):
        status, message = refusal(api.post("/v1/jobs", content=content))
        assert status == 413 and "16 MiB" in message


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"agent": "echo"', 400, "not JSON"),
        ('{"agent": "echo", "prompt": "\\ud800"}', 400, "not JSON"),
        ('{"agent": "echo", "prompt": "x", "limits": {"budget": NaN}}', 400, "not JSON"),
        ("[" * 100_000, 400, "not JSON"),
        ('{"agent": "echo", "prompt": "x", "meta": {"a": ' + "[" * 900 + "]" * 900 + "}}", 422, ""),
        ('{"agent": "echo"}', 422, "exactly one of"),
        ('{"agent": "echo", "prompt": " "}', 422, "empty"),
        ('{"agent": "echo", "prompt": "x", "budget": 1}', 422, "budget"),
        ('{"agent": "echo", "prompt": "x", "limits": {"budget": -1}}', 422, "limits.budget"),
        ('{"agent": "other.py:lead", "prompt": "x"}', 422, "There are: echo"),
        ('{"agent": "echo", "prompt": "x", "id": "a/b"}', 422, "An id is"),
        ('{"agent": "echo", "prompt": "x", "meta": {"command": "research"}}', 422, "Fleet's own"),
        ('{"agent": "echo", "prompt": [{"type": "image", "data": "AAAA"}]}', 422, "not PNG"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_submission_is_told_its_cause_and_stores_nothing(api, cluster, body, status, cause):
    before = len(cluster.jobs())
    found = refusal(api.post("/v1/jobs", content=body))
    assert found[0] == status and cause in found[1]
    assert len(cluster.jobs()) == before


def test_an_unknown_route_or_method_is_answered_in_json(api):
    assert api.get("/v1/nothing").json()["error"]["code"] == "not_found"
    assert api.put("/v1/jobs").json()["error"]["code"] == "method_not_allowed"
