"""Research over HTTP: a table and documents go in, and reviewed answers come out."""
