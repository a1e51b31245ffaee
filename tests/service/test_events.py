import asyncio
import concurrent.futures
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fleet import Limits, Reporter
from fleet.core import codec
from fleet.testing.server import Reply, ScriptedServer
from tests.behaviour.stage import call, lines, play
from tests.service import app
from tests.support.waiting import wait_until

TREE = play([call("clerk", prompt=play(call("look")))] * 2, call("look"))


def stored(events):
    """Without text, which may come in any pieces."""
    return [(each.kind, each.run_id, each.data) for each in events if not each.kind.startswith("text")]


def text_of(events):
    text = ""
    for each in events:
        text = "" if each.kind == "text_reset" else text + (each.data["text"] if each.kind == "text" else "")
    return text


def script(folder, *attempts):
    return json.dumps({"count": str(folder / "count"), "attempts": attempts})


def until_text(events, wanted):
    seen = []
    while text_of(seen) != wanted:
        seen.append(next(events))
    return seen


class Text(Reporter):
    def __init__(self):
        self.text, self.resets = "", 0

    def on_text(self, state, chunk):
        self.text += chunk

    def on_text_reset(self, state):
        self.text, self.resets = "", self.resets + 1


def test_a_job_tells_its_story_in_order_and_a_replay_tells_the_same(cluster):
    job = cluster.submit(app.desk, TREE, stream=True)
    live = list(job.events(timeout=60))
    root = [kind for kind, run, _ in stored(live) if run in (job.id, None)]
    assert " ".join(root) == (
        "run_started message reply tool_call tool_call tool_result tool_result reply tool_call tool_result reply "
        "run_ended job_ended"
    )
    assert len({each.run_id for each in live}) == 4
    assert stored(live) == stored(job.events(timeout=60))
    assert len({each.cursor for each in live}) == len(live)
    json.dumps([each.data for each in live])


def test_every_cursor_resumes_with_no_gap_or_repeat(cluster):
    job = cluster.submit(app.desk, TREE)
    job.wait_end(60)
    whole = list(job.events(timeout=60))
    for number, event in enumerate(whole, 1):
        assert list(job.events(event.cursor, 60)) == whole[number:]


def test_a_watcher_that_keeps_reconnecting_to_a_running_batch_misses_nothing(cluster):
    job, seen = cluster.map(app.desk, [TREE] * 20, window=5), []
    while page := list(itertools.islice(job.events(seen[-1].cursor if seen else None, 60), 37)):
        seen += page
    whole = list(job.events(timeout=60))
    assert stored(seen) == stored(whole)
    assert sum(each.kind == "run_ended" for each in seen) == 60
    for run in {each.run_id for each in seen}:
        assert text_of(e for e in seen if e.run_id == run) == text_of(e for e in whole if e.run_id == run)


def test_many_watchers_on_another_loop_each_get_everything_and_large_steps_too(cluster, tmp_path):
    job = cluster.submit(app.desk, play(call("wait_at", path=str(tmp_path / "gate")), call("look", at="x" * 40_000)))
    waiting = []

    async def watch():
        seen = []
        async for event in job.aevents():
            seen.append(event)
            if event.kind == "tool_call" and event.data["tool"] == "wait_at":
                waiting.append(True)
                if len(waiting) == 50:
                    (tmp_path / "gate").touch()
        return stored(seen)

    async def everyone():
        return await asyncio.gather(*(watch() for _ in range(50)))

    assert asyncio.run(everyone()) == [stored(job.events(timeout=60))] * 50


def test_a_late_watcher_and_one_that_resumes_in_mid_reply_get_the_text_once(cluster, tmp_path):
    gates = [tmp_path / name for name in "abc"]
    pieces = ["One ", str(gates[0]), "two ", str(gates[1]), "three ", str(gates[2]), "four"]
    job = cluster.submit(app.streamer, script(tmp_path, pieces), stream=True)
    wait_until(lambda: lines(tmp_path / "a.reached"))
    late = job.events(timeout=60)
    assert [next(late).kind, next(late).kind] == ["run_started", "message"]
    gates[0].touch()
    seen = until_text(late, "One two ")  # while the reply is still going
    gates[1].touch()
    wait_until(lambda: lines(tmp_path / "c.reached"))
    gates[2].touch()
    assert text_of([*seen, *job.events(seen[-1].cursor, 60)]) == "One two three four"
    assert text_of([*seen, *late]) == "One two three four"


@pytest.mark.parametrize(("again", "resets"), [(["On", "e two"], 0), (["Two"], 1), (["O"], 1)])
def test_a_retried_stream_never_doubles_text(cluster, tmp_path, again, resets):
    prompt = script(tmp_path, [str(tmp_path / "a"), "One ", str(tmp_path / "b")], again)
    job = cluster.submit(app.streamer, prompt, stream=True)
    events = job.events(timeout=60)
    next(events)
    (tmp_path / "a").touch()
    seen = until_text(events, "One ")
    (tmp_path / "b").touch()
    seen += events
    assert (text_of(seen), sum(each.kind == "text_reset" for each in seen)) == ("".join(again), resets)

    job.result(60, reporter=(late := Text()))
    (tmp_path / "count").unlink()
    app.streamer.copy(reporter=(here := Text())).run(prompt)
    assert (late.text, here.text, here.resets) == ("".join(again), "".join(again), resets)


@pytest.mark.parametrize("broken", ["error", "drop"])
def test_a_providers_broken_stream_is_told_once_to_events_and_to_a_reporter(cluster, broken):
    answer, breaks = "Every word of this long answer comes exactly once. " * 5, [None, broken]
    with ScriptedServer(lambda request: Reply(answer, broken=breaks.pop())) as server:
        job = cluster.submit(app.hosted(url=server.url, key=server.env["ANTHROPIC_API_KEY"]), "Go", stream=True)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            events = pool.submit(list, job.events(timeout=60))
            job.result(60, reporter=(reporter := Text()))
    assert "".join(each.data["text"] for each in events.result() if each.kind == "text") == answer
    assert (reporter.text, reporter.resets, breaks) == (answer, 0, [])


def test_text_and_steps_survive_a_killed_worker_and_a_restart_of_redis(rig):
    pid = rig.start_worker()
    pieces = [str(rig.folder / "a"), "One ", str(rig.folder / "b"), "two"]
    job = rig.cluster.submit(app.streamer, script(rig.folder, pieces), stream=True)
    events = job.events(timeout=60)
    seen = [next(events)]
    (rig.folder / "a").touch()
    seen += until_text(events, "One ")
    rig.stop_worker(pid)
    rig.redis.stop()
    rig.redis.start()
    (rig.folder / "b").touch()
    rig.start_worker()
    seen += events
    assert (text_of(seen), stored(seen)) == ("One two", stored(job.events(timeout=60)))
    assert "text_reset" not in [each.kind for each in seen]


def test_a_pause_is_told_once_and_the_events_go_on_after_it(cluster, tmp_path):
    job = cluster.submit(app.counted, "a", Limits(budget=1e-6), context={"log": str(tmp_path / "log")})
    events = job.events(timeout=60)
    paused = next(each for each in events if each.kind == "job_paused")
    assert "budget" in paused.data["message"]
    with pytest.raises(TimeoutError):
        next(job.events(paused.cursor, 0.1))
    job.resume(1)
    assert [each.kind for each in events][-2:] == ["run_ended", "job_ended"]


def test_steps_that_an_earlier_release_stored_without_numbers_are_told_too(rig):
    rig.start_worker()
    job = rig.cluster.submit(app.desk, play(call("clerk", prompt="Hi")))
    job.wait_end(60)
    numbered, client = stored(job.events(timeout=60)), rig.redis.client
    for key in [*client.scan_iter("fleet:run:*"), f"fleet:job:{job.id}"]:
        cell = codec.unpack(client.get(key))
        client.set(key, codec.pack({name: cell[name] for name in cell.keys() - {"marks", "steps", "stops"}}))
    whole = list(job.events(timeout=60))
    assert stored(whole) == numbered
    assert list(job.events(whole[4].cursor, 60)) == whole[5:]


def test_a_cursor_that_is_not_this_jobs_is_refused(cluster):
    one, other = (cluster.submit(app.clerk, "Hi") for _ in range(2))
    for cursor in ("nonsense", 7, next(other.events(timeout=60)).cursor):
        with pytest.raises(ValueError, match="not the cursor"):
            one.aevents(cursor)


def test_a_webhook_hears_of_each_end_of_a_job_even_one_that_no_worker_saw(rig):
    heard, refusals = {}, [503]

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            data = json.loads(self.rfile.read(int(self.headers["content-length"])))["data"]
            self.send_response(status := refusals.pop() if refusals else 204)
            self.end_headers()
            if status == 204:
                heard[data["id"]] = (data["status"], data["output"], data["tenant"], data["meta"])

        def log_message(self, *details):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        rig.cluster.map("talker", [], notify="webhook")
        rig.start_worker(SERVICE_WEBHOOK=f"http://127.0.0.1:{server.server_port}/")
        job = rig.cluster.submit("talker", "a", notify="webhook", tenant="acme", meta={"n": 1})
        job.wait_end(60)
        job.send("b")
        wait_until(lambda: len(heard) == 3)
        server.shutdown()
    assert sorted(heard.values(), key=str) == [
        ("done", "a", "acme", {"n": 1}),
        ("done", "a+b", "acme", {"n": 1}),
        ("done", {"items": 0, "finished": 0, "failed": 0}, None, {}),
    ]
    for notify in ("https://example.com/hook", "unregistered"):
        with pytest.raises(ValueError, match="registered"):
            rig.cluster.submit(app.talker, "a", notify=notify)
