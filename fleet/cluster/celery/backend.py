"""Celery's result backend, as a view of the runs that Fleet stores. It writes nothing.

`AsyncResult(run_id)` gives a run's state and answer, and `GroupResult.restore(group)` the header of a chord.
"""

from __future__ import annotations

import functools
from datetime import UTC, datetime
from typing import Any

from celery import states
from celery.backends.base import BaseBackend
from celery.exceptions import TaskRevokedError

from fleet.core.history import RunStatus
from fleet.core.run_errors import RunFailed
from fleet.event_loop import wait_for
from fleet.stores.redis.connection import Link
from fleet.stores.redis.reader import RunReader

_STATES = {
    RunStatus.DONE: states.SUCCESS,
    RunStatus.STOPPED: states.SUCCESS,
    RunStatus.FAILED: states.FAILURE,
    RunStatus.TIMEOUT: states.REVOKED,
    RunStatus.CANCELLED: states.REVOKED,
}


class StoredRuns(BaseBackend):  # type: ignore[misc]
    @functools.cached_property
    def _runs(self) -> RunReader:
        return RunReader(Link(self.app.fleet_url, patience=60))

    def _get_task_meta_for(self, task_id: str) -> dict[str, Any]:
        if not (found := wait_for(self._runs.nodes([task_id]))):
            return {"task_id": task_id, "status": states.PENDING, "result": None}
        (node,) = found
        return {
            "task_id": task_id,
            "name": node.name,
            "status": _STATES.get(node.status, states.STARTED if node.began else states.PENDING),
            "result": self._result(task_id, node.status) if node.status.finished else None,
            "traceback": None,
            "children": [((id, None), None) for id in node.children],
            "parent_id": node.parent_id,
            "group_id": node.group,
            "date_done": node.ended and datetime.fromtimestamp(node.ended, UTC),
        }

    def _result(self, run_id: str, status: RunStatus) -> Any:
        answer = error = str(status)
        if self.app.fleet_answers:
            state = self._runs.load(run_id)
            answer, error = state.answer, state.error or error
        if _STATES[status] == states.SUCCESS:
            return answer
        return RunFailed(error) if status == RunStatus.FAILED else TaskRevokedError(error)

    def _restore_group(self, group_id: str) -> dict[str, Any] | None:
        parents = wait_for(self._runs.nodes([group_id.rpartition("-")[0]]))  # a group is named for its parent and turn
        children = wait_for(self._runs.nodes([id for parent in parents for id in parent.children]))
        header = [self.app.AsyncResult(child.id) for child in children if child.group == group_id]
        return {"result": self.app.GroupResult(group_id, header)} if header else None

    def _store_result(self, task_id: str, result: Any, state: str, *args: Any, **options: Any) -> Any:
        """Only a run's own commits change it."""
        return result

    def _forget(self, task_id: str) -> None:
        """Runs stay until `fleet prune`."""
