"""Language models. A provider's SDK is imported when its first request is made."""

from fleet.models.anthropic.clouds import Bedrock, Vertex
from fleet.models.anthropic.model import Anthropic
from fleet.models.base import Completion, Model, ModelError, Request
from fleet.models.fallback import Fallback
from fleet.models.names import model_named
from fleet.models.openai.model import OpenAI
from fleet.models.openai.ollama import Ollama

__all__ = [
    "Anthropic",
    "Bedrock",
    "Completion",
    "Fallback",
    "Model",
    "ModelError",
    "Ollama",
    "OpenAI",
    "Request",
    "Vertex",
    "model_named",
]
