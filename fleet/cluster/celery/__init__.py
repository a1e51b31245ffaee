"""Everything that touches Celery's or kombu's internals."""
