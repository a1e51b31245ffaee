"""Tenants share a cluster. Each may have a budget for a period and a limit on its runs, and all take fair turns."""
