"""The Celery message that wakes a run: task protocol 2, in kombu's envelope for Redis.

It holds ids and trace context, never a prompt or a result. It is made once, with the run, and the store's script
publishes it in the same atomic step that makes the run ready. A fan-out is a chord: each child carries the
group, its index and the body, which is its parent's own task.
"""

from __future__ import annotations

import base64
import functools

import orjson

from fleet.core import codec
from fleet.core.messages import Json
from fleet.stores.base import Child
from fleet.telemetry.tracing import traceparent

TASK = "fleet.run"


@functools.lru_cache(maxsize=64)
def _body(chord_body_id: str | None) -> str:
    chord: Json = {"task": TASK, "args": [], "kwargs": {}, "options": {"task_id": chord_body_id}}
    chord |= {"subtask_type": None, "immutable": True}
    embedded = {"callbacks": None, "errbacks": None, "chain": None, "chord": chord if chord_body_id else None}
    return base64.b64encode(codec.pack([[], {}, embedded])).decode()


def message_for(child: Child) -> bytes:
    record = child.state.record
    headers = {
        "lang": "py",
        "task": TASK,
        "id": record.id,
        "shadow": record.name,
        "root_id": record.lineage[0] if record.lineage else record.id,
        "parent_id": record.lineage[-1] if record.lineage else None,
        "group": child.group if child.joins else None,
        "group_index": child.position if child.joins else None,
        "argsrepr": "()",
        "kwargsrepr": "{}",
        "traceparent": traceparent(record),
    }
    properties = {
        "correlation_id": record.id,
        "delivery_info": {"exchange": "", "routing_key": record.queue},
        "delivery_tag": record.id,
        "body_encoding": "base64",
    }
    return orjson.dumps(
        {
            "body": _body(record.parent_id if child.joins else None),
            "content-encoding": "binary",
            "content-type": "application/x-msgpack",
            "headers": headers,
            "properties": properties,
        }
    )
