"""The answers of earlier runs, and when they can be reused."""
