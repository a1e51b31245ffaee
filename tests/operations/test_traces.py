import json
import re
import socket
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from fleet import Limits
from fleet.cluster.client.jaeger_urls import job_url
from fleet.core.history import Reply, ToolResult
from fleet.telemetry.collector import Export
from fleet.telemetry.otlp import requests_for
from fleet.telemetry.sender import Sender
from fleet.telemetry.spans import Span
from fleet.telemetry.tracing import span_context
from fleet.testing.server.traces import read_spans
from tests.operations.jaeger import jaeger_server
from tests.operations.programs import run
from tests.operations.site import API_KEY, Site, holders_at
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

ROWS = 5000


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("traces")) as site:
        site.add_workers(2)
        yield site


@pytest.fixture
def site(shared):
    shared.wait_for_spans()
    shared.provider.trace_exports.clear()
    return shared


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with jaeger_server(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


def named(spans, name):
    (span,) = [span for span in spans if span["name"] == name]
    return span


def exported_edges(spans):
    """(run, the call that started it, that call's run), and each run's steps."""
    by_id = {span["span_id"]: span for span in spans}
    edges, steps = [], Counter()
    for span in by_id.values():
        parent, operation = by_id.get(span["parent_id"]), span["attributes"].get("gen_ai.operation.name")
        if operation == "invoke_agent" and parent:
            above = by_id[parent["parent_id"]]["attributes"]["fleet.run.id"]
            edges.append((span["attributes"]["fleet.run.id"], parent["attributes"]["gen_ai.tool.call.id"], above))
        elif operation == "invoke_agent":
            edges.append((span["attributes"]["fleet.run.id"], None, None))
        elif operation:
            steps[parent["attributes"]["fleet.run.id"], span["name"]] += 1
    return sorted(edges), steps


def stored_edges(states):
    steps = Counter()
    for state in states:
        steps.update((state.id, "chat fake") for entry in state.history if isinstance(entry, Reply))
        steps.update((state.id, f"execute_tool {e.call.name}") for e in state.history if isinstance(e, ToolResult))
    return sorted((state.id, state.parent_call_id, state.parent_id) for state in states), steps


def test_the_span_tree_is_the_run_tree_through_a_kill_a_retry_a_failure_and_a_cancel(tmp_path):
    gate, (port,) = tmp_path / "gate", free_ports(1)
    with Site(tmp_path, FLEET_LEASE_SECONDS="2") as site:
        # Its collector is dead, so it dies owing the spans of the runs that it has finished.
        (doomed,) = site.add_workers(1, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}")
        job = site.cluster.submit("everything", str(gate))
        wait_until(lambda: sum(state.status.finished for state in site.tree(job.id)) == 5 and holders_at(gate))
        (heir,) = site.add_workers(1)
        doomed.process.kill()
        wait_until(lambda: heir.process.pid in holders_at(gate))
        site.cluster.cancel(next(state.id for state in site.tree(job.id) if state.name == "holder"))
        gate.touch()
        root = job.result(timeout=60)
        spans, states = site.wait_for_spans(), site.tree(job.id)
        assert heir.metric("fleet_recoveries_total", kind="run") >= 1

    assert Counter(str(state.status) for state in states) == {"done": 8, "failed": 1, "cancelled": 1}
    assert exported_edges(spans) == stored_edges(states)
    assert len({span["span_id"] for span in spans}) == len(spans)
    assert {span["trace_id"] for span in spans} == {root.record.trace_id}
    runs = {span["attributes"]["fleet.run.id"]: span for span in spans if span["name"].startswith("invoke_agent")}
    for state in states:
        attributes = runs[state.id]["attributes"]
        assert attributes["fleet.outcome"] == state.status
        assert runs[state.id]["error"] == (state.status != "done")
        assert attributes["fleet.total.cost_usd"] == pytest.approx(state.usage.cost)
    assert len({span["attributes"]["fleet.worker"] for span in spans} - {""}) == 2
    assert all(span["attributes"]["fleet.worker"] for span in spans)
    assert sum(span["attributes"].get("gen_ai.usage.input_tokens", 0) for span in spans) == root.usage.input_tokens
    assert sum(span["attributes"].get("fleet.cost_usd", 0) for span in spans) == pytest.approx(root.usage.cost)
    by_id = {span["span_id"]: span for span in spans}
    for span in (span for span in spans if span["parent_id"]):
        assert by_id[span["parent_id"]]["start"] <= span["start"] <= span["end"] <= by_id[span["parent_id"]]["end"]


def test_a_callers_span_is_the_roots_parent_and_a_tools_span_is_its_calls_child(site):
    with trace.use_span(trace.NonRecordingSpan(span_context("ab" * 16, "cd" * 8))):
        site.cluster.submit("finder", "PRIVATE").result(timeout=30)
    spans = site.wait_for_spans()
    assert {span["trace_id"] for span in spans} == {"ab" * 16}
    assert named(spans, "invoke_agent finder")["parent_id"] == "cd" * 8
    assert named(spans, "query")["parent_id"] == named(spans, "execute_tool lookup")["span_id"]


@pytest.mark.parametrize("size", [1, 20_000], ids=["held in memory", "read again"])
def test_each_follow_up_is_a_span_of_its_own(site, size):
    job = site.cluster.submit("finder", "x" * size)
    for message in ("And this?", "And that?"):
        job.result(timeout=30)
        job.send(message)
    replies = sum(isinstance(entry, Reply) for entry in job.result(timeout=30).history)
    wait_until(lambda: sum(span["name"] == "invoke_agent finder" for span in site.provider.spans()) >= 3)
    spans = site.wait_for_spans()
    roots = sorted((span for span in spans if span["name"] == "invoke_agent finder"), key=lambda span: span["end"])
    assert len({span["span_id"] for span in spans}) == len(spans)
    assert [span["attributes"].get("fleet.follow_up") for span in roots] == [None, 1, 2]
    assert roots[0]["end"] <= roots[1]["start"] <= roots[1]["end"] <= roots[2]["start"]
    chats = [span["parent_id"] for span in spans if span["name"] == "chat fake"]
    assert len(chats) == replies and set(chats) == {span["span_id"] for span in roots}


def test_a_caller_that_is_not_sampled_leaves_no_spans(site):
    with trace.use_span(trace.NonRecordingSpan(span_context("ab" * 16, "cd" * 8, sampled=False))):
        site.cluster.submit("finder", "PRIVATE").result(timeout=30)
    assert site.wait_for_spans() == []


def test_a_failure_names_its_cause_but_no_prompt_answer_or_key_is_exported(site):
    site.cluster.submit("quick", "PRIVATE").result(timeout=30)
    assert named(site.wait_for_spans(), "invoke_agent broken")["attributes"]["error.type"] == "failed"
    sent = b"".join(site.provider.trace_exports)
    assert b"OSError: the disk is full, key ***" in sent
    assert b"PRIVATE" not in sent
    assert API_KEY.encode() not in sent


def test_spans_show_the_time_spent_on_queue_quota_and_approval(site):
    late = site.cluster.submit("flaky", "PRIVATE")
    late.result(timeout=30)
    asking = site.cluster.submit("careful", "PRIVATE")
    (approval,) = wait_until(asking.approvals)
    wait_until(lambda: asking.progress().now - approval.asked_at > 0.3)
    site.cluster.approve(approval)
    answered_at = asking.progress().now
    asking.result(timeout=30)
    spans = site.wait_for_spans()

    retried = next(span for span in spans if "fleet.retries" in span["attributes"])
    flaky = named(spans, "invoke_agent flaky")
    assert 0 < retried["attributes"]["fleet.wait.quota_seconds"] <= flaky["end"] - flaky["start"]
    assert flaky["attributes"]["fleet.wait.quota_seconds"] == retried["attributes"]["fleet.wait.quota_seconds"]
    careful, call = named(spans, "invoke_agent careful"), named(spans, "execute_tool lookup")
    waited = call["attributes"]["fleet.wait.approval_seconds"]
    assert 0.29 < waited <= min(call["end"] - call["start"], answered_at - approval.asked_at + 0.01)
    assert careful["attributes"]["fleet.wait.approval_seconds"] == waited
    assert 0 < careful["attributes"]["fleet.wait.queue_seconds"] < careful["end"] - careful["start"] - waited


def test_no_span_is_dropped_in_a_burst_of_5000_subagents(site):
    site.cluster.submit("burst", "5000", Limits(max_runs=6000, budget=10_000)).result(timeout=120)
    names = Counter(span["name"] for span in site.wait_for_spans())
    assert names == {
        "invoke_agent burst": 1,
        "execute_tool leaf_batch": 1,
        "invoke_agent leaf": 5000,
        "chat fake": 5002,
    }


@pytest.mark.timeout(600)
def test_every_row_of_a_batch_has_a_whole_trace_in_jaeger_linked_to_the_job(site, jaeger, monkeypatch):
    job = site.cluster.map("row", ["PRIVATE"] * ROWS, Limits(budget=10_000))
    trace_ids = [item.state.record.trace_id for item in job.results(timeout=400)]
    spans = site.wait_for_spans()
    workflow = named(spans, "invoke_workflow row")
    assert workflow["attributes"]["fleet.items"] == ROWS
    assert workflow["attributes"]["fleet.total.cost_usd"] == pytest.approx(job.progress().usage.cost)
    links = [span["links"] for span in spans if span["name"] == "invoke_agent row"]
    assert links == [[(workflow["trace_id"], workflow["span_id"])]] * ROWS
    assert len({*trace_ids, workflow["trace_id"]}) == ROWS + 1

    jaeger.send(spans)
    monkeypatch.setenv("FLEET_JAEGER_URL", jaeger.url)
    link = job_url(job.progress().spec)
    for first in range(0, ROWS, 100):
        for shown in jaeger.traces(trace_ids[first : first + 100], [10] * 100):
            parents = [reference["spanID"] for span in shown for reference in span["references"]]
            assert len(parents) == 9 and set(parents) <= {span["spanID"] for span in shown}
    assert len(jaeger.search(link)) == 100


def test_the_link_for_a_batchs_failures_lists_only_their_traces(site, jaeger):
    job = site.cluster.map("picky", ["fine", "bad", "fine"])
    trace_ids = [item.state.record.trace_id for item in job.results(timeout=60)]
    jaeger.send(site.wait_for_spans())
    jaeger.traces(trace_ids, [2, 3, 2])
    link = re.search(r"^Failed +(\S+)", site.fleet("status", job.id, FLEET_JAEGER_URL=jaeger.url).stdout, re.M)[1]
    assert list(jaeger.search(link)) == [trace_ids[1]]


def test_a_batch_that_is_cancelled_while_it_waits_for_approval_still_gets_its_spans(site):
    job = site.cluster.map("careful", ["PRIVATE"])
    wait_until(job.approvals)
    job.cancel()
    wait_until(lambda: job.progress().ended)
    spans = site.wait_for_spans()
    assert named(spans, "invoke_workflow careful")["attributes"]["fleet.outcome"] == "cancelled"
    assert named(spans, "execute_tool lookup")["attributes"]["fleet.wait.approval_seconds"] > 0


def test_subagents_that_are_cancelled_in_a_backlog_get_their_spans(site):
    job = site.cluster.submit("burst", "2000")
    wait_until(lambda: job.progress().runs > 1)
    job.pause()
    job.cancel()
    wait_until(lambda: job.progress().ended)
    runs = {span["span_id"] for span in site.wait_for_spans() if span["name"].startswith("invoke_agent")}
    assert len(runs) == job.progress().runs


def test_a_collector_that_hangs_holds_up_no_job_and_loses_no_span(tmp_path):
    with Site(tmp_path) as site, socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        (worker,) = site.add_workers(1, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_TIMEOUT="600")
        site.cluster.submit("leaf", "first").result(timeout=30)
        with silent.accept()[0]:  # from here on, its export waits for an answer that never comes
            site.cluster.submit("burst", "300").result(timeout=60)
            worker.process.terminate()
            assert worker.process.wait(20) == 0
        site.add_workers(1)
        assert Counter(span["name"] for span in site.wait_for_spans())["invoke_agent leaf"] == 301


def in_one_process(site, code, **env):
    preamble = "from tests.operations.agents import *\n"
    return run(sys.executable, "-c", preamble + code, env=site.env | env, timeout=120).stdout


def test_spans_go_over_grpc_too(site):
    received = []

    class Collector(otlp_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.extend(read_spans(request.SerializeToString()))
            return otlp.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        in_one_process(
            site, "finder.run('q')", OTEL_EXPORTER_OTLP_PROTOCOL="grpc", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint
        )
    finally:
        server.stop(0)
    assert named(received, "query")["parent_id"] == named(received, "execute_tool lookup")["span_id"]
    assert len(received) == 5


def test_prompts_and_results_are_exported_when_asked_for(site):
    in_one_process(
        site, "asyncio.run(finder.arun('Why?'))", OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="span_only"
    )
    spans = site.provider.spans()
    (prompt,) = json.loads(named(spans, "invoke_agent finder")["attributes"]["gen_ai.input.messages"])
    assert prompt == {"role": "user", "parts": [{"type": "text", "content": "Why?"}]}
    assert "PRIVATE answer" in named(spans, "invoke_agent finder")["attributes"]["gen_ai.output.messages"]
    assert named(spans, "execute_tool lookup")["attributes"]["gen_ai.tool.call.result"] == "PRIVATE fact"


def test_a_sampler_keeps_or_drops_whole_traces(site):
    ratio = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    in_one_process(site, "for _ in range(60): finder.run('q')", **ratio)
    traces = defaultdict(list)
    for span in site.provider.spans():
        traces[span["trace_id"]].append(span)
    assert 0 < len(traces) < 60
    assert {len(spans) for spans in traces.values()} == {5}


def test_a_programs_own_provider_gets_the_spans(site):
    code = """
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
with trace.get_tracer("app").start_as_current_span("request"):
    row.run("q")
spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
print(len(spans), [spans[s.parent.span_id].name for s in spans.values() if s.name.startswith("invoke_agent")])
"""
    assert in_one_process(site, code) == "11 ['execute_tool noter', 'request']\n"
    assert site.provider.spans() == []


def test_the_encoder_agrees_with_protobuf_and_splits_large_exports():
    attributes = {"text": "é" * 9000, "yes": True, "one": 1, "less": -5, "large": 2**40, "part": 0.25, "list": ("a", 2)}
    span = Span(
        "chat ü", "ab" * 16, "cd" * 8, "ef" * 8, 10**15, 2 * 10**15, attributes, "why", True, ("12" * 16, "34" * 8)
    )
    requests = list(requests_for([span] * 300, {"service.name": "fleet"}))
    assert max(map(len, requests)) < 4 * 2**20 < sum(map(len, requests))
    decoded = [each for request in requests for each in read_spans(request)]
    assert len(decoded) == 300
    assert decoded[0]["attributes"] == attributes | {"list": ["a", 2]}
    assert decoded[0]["attributes"]["yes"] is True
    assert (decoded[0]["links"], decoded[0]["start"], decoded[0]["end"]) == ([span.link], 10**9, 2 * 10**9)
    (resource,) = otlp.ExportTraceServiceRequest.FromString(requests[0]).resource_spans
    first = resource.scope_spans[0].spans[0]
    assert resource.resource.attributes[0].value.string_value == "fleet"
    assert (first.name, first.kind, first.status.message) == ("chat ü", first.SPAN_KIND_CLIENT, "why")


def test_a_collector_that_was_down_gets_what_it_missed():
    answers, arrived = iter([Export.TRY_AGAIN, Export.ACCEPTED]), []
    sender = Sender(lambda batch: next(answers), arrived.extend)
    sender.add(["a", "b"])
    wait_until(lambda: arrived)
    assert (arrived, sender.dropped) == (["a", "b"], 0)
