"""Running jobs on Celery: the client, workers, the embedded cluster and the bridge to a user's own Celery."""
