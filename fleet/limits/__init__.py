"""What a call may cost and when it may go: budgets, quota, cache warming and economy mode."""
