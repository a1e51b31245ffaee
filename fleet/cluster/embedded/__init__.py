"""A real Redis and real workers on this machine, with no set-up."""
