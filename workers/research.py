"""Workers for `fleet research --url ...`: start them with `fleet worker workers/research.py`.

Each job brings its own model and fields, from which a worker builds the agents. The text of its documents comes through
the history database, and the worker keeps its index of them under XDG_CACHE_HOME.

Agents of your own that you define in a copy of this file can be run over a table with `--agent`.
"""

from fleet.research.agents import research

__all__ = ["research"]
