"""What one row's lead is asked. A job's rows share one agent, so what differs between them is in the prompt."""

import contextlib
from typing import Self

import pydantic

from fleet.core.history import InputMessage
from fleet.core.messages import Json, text_of
from fleet.core.state import State

_MARK = "\n\nTask: "


def prompt_of(state: State) -> str:
    """From the history, which keeps it even when a long run's prompt is shortened."""
    return next((text_of(entry.content) for entry in state.history if isinstance(entry, InputMessage)), "")


class Task(pydantic.BaseModel):
    question: str = ""
    fields: list[str] | None = None
    """The keys of the answer form to fill, if not all."""
    documents: list[str] | None = None
    """The only files that the row may use."""
    passages: list[Json] = pydantic.Field(default_factory=list)
    """The whole text of those files, if they are short."""

    @property
    def prompt(self) -> str:
        """The bare question where that says everything. One that looks as if it had details always gets its own."""
        details = self.model_dump_json(exclude={"question"}, exclude_defaults=True)
        return self.question if details == "{}" and _MARK not in self.question else self.question + _MARK + details

    @classmethod
    def parse(cls, prompt: str) -> Self:
        question, mark, details = prompt.rpartition(_MARK)
        if mark:
            with contextlib.suppress(pydantic.ValidationError):
                return cls.model_validate_json(details).model_copy(update={"question": question})
        return cls(question=prompt)

    @classmethod
    def of(cls, state: State) -> Self:
        """A subagent's prompt was written by a model, so no details are read from it."""
        prompt = prompt_of(state)
        return cls(question=prompt) if state.parent_id else cls.parse(prompt)
