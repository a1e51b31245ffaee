"""`fleet doctor --live`: a few real requests, to find where a provider differs from what Fleet's tests assume."""

from __future__ import annotations

import io
import logging
import secrets
from collections.abc import Iterator
from typing import Any

import pydantic

from fleet import Agent, Image, Limits, Message, State, web_search
from fleet.cluster.client.diagnostics import Finding
from fleet.core.errors import FleetError, describe
from fleet.core.history import Reply
from fleet.core.run_errors import JobPaused
from fleet.models import Model

BUDGET_DOLLARS = 0.25
_MAX_TOKENS, _PATIENCE_SECONDS = 2048, 20
_CACHED_LINES = 600  # over 4,096 tokens, the longest minimum that a provider sets for caching


class Surprise(Exception):
    """The provider answered, but not as Fleet expects."""


class Stock(pydantic.BaseModel):
    total: int
    note: str | None = None


class Counts(pydantic.BaseModel):
    counts: dict[str, int]


class Year(pydantic.BaseModel):
    year: int


class LiveChecks(logging.Handler):
    """As a log handler, it hears of the requests that were refused and then mended."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self._states: list[State] = []
        self._notes: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._notes.append(record.getMessage())

    def findings(self) -> Iterator[Finding]:
        checks = {"tool call": self._tool_call, "typed answer": self._typed_answer, "picture": self._picture}
        checks |= {"caching": self._caching}
        if self._model.provider == "anthropic":
            checks |= {"search": self._search, "typed search": self._typed_search}
        log = logging.getLogger("fleet.models")
        log.addHandler(self)
        log.setLevel(logging.INFO)
        log.propagate = False
        for name, check in checks.items():
            try:
                seen = check()
                yield Finding(name, "warning" if self._notes else "ok", " ".join([seen, *self._notes]))
            except Surprise as surprise:
                yield Finding(name, "warning", " ".join([str(surprise), *self._notes]))
            except Exception as error:
                yield Finding(name, "failed", describe(error))
                if isinstance(error, JobPaused) and not any(state.turn for state in self._states):
                    break  # the key or the address is wrong, so the other checks would fail alike
            self._notes.clear()
        log.removeHandler(self)
        requests = sum(state.usage.requests for state in self._states)
        if any(state.usage.cost is None for state in self._states):
            yield Finding("spent", "warning", f"{requests} requests to a model that has no price. Give it a price=.")
        else:
            yield Finding("spent", "ok", f"${self._spent():.4f} on {requests} requests. Compare it with your bill.")

    def _spent(self) -> float:
        return sum((state.usage.cost or 0) + state.usage.presumed_cost for state in self._states)

    def _run(self, prompt: Any, **options: Any) -> State:
        state = prompt if isinstance(prompt, State) else State(messages=[Message("user", prompt)])
        left = BUDGET_DOLLARS - self._spent()
        if left <= 0:
            raise FleetError(f"The ${BUDGET_DOLLARS} for these checks is spent.")
        self._states.append(state)
        agent = Agent(self._model, name="doctor", max_tokens=_MAX_TOKENS, reporter=None, **options)
        agent.run(state, Limits(budget=left if self._model.price else None, patience=_PATIENCE_SECONDS))
        if state.stopped and state.status != "done":
            raise Surprise(f"The run ended early: {state.stopped}.")
        return state

    def _tool_call(self) -> str:
        code = secrets.token_hex(3)

        def door_code() -> str:
            """Look up today's code for the door"""
            return code

        state = self._run("What is today's code for the door? Use the tool.", tools=[door_code])
        _expect(code in state.answer, f"The answer lacks the tool's result: {state.answer!r:.200}.")
        return "The model called a tool and used its result."

    def _typed_answer(self) -> str:
        stock = self._run("There are 3 bolts and 4 nuts. Give the total.", output=Stock).answer
        counts = self._run("There are 3 bolts and 4 nuts. Give the count of each.", output=Counts).answer
        _expect(stock.total == 7 and sorted(counts.counts.values()) == [3, 4], f"It gave {stock!r} and {counts!r}.")
        revisions = sum(state.revisions for state in self._states[-2:])
        _expect(not revisions, f"The answers fitted their schemas only after {revisions} revisions.")
        return "Both a plain schema and one with a dict were kept to."

    def _picture(self) -> str:
        import PIL.Image

        PIL.Image.new("RGB", (200, 200), "blue").save(png := io.BytesIO(), "PNG")
        block = (picture := Image(png.getvalue())).block
        state = self._run([picture, "Which colour is this? Answer in one word."])
        _expect("blue" in state.answer.lower(), f"It calls a blue picture {state.answer!r:.200}.")
        tokens = state.usage.prompt_tokens
        _expect(tokens <= block["tokens"], f"It counted {tokens:,} tokens, past the bound of {block['tokens']:,}.")
        return f"The model saw it, in a prompt of {tokens:,} tokens."

    def _caching(self) -> str:
        def shelf_count() -> int:
            """Count the shelves"""
            return _CACHED_LINES

        system = "\n".join(f"Shelf {n} holds box {secrets.randbelow(10**6)}." for n in range(_CACHED_LINES))
        *_, usage = (self._run("Say OK.", system=system, tools=[shelf_count]).usage for _ in range(2))
        tokens = usage.prompt_tokens
        _expect(usage.cache_read_tokens > 0, f"A repeated prompt of {tokens:,} tokens was not read from the cache.")
        return f"{usage.cache_read_tokens:,} of {tokens:,} repeated tokens were read from the cache."

    def _search(self) -> str:
        state = self._run("Search the web: when was Claude Shannon born?", tools=[web_search(max_uses=1)])
        _expect(state.usage.searches == 1, f"One search was allowed, and {state.usage.searches} were billed.")
        blocks = [block for entry in state.history if isinstance(entry, Reply) for block in entry.blocks]
        _expect(any(block.get("citations") for block in blocks), "The answer cites no page.")
        return "The model searched once and cited a page."

    def _typed_search(self) -> str:
        prompt = "Search the web: in which year was Claude Shannon born?"
        state = self._run(prompt, tools=[web_search(max_uses=1)], output=Year)
        _expect(
            state.answer.year == 1916 and state.usage.searches, f"{state.usage.searches} searches, {state.answer!r}."
        )
        _expect(not state.revisions, f"The answer fitted its schema only after {state.revisions} revisions.")
        return "A typed answer works together with search."


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Surprise(otherwise)
