"""What submits jobs, follows them and removes them."""
