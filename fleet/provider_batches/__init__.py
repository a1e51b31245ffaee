"""Economy mode: model turns that wait for a provider's batch API."""
