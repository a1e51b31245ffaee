"""The dicts that the subagent tools return to code, and send to a model as JSON."""

from __future__ import annotations

from typing import Any

from fleet.core.endings import shortfall
from fleet.core.history import Stop
from fleet.core.messages import Json
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.tools import Result


def refusal(error: str) -> Json:
    return {"success": False, "error": error, "output": None}


def _asked(choice: Json, task: str) -> Json:
    # The task goes last, so that it is what a long result loses first.
    return {key: choice[key] for key in ("agent_name", "llm", "permission_mode")} | {"task": task}


def outcome(choice: Json, task: str, stop: Stop, answer: Any) -> Json:
    """A run that was cut off is no success, but its text so far is kept."""
    if problem := shortfall(choice["agent_name"], stop):
        return refusal(problem) | {"output": answer}
    return {"success": True, "output": answer, **_asked(choice, task)}


def handle(choice: Json, task: str, job_id: str) -> Json:
    return {"success": True, "job_id": job_id, "status": "running", **_asked(choice, task)}


def progress(job_id: str, state: State | None) -> Json:
    """Of a background run. `state` may be None while it runs."""
    if state is None or state.stop is None:
        return {"success": True, "job_id": job_id, "status": "running"}
    choice = state.record.address[-1].arguments
    result = outcome(choice, state.messages[0].text[: choice["task_length"]], state.stop, state.answer)
    if state.error is not None:
        return {"success": False, "job_id": job_id, "status": "failed", "error": result["error"]}
    return {"success": True, "job_id": job_id, "status": "completed", "result": result}


def unknown(job_id: str) -> Json:
    return {"success": False, "job_id": job_id, "error": f"Job {job_id!r} not found"}


def for_model(shape: Json, failed: bool) -> Result:
    return Result(as_text(shape), "error" if failed else "done")
