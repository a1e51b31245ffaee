"""The app of app.py, with receivers that write each of Celery's signals in the journal."""

from celery import signals

from fleet import Agent
from fleet.testing import FakeModel
from tests.faults.app import root, write  # noqa: F401

broken = Agent(FakeModel(lambda request: OSError("the disk is full")), name="broken")


def note(signal, sender, state=None, result=None, exception=None, einfo=None, **more):
    request = getattr(sender, "request", None)
    facts = {"run": request and request.id, "agent": request and request.shadow, "state": state, "result": result}
    write("signal", signal.name, error=exception and f"{exception!r} {einfo}", **facts)


for name in signals.__all__:
    if name.startswith(("task_", "worker_", "celeryd_")) and name != "task_sent":
        getattr(signals, name).connect(note)
