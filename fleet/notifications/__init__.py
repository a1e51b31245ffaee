"""Telling channels and hooks how background subagents and jobs ended."""
