"""What is sent to a collector over HTTP, and what is made of its answer."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fleet.telemetry.collector import Export, connect
from fleet.telemetry.sender import Sender
from tests.support.waiting import wait_until


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers["authorization"]))
        self.send_response(int(body))
        self.end_headers()


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.seen = []
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}/base/")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a=b, Authorization=Basic%20eA==")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", "gzip")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_the_four_statuses_that_otlp_names_are_tried_again(server):
    send = connect()
    results = {status: send(b"%d" % status) for status in (200, 400, 401, 408, 413, 429, 500, 502, 503, 504)}
    assert [status for status, result in results.items() if result is Export.TRY_AGAIN] == [429, 502, 503, 504]
    assert [status for status, result in results.items() if result is Export.ACCEPTED] == [200]
    assert server.seen == [("/base/v1/traces", "Basic eA==")] * len(results)


def test_a_refused_batch_is_given_up_at_once(server):
    send, settled = connect(), []
    sender = Sender(lambda batch: send(*batch), settled.extend)
    sender.add([b"400"])
    wait_until(lambda: settled)
    assert (sender.dropped, len(server.seen)) == (1, 1)
