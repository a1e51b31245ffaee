"""Sending encoded spans to the collector that the standard OTEL_EXPORTER_OTLP_* variables name.

The SDK's exporters take only span objects, which are slow to encode, and do not say whether a failure may pass.
"""

from __future__ import annotations

import gzip
import logging
import os
import zlib
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from urllib.parse import unquote

from fleet.telemetry.trace_settings import collector, otlp_setting, uses_grpc

log = logging.getLogger("fleet")

# The OTLP specification lets a client try again after these, and after no others.
_TRANSIENT_HTTP = (429, 502, 503, 504)
_TRANSIENT_GRPC = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")


class Export(Enum):
    ACCEPTED = auto()
    REFUSED = auto()
    TRY_AGAIN = auto()


def connect(timeout_seconds: float | None = None) -> Callable[[bytes], Export]:
    """Returns a function that sends one serialised ExportTraceServiceRequest."""
    pairs = (pair.partition("=") for pair in otlp_setting("HEADERS").split(","))
    headers = {unquote(name).strip().lower(): unquote(value).strip() for name, found, value in pairs if found}
    return (_grpc if uses_grpc() else _http)(headers, timeout_seconds or float(otlp_setting("TIMEOUT") or 10))


def _http(headers: dict[str, str], timeout_seconds: float) -> Callable[[bytes], Export]:
    import requests

    url = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{otlp_setting('ENDPOINT').rstrip('/')}/v1/traces"
    encoding = otlp_setting("COMPRESSION").strip().lower()
    compressors: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}
    session = requests.Session()
    session.headers.update({**headers, "content-type": "application/x-protobuf"})
    if compress := compressors.get(encoding):
        session.headers["content-encoding"] = encoding
    certificate, key = otlp_setting("CLIENT_CERTIFICATE"), otlp_setting("CLIENT_KEY")
    session.cert = (certificate, key) if key else certificate or None
    verify = otlp_setting("CERTIFICATE") or True

    def send(request: bytes) -> Export:
        try:
            body = compress(request) if compress else request
            reply = session.post(url, body, timeout=timeout_seconds, verify=verify)
        except (OSError, ValueError) as error:  # requests raises ValueErrors for settings that can never work
            return _failed(type(error).__name__, not isinstance(error, ValueError))
        return Export.ACCEPTED if reply.ok else _failed(reply.status_code, reply.status_code in _TRANSIENT_HTTP)

    return send


def _grpc(headers: dict[str, str], timeout_seconds: float) -> Callable[[bytes], Export]:
    import grpc

    endpoint = collector()
    assert endpoint
    compression = grpc.Compression.Gzip if otlp_setting("COMPRESSION").strip().lower() == "gzip" else None
    insecure = otlp_setting("INSECURE").lower() or str(endpoint.scheme == "http").lower()
    if insecure == "true" and endpoint.scheme != "https":
        channel = grpc.insecure_channel(endpoint.netloc, compression=compression)
    else:
        files = map(otlp_setting, ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"))
        credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
        channel = grpc.secure_channel(endpoint.netloc, credentials, compression=compression)

    def send(request: bytes) -> Export:
        try:
            export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            export(request, timeout=timeout_seconds, metadata=tuple(headers.items()))
        except grpc.RpcError as error:
            # A collector that is only short of room for now says when to come back.
            throttled = "google.rpc.retryinfo-bin" in dict(error.trailing_metadata() or ())
            return _failed(error.code().name, throttled or error.code().name in _TRANSIENT_GRPC)
        return Export.ACCEPTED

    return send


def _failed(cause: object, transient: bool) -> Export:
    log.warning("The collector did not take spans (%s). They are %s.", cause, "kept" if transient else "dropped")
    return Export.TRY_AGAIN if transient else Export.REFUSED
