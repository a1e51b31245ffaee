"""The HTTP API and the console. A server keeps no state of its own, so any number may serve one cluster."""

UPLOAD_QUOTA_MIB = 5120  # for each tenant. It stands here so that `fleet serve --help` need not import the server.
