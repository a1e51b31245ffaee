"""An HTTP server on loopback that keeps what it is sent and answers through a function."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Received:
    path: str
    headers: dict[str, str]
    raw: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.raw)


class LocalServer:
    """`answer(received)` gives a body, or `(status, body)`, or `(status, body, headers)`. Bytes go as they are."""

    def __init__(self, answer):
        self.answer, self.received = answer, []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                outer.received.append(
                    got := Received(self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
                )
                reply = outer.answer(got)
                status, body, extra = (*reply, {})[:3] if isinstance(reply, tuple) else (200, reply, {})
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"content-type": "application/json", "content-length": len(body), **extra}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def do_GET(self):
                self.do_POST()

            def log_message(self, *details):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *details: None  # a client that was killed mid-request
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def posts(self):
        return [each for each in self.received if each.raw]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


def in_turn(*replies):
    """Give these replies in order, and then the last one for good."""
    left = list(replies)
    return lambda received: left.pop(0) if len(left) > 1 else left[0]
