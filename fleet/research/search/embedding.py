"""A sentence-embedding model from the Hugging Face hub or a folder, run by ONNX Runtime."""

import json
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

from fleet.core.errors import FleetError
from fleet.core.records import digest
from fleet.research.documents.onnx_runtime import onnx_runtime
from fleet.research.search.bert import bert_graph

DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENGLISH_MODEL = "Xenova/all-MiniLM-L6-v2"
_MAX_TOKENS = 256
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")


def embedders() -> tuple["Embedder", "Embedder | None"]:
    """The model for all text, and a second that is better at English, unless the user has chosen one."""
    if chosen := os.environ.get("FLEET_EMBEDDING_MODEL"):
        return _loaded(chosen), None
    return _loaded(DEFAULT_MODEL), _loaded(ENGLISH_MODEL)


@cache
def _loaded(model: str) -> "Embedder":
    try:
        return Embedder(model)
    except Exception as error:  # The hub, the tokenizer and the runtime each have errors of their own.
        raise FleetError(
            f"The embedding model {model} cannot be loaded: {error}. FLEET_EMBEDDING_MODEL takes a name on the Hugging "
            "Face hub or a folder, with tokenizer.json and either model.onnx or a BERT model's model.safetensors."
        ) from None


class Embedder:
    def __init__(self, model: str) -> None:
        self._model = model
        tokenizer = Tokenizer.from_file(str(self._file("tokenizer.json")))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        # The default's own ONNX files are either four times as large or made for one kind of processor.
        weights = self._file(*_ONNX_FILES * (model != DEFAULT_MODEL), "model.safetensors")
        graph: str | bytes = str(weights)
        if weights.suffix != ".onnx":
            graph = bert_graph(weights, json.loads(self._file("config.json").read_text()))
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.identity = digest(Path(model).name, weights.name, weights.stat().st_size)
        self.width = len(self.embed("a"))

    def knows_the_words(self, text: str) -> bool:
        """A model cuts the words of a language that it was not trained on into many small tokens."""
        words = re.findall(r"\w+", text)
        return len(self._tokenizer.encode(" ".join(words), add_special_tokens=False).ids) < 1.8 * len(words)

    def embed(self, text: str) -> Any:
        """A vector of length 1."""
        ids = np.array([self._tokenizer.encode(" ".join(text.split())).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {each.name: inputs[each.name] for each in self._session.get_inputs()})[0][0]
        vector = output.mean(axis=0) if output.ndim > 1 else output
        return vector / (np.linalg.norm(vector) or 1)

    def _file(self, *names: str) -> Path:
        """The first of these that the model has. What was downloaded before needs no network."""
        if Path(self._model).is_dir():
            paths = [Path(self._model, name) for name in names]
            if found := next(filter(Path.is_file, paths), None):
                return found
            raise FileNotFoundError(f"it has no {' or '.join(names)}")
        for offline in (True, False):
            for name in names:
                try:
                    return Path(hf_hub_download(self._model, name, local_files_only=offline))
                except Exception as error:
                    failure = error
        raise failure
