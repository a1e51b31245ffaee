"""Metrics, probes, logs and `fleet doctor`."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import pytest
import yaml

from fleet import Limits
from tests.operations.kubernetes import find
from tests.operations.programs import ROOT, fetch, fetch_json, run
from tests.operations.site import API_KEY, Site, holders_at
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

OBSERVABILITY = ROOT / "observability"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("monitoring")) as site:
        site.add_workers(1, "--concurrency=4")
        site.first = site.cluster.submit("quick", "PRIVATE").result(timeout=30)
        yield site


@pytest.fixture
def worker(site):
    return site.workers[0]


def queries():
    (group,) = yaml.safe_load((OBSERVABILITY / "alerts.yaml").read_text())["groups"]
    panels = json.loads((OBSERVABILITY / "grafana-dashboard.json").read_text())["panels"]
    (trigger,) = find("overlays/autoscaled", "ScaledObject", "worker")["spec"]["triggers"]
    shown = [re.sub(r"\$__\w+", "1m", target["expr"]) for panel in panels for target in panel["targets"]]
    return [rule["expr"] for rule in group["rules"]], [*shown, trigger["metadata"]["query"]]


def test_promtool_accepts_the_configuration_the_alerts_and_a_workers_metrics(worker):
    run("promtool", "check", "config", OBSERVABILITY / "prometheus.yaml")
    run("promtool", "test", "rules", ROOT / "tests/operations/alert_cases.yaml")
    run("promtool", "check", "metrics", input=fetch(f"{worker.http}/metrics")[1])


def test_a_real_prometheus_has_data_for_every_rule_panel_and_the_autoscaler(site, worker):
    (port,), config = free_ports(1), site.folder / "prometheus.json"
    scrape = {"job_name": "fleet", "static_configs": [{"targets": [worker.http.removeprefix("http://")]}]}
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}))
    options = [f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=tsdb"]
    prometheus = site.start("prometheus", *options, log="prometheus.log")

    def has_data(query):
        answer = fetch_json(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}")
        return bool(answer and answer["data"]["result"])

    rules, panels = queries()
    selectors = {found for rule in rules for found in re.findall(r"\b(?:fleet_\w+|up)\b(?:\{.*?\})?", rule)}
    assert len(selectors) >= 12
    for query in [*selectors, *panels]:
        wait_until(lambda query=query: has_data(query), f"data for {query}")
    prometheus.kill()


def test_counters_agree_with_the_stored_jobs(site, worker):
    site.cluster.submit("row", "PRIVATE").result(timeout=30)
    jobs = site.cluster.jobs()
    wait_until(lambda: worker.metric("fleet_runs_finished_total") == sum(job.runs for job in jobs))
    assert worker.metric("fleet_spend_dollars_total") == pytest.approx(sum(job.usage.cost for job in jobs))
    assert worker.metric("fleet_tokens_total", kind="input") == sum(job.usage.input_tokens for job in jobs)
    assert worker.metric("fleet_model_call_duration_seconds_count") == sum(job.usage.requests for job in jobs)
    assert worker.metric("fleet_runs_finished_total", agent="broken", outcome="failed") == 1
    assert worker.metric("fleet_model_retries_total") == 1


def test_the_backlog_counts_items_that_have_no_message_yet_and_sets_paused_jobs_apart(site, worker, tmp_path):
    job = site.cluster.map("holder", [str(tmp_path / "gate")] * 1000, Limits(budget=10_000))
    wait_until(lambda: worker.metric("fleet_runs", state="running") == 4)
    wait_until(lambda: worker.metric("fleet_backlog", waiting_for="workers") == 996)
    wait_until(lambda: worker.metric("fleet_worker_busy_slots") == 4)
    job.pause()
    assert worker.metric("fleet_backlog", waiting_for="workers") == 0
    assert worker.metric("fleet_backlog", waiting_for="pause") >= 996  # in time, those in flight are put back
    assert worker.metric("fleet_jobs", status="paused") == 1
    job.cancel()
    wait_until(lambda: job.progress().ended)
    assert worker.metric("fleet_backlog") == worker.metric("fleet_runs") == 0


def test_log_lines_are_json_with_run_and_trace_ids_and_without_secrets(site, worker):
    spans = {span["span_id"]: span["name"] for span in site.wait_for_spans()}
    text = worker.log.read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    runs = {state.name: state.id for state in site.tree(site.first.id)}
    from_tool = next(line for line in lines if line["logger"] == "app")
    assert from_tool["message"] == f"Connecting with *** and redis://:***@127.0.0.1:{site.port}/0"
    assert (from_tool["run_id"], from_tool["trace_id"]) == (runs["finder"], site.first.record.trace_id)
    assert spans[from_tool["span_id"]] == "query"
    failure = next(line for line in lines if line.get("run_id") == runs["broken"])
    assert (failure["level"], failure["job_id"]) == ("warning", site.first.id)
    assert "in explode" in failure["exception"]
    assert not any(secret in text for secret in (API_KEY, site.password, "PRIVATE"))


def test_probes_tell_an_outage_from_a_stuck_worker(tmp_path):
    with Site(tmp_path, FLEET_LEASE_SECONDS="0.6") as site:
        (worker,) = site.add_workers(1)

        def probes():
            return worker.probe("/healthz"), worker.probe("/readyz")

        site.admin.shutdown()
        wait_until(lambda: probes() == (200, 503))
        assert [sample.value for sample in worker.samples() if sample.name == "fleet_redis_up"] == [0]
        site.redis.wait()
        site.start_redis()
        wait_until(lambda: probes() == (200, 200) and worker.metric("fleet_redis_up") == 1)

        site.cluster.submit("frozen", str(tmp_path / "thaw"))
        wait_until(lambda: probes() == (503, 503))
        assert worker.metric("fleet_event_loop_lag_seconds") > 3
        (tmp_path / "thaw").touch()
        wait_until(lambda: probes() == (200, 200))


def test_a_draining_worker_is_alive_but_not_ready(tmp_path):
    with Site(tmp_path) as site:
        (worker,) = site.add_workers(1)
        site.cluster.submit("holder", str(tmp_path / "gate"))
        wait_until(lambda: holders_at(tmp_path / "gate"))
        worker.process.terminate()
        wait_until(lambda: fetch(f"{worker.http}/readyz") == (503, "It is draining.\n"))
        assert worker.probe("/healthz") == 200
        (tmp_path / "gate").touch()
        assert worker.process.wait(30) == 0


@pytest.fixture(scope="module")
def models_api():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if API_KEY in str(self.headers) else 401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"data": [], "has_more": false}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def doctor(site, *args, **env):
    done = site.fleet("doctor", "--json", *args, **env)
    assert site.password not in done.stdout + done.stderr
    return done.returncode, {each["check"]: each["level"] for each in json.loads(done.stdout) if each["level"] != "ok"}


def test_doctor_finds_nothing_wrong_with_a_sound_cluster(site, models_api):
    assert doctor(site, ANTHROPIC_BASE_URL=models_api) == (0, {})


def test_doctor_names_each_thing_that_is_wrong(tmp_path, models_api):
    (closed,) = free_ports(1)
    with Site(tmp_path, ANTHROPIC_BASE_URL=models_api, ANTHROPIC_API_KEY="wrong") as site:
        site.cluster.submit("leaf", "q")
        site.admin.config_set("appendonly", "no", "maxmemory-policy", "allkeys-lru")
        found = doctor(site, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{closed}")
        assert found == (
            1,
            dict.fromkeys(["persistence", "eviction", "workers", "queues", "key", "collector"], "failed"),
        )
        assert doctor(site, f"--url=redis://127.0.0.1:{closed}", ANTHROPIC_API_KEY="") == (
            1,
            {"redis": "failed", "key": "warning"},
        )


def test_a_managed_redis_that_denies_info_or_has_no_append_only_file_draws_only_a_warning(tmp_path, models_api):
    with Site(tmp_path, ANTHROPIC_BASE_URL=models_api) as site:
        site.admin.config_set("appendonly", "no")
        site.admin.execute_command("ACL", "SETUSER", "default", "-config")
        (worker,) = site.add_workers(1)
        assert doctor(site) == (0, {"persistence": "warning"})
        site.admin.execute_command("ACL", "SETUSER", "default", "-@dangerous")
        assert doctor(site) == (0, {"settings": "warning"})
        assert [item.ok for item in site.cluster.map("leaf", ["q"]).results(60)] == [True]
        assert worker.metric("fleet_redis_up") == 1


def test_doctor_notices_workers_that_differ(site, tmp_path):
    (tmp_path / "older.py").write_text(
        "import importlib.metadata as metadata\n"
        "from tests.operations import agents\n"
        "leaf = agents.leaf.copy(system='An earlier prompt')\n"
        "metadata.version = lambda name, real=metadata.version: '0.0.1' if name == 'fleet-agents' else real(name)\n"
    )
    (older,) = site.add_workers(1, app=tmp_path / "older.py")
    assert doctor(site, ANTHROPIC_API_KEY="") == (0, dict.fromkeys(["versions", "agents", "key"], "warning"))
    older.process.terminate()
