"""The one runner: claim a run, advance it, commit each step. It serves a process and a cluster alike."""
