"""Where runs are kept: in memory, in files, in Redis or in the history database."""
