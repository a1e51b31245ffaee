"""Where the outcomes of background subagents may be sent, and who is told of them.

The app registers its channels and hooks when it is imported, so every process that runs its agents has the same.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from fleet.core.errors import FleetError, ToolError
from fleet.core.messages import Json
from fleet.core.results import as_text

ORIGIN, ALL = "origin", "all"
ORIGIN_KEYS = ("platform", "chat_id", "thread_id", "session_id")


class Target(NamedTuple):
    platform: str
    chat: str = ""
    thread: str = ""

    @classmethod
    def parse(cls, text: str) -> Target:
        return cls(*text.split(":", 2))

    def __str__(self) -> str:
        return ":".join(self).rstrip(":")


@dataclass(frozen=True)
class Completed:
    """How a background subagent ended. `id` is the same on every attempt to tell of it, so repeats can be dropped."""

    id: str
    job_id: str
    run_id: str  # what spawn_subagent gave as its job_id
    agent: str
    task: str
    status: str
    output: Any
    error: str | None
    session_id: str | None

    @property
    def text(self) -> str:
        """The message for a person."""
        heading = f"{self.error}." if self.error else f"{self.agent} has finished."
        task = self.task if len(self.task) <= 200 else self.task[:199] + "…"
        return f"{heading}\nTask: {task}\n\n{as_text(self.output)}".strip()


@dataclass(frozen=True)
class JobEnded(Completed):
    """How a job that was submitted with `notify=` ended. `task` is its latest message; a batch's `output` is counts."""

    tenant: str | None
    meta: Json


class DeliveryError(FleetError):
    """A channel did not take a message. It is tried again, unless the error is `final`."""

    def __init__(self, message: str, *, final: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.final, self.retry_after = final, retry_after


class Channel(ABC):
    """`chats` are those that a model may name, and that "all" reaches: each is `chat` or `chat:thread`."""

    def __init__(self, name: str, chats: Iterable[str | int] | str | int) -> None:
        if not name or ":" in name or name in (ORIGIN, ALL):
            raise ValueError(f"A channel's name has no colon and is not 'origin' or 'all', unlike {name!r}.")
        self.name = name
        listed = [chats] if isinstance(chats, str | int) else chats
        self.targets = [Target.parse(f"{name}:{chat}") for chat in listed]

    @abstractmethod
    async def send(self, target: Target, completed: Completed) -> None:
        """Make one attempt. Any exception but a final DeliveryError leads to another."""


Hook = TypeVar("Hook", bound=Callable[[Completed], Any])

channels: dict[str, Channel] = {}
hooks: dict[str, Callable[[Completed], Any]] = {}


def register(*added: Channel) -> None:
    """Allow deliveries through these channels. One with the name of an earlier one replaces it."""
    if wrong := [each for each in added if not isinstance(each, Channel)]:
        raise TypeError(f"register takes channels, such as Slack(['C0123ABC']), not {wrong[0]!r}.")
    channels.update({channel.name: channel for channel in added})


def on_job_completed(hook: Hook) -> Hook:
    """Call this function, sync or async, at least once for each background subagent that ends in any way."""
    if not getattr(hook, "__name__", "").isidentifier():
        raise TypeError(f"Workers find a hook by its name, and {hook!r} has none. Define it with `def`.")
    module = "" if (known := hooks.get(hook.__name__)) is None else known.__module__
    if module not in ("", "__main__", hook.__module__):
        raise ValueError(f"There is a hook named {hook.__name__} in {module} already. Rename one of them.")
    hooks[hook.__name__] = hook
    return hook


def registered_targets() -> list[Target]:
    return [target for channel in channels.values() for target in channel.targets]


def check_target(deliver: str) -> None:
    """Refuse what the operator has not registered. A registered chat's threads come with it."""
    target, known = Target.parse(deliver), registered_targets()
    if deliver in ("", ORIGIN) or (deliver == ALL and known) or target in known or target._replace(thread="") in known:
        return
    choices = ", ".join([ORIGIN, *[ALL] * bool(known), *map(str, known)])
    raise ToolError(f"Cannot deliver to {deliver!r}. Choose from: {choices}; or leave deliver out.")


def checked_recipient(notify: object, has_app: bool, of_workers: Sequence[Sequence[str] | None] = ()) -> str:
    """A process that submits by name may not have imported the app. With no worker to ask, it cannot know."""
    if not isinstance(notify, str) or "/" in notify or not 0 < len(notify) <= 200:
        raise ValueError("notify names a channel that the app has registered, as 'name' or 'name:chat', not a URL.")
    target, known = Target.parse(notify), set(registered_targets())
    known.update(Target.parse(each) for targets in of_workers for each in targets or ())
    can_know = has_app or channels or (of_workers and None not in of_workers)
    if can_know and not known & {target, target._replace(thread="")}:
        # Chats are listed only to a caller who may name one.
        shown = {str(each) if target.chat or not each.chat else f"{each.platform}:CHAT" for each in known}
        choices = ", ".join(sorted(shown)) or "none"
        raise ValueError(f"Cannot notify {notify!r}. The app has registered: {choices}. See fleet.channels.register.")
    return str(target)


def checked_origin(origin: Any) -> Json | None:
    """An origin as it is stored. It may be given as `platform:chat[:thread]`."""
    if origin is None:
        return None
    given = dict(zip(ORIGIN_KEYS, Target.parse(origin), strict=False)) if isinstance(origin, str) else origin
    if not isinstance(given, dict) or given.keys() - set(ORIGIN_KEYS):
        raise ValueError(f"origin is 'platform:chat[:thread]' or a dict of {', '.join(ORIGIN_KEYS)}, not {origin!r}.")
    return {key: str(value) for key, value in given.items() if value not in (None, "")}


def targets_of(deliver: str, origin: Json) -> list[Target]:
    """The origin's chat need not be registered, since code named it and not a model. Its platform must be."""
    if deliver == ORIGIN:
        return [Target(*(origin.get(key, "") for key in ORIGIN_KEYS[:3]))] if "platform" in origin else []
    if deliver == ALL:
        return registered_targets()
    return [Target.parse(deliver)] if deliver else []
