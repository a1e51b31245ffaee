"""Links into Jaeger. Each is None when there is no known Jaeger."""

from __future__ import annotations

import json
import os
import time
from urllib.parse import urlencode

from fleet.core.records import JobSpec
from fleet.telemetry.trace_settings import jaeger_page

_MINUTE, _WEEK = 60 * 10**6, 7 * 86_400 * 10**6  # in microseconds


def trace_url(trace_id: str) -> str | None:
    return (page := jaeger_page()) and f"{page}/trace/{trace_id}"


def job_url(job: JobSpec, only_failed: bool = False) -> str | None:
    """A single job's trace, or the search that lists the traces of a batch's items."""
    if not job.batch:
        return trace_url(job.trace_id)
    # Not error=true, which some releases of Jaeger 2 misread in their memory store.
    tags = {"fleet.job.id": job.id} | ({"fleet.outcome": "failed"} if only_failed else {})
    search = {
        "service": os.environ.get("OTEL_SERVICE_NAME", "fleet"),
        "tags": json.dumps(tags, separators=(",", ":")),
        "start": job.created - _MINUTE,
        "end": int(time.time() * 10**6) + _WEEK,
        "limit": 100,
    }
    return (page := jaeger_page()) and f"{page}/search?{urlencode(search)}"
