"""What a call may cost and when it may go: budgets, quota, retries and cache warming."""
