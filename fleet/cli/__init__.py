"""The `fleet` command. Only the chosen command's module is imported, so that every command starts quickly.

A command NAME is two functions in its module: `NAME_arguments(parser)`, and `NAME(args)`, which gives the exit code.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Callable, Sequence

_COMMANDS = {
    "research": ("research", "answer each row of a table, with sources"),
    "corpus": ("corpus", "list, show and search documents as the research agents do"),
    "run": ("run", "run one agent on one prompt"),
    "up": ("up", "start the embedded cluster and keep it running"),
    "serve": ("serve", "serve the HTTP API and the console"),
    "token": ("serve", "make an API token for one tenant"),
    "worker": ("worker", "run a worker for an app"),
    "jobs": ("jobs", "list jobs"),
    "status": ("jobs", "show how far a job has come and what it has cost"),
    "show": ("show", "print a run's whole transcript, with each step's time and cost"),
    "stats": ("stats", "count runs, failures, cost and time by agent, model, tool or tenant"),
    "tree": ("tree", "show a job's runs"),
    "cancel": ("control", "cancel a job, or one run and its subtree"),
    "resume": ("control", "go on with a paused or interrupted job"),
    "retry": ("repair", "take a job's failed items on from the step that failed"),
    "rerun": ("repair", "redo one run, and then only what depended on it"),
    "export": ("research", "write a job's results as they stand"),
    "approvals": ("approvals", "list, approve and deny calls that wait for a person"),
    "prune": ("prune", "remove or archive finished work"),
    "flower": ("flower", "start Flower for a cluster"),
    "doctor": ("doctor", "check Redis, the history, the workers, the key and the collector"),
}
_LIST = "\n".join(f"  {name:11}{summary}" for name, (_, summary) in _COMMANDS.items())
_HELP = f"""usage: fleet COMMAND [OPTIONS]

Trees of LLM agents on a Celery cluster.

{_LIST}

`fleet COMMAND --help` lists its options. `fleet --version` prints the version."""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name, *rest = [*words[1:], "--help"] if words[:1] == ["help"] else words or [""]
    if name not in _COMMANDS:
        return _without_a_command(name)
    module_name, summary = _COMMANDS[name]
    # What is imported stays. Looking through it for garbage, then and at exit, would be much of a quick command.
    gc.disable()
    module = importlib.import_module(f"fleet.cli.{module_name}")
    gc.freeze()
    gc.enable()
    parser = argparse.ArgumentParser(prog=f"fleet {name}", description=f"{summary[0].upper()}{summary[1:]}.")
    getattr(module, f"{name}_arguments")(parser)
    return _run(getattr(module, name), parser.parse_intermixed_args(rest))


def _without_a_command(word: str) -> int:
    if word == "--version":
        from importlib.metadata import version

        print(f"fleet {version('fleet-agents')}")
        return 0
    if word in ("-h", "--help"):
        print(_HELP)
        return 0
    from difflib import get_close_matches

    close = " or ".join(f"`fleet {name}`" for name in get_close_matches(word, _COMMANDS, n=2))
    fix = f"Did you mean {close}?" if close else "The command comes first; `fleet --help` lists them."
    print(f"fleet: {word!r} is not a command. {fix}" if word else _HELP, file=sys.stderr)
    return 2


def _run(command: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    import logging

    from fleet.cli.terminal import Warnings, say
    from fleet.core.errors import FleetError

    logging.lastResort = Warnings(logging.WARNING)
    try:
        return command(args)
    except FleetError as error:
        say(f"fleet: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `fleet jobs | head`; Python would report it again as it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
