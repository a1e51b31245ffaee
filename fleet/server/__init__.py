"""The HTTP API and the console. A server keeps no state of its own, so any number may serve one cluster."""
