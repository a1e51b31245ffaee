"""What the code inside a job can know of its caller, and the resources that its process holds open."""
