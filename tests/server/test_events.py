import json

import pytest

from fleet.engine.addresses import App
from fleet.server import events
from fleet.server.access import Site
from fleet.server.listener import bind, serving
from fleet.server.tokens import Tokens
from tests.server import app
from tests.server.conftest import TOKEN, Api, refusal
from tests.support.waiting import wait_until


def parsed(lines):
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        fields[name] = value
        if name == "data":
            event = json.loads(value)
            assert fields["event"] == "error" or (event["cursor"], event["kind"]) == (fields["id"], fields["event"])
            yield event


def read(api, id, **options):
    with api.stream("GET", f"/v1/jobs/{id}/events", **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        return list(parsed(response.iter_lines()))


@pytest.fixture
def site(cluster):
    return Site(cluster, Tokens(TOKEN), App(app))


def test_a_stream_goes_on_from_any_event_with_no_gap_or_repeat(api):
    id = api.run("tree", "line\nbreak:2")["id"]
    whole = read(api, id)
    assert (whole[0]["kind"], whole[-1]["kind"]) == ("run_started", "job_ended")
    for count, event in enumerate(whole, 1):
        assert read(api, id, headers={"Last-Event-ID": event["cursor"]}) == whole[count:]
    assert refusal(api.get(f"/v1/jobs/{id}/events", params={"after": "nonsense"}))[0] == 422


def test_a_stream_that_a_stopping_server_ends_goes_on_at_another(api, site, gates):
    id = api.submit("tree", "held-moved")
    server = serving(site, bind("127.0.0.1", 0))
    with Api(server.__enter__()) as first, first.stream("GET", f"/v1/jobs/{id}/events") as response:
        stream = parsed(response.iter_lines())
        seen = [next(stream)]
        server.__exit__(None, None, None)
        seen += stream
    (gates / "held-moved").touch()
    seen += read(api, id, headers={"Last-Event-ID": seen[-1]["cursor"]})
    assert [event["kind"] for event in seen] == ["run_started", "message", "text", "reply", "run_ended", "job_ended"]


def test_one_run_of_a_job_can_be_followed(api, gates):
    id = api.submit("tree", "held-one:3")
    child = wait_until(lambda: api.json(f"/v1/runs/{id}/children")["runs"])[1]["id"]
    with api.stream("GET", f"/v1/jobs/{id}/events", params={"run": child}) as response:
        stream = parsed(response.iter_lines())
        seen = [next(stream)]
        (gates / "held-one").touch()
        seen += stream
    assert {event["run_id"] for event in seen} == {child, None}
    assert [event["data"]["answer"] for event in seen if event["kind"] == "run_ended"] == ["held-one.1"]


def test_streams_are_limited_and_one_that_is_left_or_expires_frees_its_place(api, site, monkeypatch):
    monkeypatch.setattr(events, "MOST_STREAMS", 1)
    path = f"/v1/jobs/{api.submit('tree', 'held-open', tenant='streams')}/events"
    with serving(site, bind("127.0.0.1", 0)) as url, Api(url) as own:
        with own.stream("GET", path):
            assert refusal(own.get(path))[0] == 429
        wait_until(lambda: not site.streams.total())
        with Api(url, site.tokens.for_tenant("streams", 0.5)) as brief:
            assert "job_ended" not in brief.get(path).text


def test_a_message_continues_a_finished_job_once_for_each_key(api):
    id = api.run("echo", "One")["id"]
    cursor = read(api, id)[-1]["cursor"]
    assert [api.act(f"/v1/jobs/{id}/messages", prompt="Two", key="m1")["sent"] for _ in range(2)] == [True, False]
    later = read(api, id, params={"after": cursor})
    assert "".join(event["data"]["text"] for event in later if event["kind"] == "text") == "Echo: Two"
    assert (api.finish(id)["answer"], api.json(f"/v1/runs/{id}")["turns"]) == ("Echo: Two", 2)
    assert refusal(api.post(f"/v1/jobs/{api.submit('echo', prompts=['a'])}/messages", json={"prompt": "b"}))[0] == 409
