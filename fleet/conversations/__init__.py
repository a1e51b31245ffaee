"""Talking to a job after it was submitted. `engine/inbox.py` is the root's side."""

from fleet.conversations.sending import Closed as Closed
