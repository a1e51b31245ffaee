"""Running `fleet` in a fork of a process that has done the imports, for tests that need dozens of commands."""

import multiprocessing
import os
import sys

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        *(f"fleet.cli.{name}" for name in ("worker", "run", "control", "tree", "approvals", "prune")),
        *("fleet.agent", "fleet.testing", "fleet.cluster.celery.transport", "celery.worker.consumer"),
        *("pytest", __name__),  # a child imports its parent's main module
    ]
)


def start_fleet(words, env, files, folder=None):
    """`files` maps file descriptors to the paths that they read or append to."""
    process = _processes.Process(target=_main, args=(list(map(str, words)), dict(env), files, folder))
    process.start()
    return process


def _main(words, env, files, folder):
    from fleet.cli import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder or ".")
    for number, path in files.items():
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT), number)
    sys.exit(main(words))
