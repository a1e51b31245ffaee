"""The history database: finished runs and jobs in SQLite or PostgreSQL."""
