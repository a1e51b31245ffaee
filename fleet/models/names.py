"""From a model's name to a Model."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

from fleet.models.anthropic.clouds import Bedrock, Vertex
from fleet.models.anthropic.model import Anthropic
from fleet.models.base import Model
from fleet.models.openai.model import OpenAI
from fleet.models.openai.ollama import Ollama

_PROVIDERS: dict[str, Callable[[str], Model]] = {
    "anthropic": Anthropic,
    "openai": OpenAI,
    "ollama": Ollama,
    "bedrock": Bedrock,
    "vertex": Vertex,
}


@functools.lru_cache(maxsize=256)
def model_named(name: str) -> Model:
    provider, _, model = name.partition("/")
    if provider in _PROVIDERS and model:
        return _PROVIDERS[provider](model)
    if name.startswith("claude-"):
        return Anthropic(name)
    if re.match(r"gpt-|o\d(-|$)", name):
        return OpenAI(name)
    raise ValueError(
        f"Unknown model {name!r}. Use a Claude or GPT id such as 'claude-haiku-5-5', or name the API that serves it: "
        "'anthropic/NAME', 'bedrock/NAME', 'vertex/NAME', 'openai/NAME' or 'ollama/NAME'."
    )
