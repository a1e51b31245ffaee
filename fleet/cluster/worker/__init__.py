"""A worker process: its heartbeat, health, metrics and logs."""
