"""Language models. A provider's SDK is imported when its first request is made."""

from fleet.models.anthropic.model import Anthropic
from fleet.models.base import Completion, Model, ModelError, Request
from fleet.models.fallback import Fallback
from fleet.models.names import model_named
from fleet.models.openai.model import Ollama, OpenAI

__all__ = ["Anthropic", "Completion", "Fallback", "Model", "ModelError", "Ollama", "OpenAI", "Request", "model_named"]
