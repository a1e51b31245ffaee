"""What a run may start from."""

from __future__ import annotations

from typing import Any

from fleet.core.media import Content, Medium, as_content, has_media
from fleet.core.messages import Message
from fleet.core.results import Unstorable, as_text
from fleet.core.state import State

Prompt = str | Medium | list[Any]


def problem_with(prompt: object) -> str | None:
    """Why this cannot be a prompt, if it cannot."""
    if not (isinstance(prompt, str) or has_media(prompt)):
        return f"A prompt must be text, or a list with an Image or Document in it, not {type(prompt).__name__}."
    if isinstance(prompt, str) and not prompt.strip():
        return "The prompt is empty. Give the agent something to do."
    try:
        content_of(prompt)
    except Unstorable as error:
        return f"The prompt cannot be stored: {error}."
    return None


def content_of(prompt: Any) -> Content:
    return as_content(prompt) if has_media(prompt) else as_text(prompt)


def as_state(prompt: Prompt | State) -> State:
    if not isinstance(prompt, State):
        if problem := problem_with(prompt):
            raise ValueError(problem)
        return State(messages=[Message.user(prompt)])
    if not prompt.transcript or (prompt.transcript[-1]["role"] != "user" and not (prompt.reply or prompt.calls)):
        raise ValueError(f"State {prompt.id} must end in a user message. Add one with add_message(Message.user(...)).")
    if not isinstance(said := prompt.transcript[-1]["content"], list) and (problem := problem_with(said)):
        raise ValueError(problem)
    return prompt
