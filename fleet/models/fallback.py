"""Several models that stand in for one another."""

from __future__ import annotations

from fleet.core.usage import Price
from fleet.models.base import Completion, Model, Request
from fleet.models.names import model_named


class Fallback(Model):
    """Each call goes to the first of these models that is not overloaded, down or out of quota.

    The runner chooses, since it alone knows what other workers have seen. A reply is priced, paced and traced as the
    model that gave it. Outside a call, a Fallback has its first model's name and price, and the smallest window.
    """

    def __init__(self, *models: Model | str) -> None:
        if not models or not all(isinstance(model, Model | str) for model in models):
            raise TypeError("Fallback takes models or their names, such as Fallback('claude-sonnet-5-6', 'gpt-5.6').")
        given = (model_named(model) if isinstance(model, str) else model for model in models)
        self._choices = tuple(choice for model in given for choice in model.choices)
        self.name, self.provider = self._choices[0].name, self._choices[0].provider
        self.max_output_tokens = min(choice.max_output_tokens for choice in self._choices)

    @property
    def choices(self) -> tuple[Model, ...]:
        return self._choices

    @property
    def price(self) -> Price | None:
        return self._choices[0].price

    @property
    def context_window(self) -> int:
        return min(choice.context_window for choice in self._choices)

    def prepare(self) -> None:
        for choice in self._choices:
            choice.prepare()

    async def complete(self, request: Request) -> Completion:
        return await self._choices[0].complete(request)

    def __repr__(self) -> str:
        return f"<model {' or '.join(choice.source for choice in self._choices)}>"
