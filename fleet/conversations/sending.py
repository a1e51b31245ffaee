"""Sending a message to a job's root, which reads it exactly once."""

from __future__ import annotations

from fleet.core.errors import FleetError
from fleet.core.prompts import Prompt, as_state
from fleet.core.records import JobSpec, new_id
from fleet.core.state import State
from fleet.stores.base import Child
from fleet.stores.redis import conversations
from fleet.stores.redis.conversations import MOST_UNREAD, Delivery
from fleet.stores.redis.snapshots import MEMORY_NOTICE
from fleet.stores.redis.store import RedisStore

_LONGEST_KEY = 255
_REFUSALS = {
    Delivery.CANCELLED: "It was cancelled, or is being ended. Submit a new job with its State.",
    Delivery.CROWDED: f"It has {MOST_UNREAD} that it has not read yet. Send this one again later.",
    Delivery.FULL: MEMORY_NOTICE,
}


class Closed(FleetError):
    """The job takes no message now."""


async def send(store: RedisStore, job: JobSpec, root: State, message: Prompt, key: str | None) -> bool:
    """False if the job has had a message with this key."""
    if isinstance(message, State):
        raise ValueError("A message is what a prompt may be, but not a State.")
    if key is not None and not (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
        raise ValueError(f"A message's key is text of 1 to {_LONGEST_KEY} characters, not {key!r:.50}.")
    entry = as_state(message).history[-1]
    if job.batch:
        raise Closed(f"Job {job.id} is a batch, which takes no messages. Submit an item's State to go on with it.")
    delivery = await conversations.send(store, Child(root), entry, key or new_id())
    if delivery in _REFUSALS:
        raise Closed(f"Job {job.id} did not take the message. {_REFUSALS[delivery]}")
    return delivery is Delivery.SENT
