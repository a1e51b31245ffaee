"""Spans: their ids, how they are read off a history, and how they reach a collector."""
