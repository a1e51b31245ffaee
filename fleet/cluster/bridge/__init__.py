"""The bridge to the user's own Celery application: an agent as its task, and its task as a tool."""
