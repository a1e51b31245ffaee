import asyncio
import base64
import json
import os
import signal
import subprocess
import sys
import threading
import time

import openai
import pytest

from fleet import Cluster, Limits
from fleet.channels import Slack, Telegram, Webhook, on_job_completed, register
from fleet.cluster.embedded.server import is_locked
from fleet.engine.local import background_work
from fleet.event_loop import wait_for
from fleet.notifications import registry as channels
from tests.integrations.errands import dispatcher
from tests.integrations.local_server import LocalServer, in_turn
from tests.support.waiting import wait_until

SECRET = "whsec_" + base64.b64encode(b"a secret of twenty-four!").decode()
APP = "tests.integrations.errands_app"


def services(received):
    """Slack's chat.postMessage, Telegram's sendMessage and a webhook's receiver, each with its own refusals."""
    body = received.json
    if received.path == "/chat.postMessage":
        if received.headers.get("authorization") != "Bearer xoxb-token":
            return {"ok": False, "error": "invalid_auth"}
        return {"ok": True, "ts": "1.2"} if body["channel"][0] == "C" else {"ok": False, "error": "channel_not_found"}
    if received.path.startswith("/bot"):
        if received.path != "/bot12:token/sendMessage":
            return 401, {"ok": False, "error_code": 401, "description": "Unauthorized"}
        if not 2 <= len(body["text"].encode("utf-16-le")) <= 2 * 4096:
            return 400, {"ok": False, "error_code": 400, "description": "Bad Request: message is too long"}
        return {"ok": True, "result": {"message_id": 1}}
    # Someone else's implementation of Standard Webhooks, which raises on a wrong signature.
    openai.OpenAI(api_key="unused").webhooks.verify_signature(received.raw, received.headers, secret=SECRET)
    return 200, b""


@pytest.fixture
def receiver(monkeypatch):
    secrets = {"FLEET_WEBHOOK_SECRET": SECRET, "SLACK_BOT_TOKEN": "xoxb-token", "TELEGRAM_BOT_TOKEN": "12:token"}
    with LocalServer(services) as server:
        for name, value in {**secrets, "RECEIVER_URL": server.url}.items():
            monkeypatch.setenv(name, value)
        register(Webhook(server.url), Slack("C01", api_url=server.url), Telegram(["-100:7"], api_url=server.url))
        yield server
        channels.channels.clear()
        channels.hooks.clear()


@pytest.fixture
def hooked(tmp_path, monkeypatch):
    (folder := tmp_path / "hook").mkdir()
    monkeypatch.setenv("HOOK_FOLDER", str(folder))
    return folder


def dispatch(prompt, **options):
    """What the model was told, once everything has been sent or given up."""
    answer = dispatcher.run(prompt, **options)
    wait_for(background_work())
    return json.loads(answer)


def test_a_webhook_gets_the_result_signed_with_the_origins_session(receiver, caplog):
    handle = dispatch("origin shopping", origin={"platform": "webhook", "chat_id": "desk", "session_id": "s-1"})

    (received,) = receiver.received
    data = received.json["data"]
    assert (data["run_id"], data["task"], data["output"]) == (handle["job_id"], "shopping", "Did shopping")
    assert (data["status"], data["chat_id"], data["session_id"]) == ("done", "desk", "s-1")
    assert received.headers["webhook-id"] == data["id"]
    assert "Could not tell" not in caplog.text


def test_all_reaches_each_registered_chat_once_and_a_failure_is_delivered_too(receiver):
    dispatch("all fail")

    sent = {each.path: each.json for each in receiver.received}
    assert len(receiver.received) == 3
    assert sent["/"]["data"]["status"] == "failed"
    slack, telegram = sent["/chat.postMessage"], sent["/bot12:token/sendMessage"]
    assert (slack["channel"], telegram["chat_id"], telegram["message_thread_id"]) == ("C01", "-100", 7)
    assert "failed: RuntimeError: the shop was shut" in slack["text"] and slack["text"] == telegram["text"]


def test_a_models_text_stays_text_in_a_slack_thread(receiver):
    dispatch("slack:C01:1700.25 <!channel> & *all*")

    message = receiver.received[0].json
    assert "Did &lt;!channel&gt; &amp; *all*" in message["text"]
    assert (message["thread_ts"], message["mrkdwn"], message["unfurl_links"]) == ("1700.25", False, False)


def test_a_long_result_is_cut_to_fit_telegram_and_says_where_the_rest_is(receiver, caplog):
    handle = dispatch("telegram:-100:7 " + "🙂" * 5000)
    assert receiver.received[0].json["text"].endswith(f"kept with run {handle['job_id']}.]")
    assert "Could not tell" not in caplog.text


@pytest.mark.parametrize("target", ["slack:C99", "telegram:-100", "telegram:-100:8", "webhook:elsewhere", "mail:me"])
def test_a_model_cannot_name_a_target_that_is_not_registered(receiver, target):
    told = dispatch(f"{target} shopping")
    assert not told["success"] and "origin, all, webhook, slack:C01, telegram:-100:7" in told["error"]
    assert not receiver.received


@pytest.mark.parametrize("prompt", [" shopping", "origin shopping"])
def test_without_a_target_or_an_origin_only_hooks_are_told_and_one_that_raises_is_called_again(receiver, prompt):
    calls = []

    @on_job_completed
    async def flaky(completed):
        calls.append(completed)
        if len(calls) == 1:
            raise OSError("not yet")

    handle = dispatch(prompt)
    assert [(each.id, each.run_id, each.output) for each in calls] == [
        (calls[0].id, handle["job_id"], "Did shopping")
    ] * 2
    assert not receiver.received


def test_a_delivery_is_tried_again_under_the_same_id(receiver):
    receiver.answer = in_turn((500, {}), (302, {}, {"location": f"{receiver.url}/moved"}), (200, {}))
    dispatch("webhook shopping")
    assert [each.path for each in receiver.received] == ["/"] * 3
    assert len({(each.headers["webhook-id"], each.raw) for each in receiver.received}) == 1


@pytest.mark.parametrize(
    ("target", "refusal"),
    [
        ("slack:C01", (429, {"ok": False, "error": "ratelimited"}, {"retry-after": "1"})),
        ("telegram:-100:7", (429, {"ok": False, "error_code": 429, "parameters": {"retry_after": 1}})),
    ],
)
def test_a_rate_limit_is_waited_out(receiver, target, refusal):
    times = []
    receiver.answer = lambda received: times.append(time.time()) or (refusal if len(times) == 1 else services(received))
    dispatch(f"{target} shopping")
    assert len(times) == 2 and times[1] - times[0] >= 1


def test_a_chat_that_does_not_exist_is_given_up_at_once(receiver, caplog):
    dispatch("origin shopping", origin="slack:nowhere")
    assert len(receiver.received) == 1
    assert "channel_not_found. Given up" in caplog.text


def test_a_process_does_not_wait_for_a_platform_that_was_never_registered(receiver, caplog):
    dispatch("origin shopping", origin="pigeon:loft")
    assert "has not registered it. Given up at attempt 1" in caplog.text


def test_a_process_gives_up_when_its_patience_ends_and_logs_no_token(receiver, caplog):
    receiver.answer = in_turn((99999, {}))  # not HTTP, for which the client's error quotes the URL
    dispatch("telegram:-100:7 shopping", limits=Limits(patience=0.6))
    assert "Given up" in caplog.text
    assert "12:token" not in caplog.text


def test_a_hook_that_hangs_does_not_keep_a_process_for_ever(receiver, caplog):
    @on_job_completed
    async def hangs(completed):
        await asyncio.Future()

    dispatch(" shopping", limits=Limits(patience=0.2))
    assert "the hook hangs" in caplog.text and "TimeoutError. Given up" in caplog.text


def test_a_script_does_not_exit_before_its_deliveries_and_hooks(receiver, hooked):
    receiver.answer = in_turn((503, {}), (200, {}))
    script = f"from {APP} import dispatcher; dispatcher.run('webhook shopping')"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert len(receiver.received) == 2
    assert [file.read_text() for file in hooked.iterdir()] == ["done"]


def test_workers_deliver_once_each_and_tell_of_a_cancelled_errand(receiver, hooked, tmp_path):
    with Cluster.local(APP, directory=tmp_path / "cluster") as cluster:
        origin = {"platform": "slack", "chat_id": "C77", "thread_id": "3.4", "session_id": "s-2"}
        job = cluster.submit("dispatcher", "origin forever", origin=origin)
        run_id = json.loads(job.result(60).answer)["job_id"]
        job.cancel()
        cluster.map("dispatcher", [f"webhook errand {n}" for n in range(40)]).wait_end(60)
    wait_until(lambda: not is_locked(tmp_path / "cluster/redis/server.lock"), "the cluster's end")

    (notice,) = [each.json for each in receiver.received if each.path == "/chat.postMessage"]
    assert (notice["channel"], notice["thread_ts"], notice["metadata"]["event_payload"]["session_id"]) == (
        "C77",
        "3.4",
        "s-2",
    )
    assert "was cancelled" in notice["text"] and (hooked / run_id).read_text() == "cancelled"
    outputs = [each.json["data"]["output"] for each in receiver.received if each.path == "/"]
    assert sorted(outputs) == sorted(f"Did errand {n}" for n in range(40))
    assert len(list(hooked.iterdir())) == 41


def test_a_delivery_outlives_its_worker_and_keeps_the_embedded_cluster_up(receiver, hooked, tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_LEASE_SECONDS", "2")
    killed = threading.Event()
    receiver.answer = lambda received: killed.wait() and services(received)
    with Cluster.local(APP, workers=1, directory=tmp_path / "cluster") as cluster:
        cluster.submit("dispatcher", "webhook shopping").wait_end(60)
        wait_until(lambda: receiver.received, "the first attempt")
        os.kill(cluster.workers()[0].pid, signal.SIGKILL)
        killed.set()

    wait_until(lambda: not is_locked(tmp_path / "cluster/redis/server.lock"), "the cluster's end")
    first, second = receiver.received
    assert first.raw == second.raw


def test_a_hook_that_kills_its_worker_is_given_up(receiver, hooked, tmp_path, monkeypatch):
    monkeypatch.setenv("FLEET_LEASE_SECONDS", "1")
    with Cluster.local(APP, workers=1, directory=tmp_path / "cluster") as cluster:
        cluster.submit("dispatcher", " poison").wait_end(60)
    wait_until(lambda: not is_locked(tmp_path / "cluster/redis/server.lock"), "the cluster's end", seconds=150)
    assert "its worker died 4 times while trying. Given up" in (tmp_path / "cluster/workers.log").read_text()
