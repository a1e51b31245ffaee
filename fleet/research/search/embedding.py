"""A sentence-embedding model from the Hugging Face hub or a folder, run by ONNX Runtime."""

import json
import os
import re
from dataclasses import dataclass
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

_WEIGHTS = ("model.safetensors",)  # for a model whose ONNX files are four times as large, or for one kind of processor


@dataclass(frozen=True)
class Source:
    """Where a model is, and how it was trained to be used."""

    name: str
    files: tuple[str, ...] = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx", *_WEIGHTS)
    max_tokens: int = 256
    query_prefix: str = ""
    passage_prefix: str = ""
    unrelated: float = 0
    """The cosine of two texts that have nothing in common."""


MULTILINGUAL = Source("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", _WEIGHTS)
# One is trained on similar sentences and the other on questions with their answers, so they miss different passages.
ENGLISH = (
    Source("Xenova/all-MiniLM-L6-v2"),
    Source("intfloat/e5-small-v2", _WEIGHTS, 512, "query: ", "passage: ", unrelated=0.75),
)


def embedders() -> tuple["Embedder", list["Embedder"]]:
    """The model for all text, and those that are better at English, unless the user has chosen one."""
    if chosen := os.environ.get("FLEET_EMBEDDING_MODEL"):
        return _loaded(Source(chosen)), []
    return _loaded(MULTILINGUAL), [_loaded(source) for source in ENGLISH]


@cache
def _loaded(source: Source) -> "Embedder":
    try:
        return Embedder(source)
    except Exception as error:  # The hub, the tokenizer and the runtime each have errors of their own.
        raise FleetError(
            f"The embedding model {source.name} cannot be loaded: {error}. FLEET_EMBEDDING_MODEL takes a name on the "
            "Hugging Face hub or a folder, with tokenizer.json and model.onnx or a BERT model's model.safetensors."
        ) from None


class Embedder:
    def __init__(self, source: Source) -> None:
        self._source = source
        tokenizer = Tokenizer.from_file(str(self._file("tokenizer.json")))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=source.max_tokens)
        self._tokenizer = tokenizer.compile()
        weights = self._file(*source.files)
        graph: str | bytes = str(weights)
        if weights.suffix != ".onnx":
            graph = bert_graph(weights, json.loads(self._file("config.json").read_text()))
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.identity = digest(Path(source.name).name, weights.name, weights.stat().st_size)
        self.width = len(self.embed("a"))

    def knows_the_words(self, text: str) -> bool:
        """A model cuts the words of a language that it was not trained on into many small tokens."""
        words = re.findall(r"\w+", text)
        return len(self._tokenizer.encode(" ".join(words), add_special_tokens=False).ids) < 1.8 * len(words)

    def similarity(self, query: str, passages: Any) -> Any:
        """For each vector of ``passages``, from about 0 if it is unrelated to 1 if it is the same."""
        cosines = passages @ self._vector(self._source.query_prefix + query)
        return (cosines - self._source.unrelated) / (1 - self._source.unrelated)

    def embed(self, passage: str) -> Any:
        return self._vector(self._source.passage_prefix + passage)

    def _vector(self, text: str) -> Any:
        ids = np.array([self._tokenizer.encode(" ".join(text.split())).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {each.name: inputs[each.name] for each in self._session.get_inputs()})[0][0]
        vector = output.mean(axis=0) if output.ndim > 1 else output
        return vector / (np.linalg.norm(vector) or 1)

    def _file(self, *names: str) -> Path:
        """The first of these that the model has. What was downloaded before needs no network."""
        if Path(self._source.name).is_dir():
            paths = [Path(self._source.name, name) for name in names]
            if found := next(filter(Path.is_file, paths), None):
                return found
            raise FileNotFoundError(f"it has no {' or '.join(names)}")
        for offline in (True, False):
            for name in names:
                try:
                    return Path(hf_hub_download(self._source.name, name, local_files_only=offline))
                except Exception as error:
                    failure = error
        raise failure
