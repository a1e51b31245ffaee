"""Doing part of a job again: `job.retry()` and `cluster.rerun(run_id)`.

A repair takes some finished runs of one tree back to a state that they could have been in after a crash, and queues
them. The engine then goes on as it would after that crash, so it knows next to nothing of repairs.

`attempt` finds what to take back in one run, `planner` which runs that concerns, and `operations` stores the outcome.
"""
