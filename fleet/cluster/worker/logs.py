"""A server process's log: one line a record, with the ids that lead to its run and trace, and without secrets."""

from __future__ import annotations

import logging
import sys
from datetime import UTC, datetime

import orjson
from opentelemetry import trace

from fleet.core.context import current_call
from fleet.core.text import plain
from fleet.observers import Observer, Visit
from fleet.telemetry.redaction import redact
from fleet.telemetry.tracing import current_run, run_span_id

log = logging.getLogger("fleet")


def _ids() -> dict[str, str]:
    if (run := current_run.get()) is None:
        return {}
    ids = {"agent": run.name, "job_id": run.job, "run_id": run.id, "trace_id": run.trace_id}
    in_tool = current_call.get() is not None
    ids["span_id"] = f"{trace.get_current_span().get_span_context().span_id:016x}" if in_tool else run_span_id(run)
    return ids


class Formatter(logging.Formatter):
    def __init__(self, *, json: bool) -> None:
        super().__init__()
        self._json = json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            **_ids(),
        }
        if record.exc_info:
            fields["exception"] = redact(self.formatException(record.exc_info))
        if self._json:
            return orjson.dumps(fields).decode()
        run = f" [{fields['run_id']}]" if "run_id" in fields else ""
        line = f"{fields['time']} {record.levelname}{run} {fields['message']}\n{fields.get('exception', '')}"
        return plain(line.rstrip()).replace("\n", "\n    ")


def configure(*, json: bool, level: str = "info") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(json=json))
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)
    # Below warnings these write a line for every request, and at debug the request itself.
    for name in ("anthropic", "openai", "httpx2", "httpcore2", "mcp", "tornado.access"):
        logging.getLogger(name).setLevel(logging.WARNING)


class Endings(Observer):
    """An observer that logs each failure and each root's end. Other ends are for the debug level."""

    def left(self, visit: Visit) -> None:
        state = visit.state
        if not (visit.finished and state.stop):
            return
        if state.status in ("failed", "timeout"):
            log.warning("%s ended as %s: %.1000s", state.name, state.status, state.error, exc_info=state.exception)
        else:
            log.log(logging.DEBUG if state.record.lineage else logging.INFO, "%s is %s.", state.name, state.status)
