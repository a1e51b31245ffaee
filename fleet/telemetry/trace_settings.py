"""What the environment says about traces: where they go, what they hold, and where they can be seen."""

from __future__ import annotations

import os
from urllib.parse import SplitResult, urlsplit


def otlp_setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def collector() -> SplitResult | None:
    """None if traces are not to be exported."""
    off = os.environ.get("OTEL_TRACES_EXPORTER") == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if off or not (endpoint := otlp_setting("ENDPOINT")):
        return None
    return urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")  # gRPC takes a bare host and port


def uses_grpc() -> bool:
    return otlp_setting("PROTOCOL") == "grpc"


def captures_content() -> bool:
    asked = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return asked.lower() in ("true", "span_only", "span_and_event")


def jaeger_page() -> str | None:
    if page := os.environ.get("FLEET_JAEGER_URL"):
        return page.rstrip("/")
    local = [f"{host}:{port}" for host in ("localhost", "127.0.0.1") for port in (4317, 4318)]
    return "http://localhost:16686" if (endpoint := collector()) and endpoint.netloc in local else None
