"""The public name of the Celery application on a cluster's Redis."""

from fleet.cluster.celery.app import celery_app

__all__ = ["celery_app"]
