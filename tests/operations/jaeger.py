"""A real Jaeger on loopback. The packaged one predates OTLP, so spans reach it through its Zipkin port."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

from tests.operations.programs import ROOT, fetch, fetch_json, running
from tests.support.ports import free_ports
from tests.support.waiting import wait_until

LISTENERS = [
    "query.http-server",
    "collector.zipkin",
    "collector.grpc-server",
    "collector.http-server",
    "query.grpc-server",
    "admin.http",
    "http-server",
]
PROCESSORS = ["jaeger-binary", "jaeger-compact", "zipkin-compact"]


def as_zipkin(span):
    tags = {key: value if isinstance(value, str) else json.dumps(value) for key, value in span["attributes"].items()}
    return {
        "traceId": span["trace_id"],
        "id": span["span_id"],
        "parentId": span["parent_id"],
        "name": span["name"],
        "timestamp": int(span["start"] * 1e6),
        "duration": max(1, int((span["end"] - span["start"]) * 1e6)),
        "localEndpoint": {"serviceName": "fleet"},
        "tags": tags | ({"error": "true"} if span["error"] else {}),
    }


@dataclass
class Jaeger:
    url: str
    intake: str

    def send(self, spans):
        body = json.dumps([as_zipkin(span) for span in spans]).encode()
        status, text = fetch(self.intake, body, {"Content-Type": "application/json"})
        assert status == 202, text

    def traces(self, trace_ids, sizes):
        """The spans of each trace as the page gets them, once each has this many."""

        def whole():
            found = fetch_json(f"{self.url}/api/traces?{urlencode({'traceID': trace_ids}, doseq=True)}") or {}
            spans = [each["spans"] for each in found.get("data") or ()]
            return list(map(len, spans)) == sizes and spans

        return wait_until(whole, "the traces' arrival")

    def search(self, link):
        """The spans of each trace that a link to the search page lists."""
        return {each["traceID"]: each["spans"] for each in fetch_json(link.replace("/search?", "/api/traces?"))["data"]}


@contextmanager
def jaeger_server(folder):
    flags = [f"--{name}.host-port" for name in LISTENERS] + [f"--processor.{n}.server-host-port" for n in PROCESSORS]
    addresses = [f"127.0.0.1:{port}" for port in free_ports(len(flags))]
    page, zipkin, grpc, *_ = addresses
    with running(
        "jaeger-all-in-one",
        *map("{}={}".format, flags, addresses),
        f"--reporter.grpc.host-port={grpc}",
        f"--query.ui-config={ROOT / 'observability/jaeger-ui.json'}",
        "--collector.queue-size=100000",
        log=folder / "jaeger.log",
        env={"JAEGER_DISABLED": "true"},  # Or it traces its own queries.
    ):
        wait_until(lambda: fetch(f"http://{page}/api/services")[0] == 200 and fetch(f"http://{zipkin}/")[0])
        yield Jaeger(f"http://{page}", f"http://{zipkin}/api/v2/spans")
