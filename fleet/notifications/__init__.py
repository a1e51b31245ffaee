"""Telling channels and hooks how background subagents ended."""
