import gc
import logging
import os
import signal
import sys

import pytest

# A shell starts a background job with SIGINT ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Hundreds of processes import Fleet, and each would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_SHARING_A_CLUSTER = ("behaviour", "console", "money", "research", "server")
_in_unit_test = False


def pytest_itemcollected(item):
    """A test's folder gives its tier. Tests that share a cluster go to the same process, so that it starts once."""
    folder = item.path.parent.name
    item.add_marker(folder if folder in ("unit", "operations") else "integration")
    item.add_marker(pytest.mark.xdist_group(folder if folder in _SHARING_A_CLUSTER else f"{folder}-{item.path.stem}"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    global _in_unit_test
    _in_unit_test = bool(item.get_closest_marker("unit"))
    return (yield)


def unit_tests_start_no_process(event, args):
    if _in_unit_test and event in ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"):
        pytest.fail(f"A unit test may not start a process ({event}). Move it out of tests/unit.")


sys.addaudithook(unit_tests_start_no_process)


@pytest.fixture(autouse=True)
def loggers_as_they_were():
    """A command that runs in this process sets them up as if the process were its own."""
    yield
    for logger in map(logging.getLogger, ("fleet", "fleet.models")):
        logger.setLevel(logging.NOTSET)
        logger.handlers, logger.propagate = [], True


@pytest.fixture(autouse=True, scope="session")
def no_outside_services():
    """No test can reach a real provider, collector or cluster through the environment that it was started in."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "OPENAI_", "OTEL_")) or name in ("FLEET_URL", "FLEET_HISTORY_URL"):
                patch.delenv(name)
        yield
