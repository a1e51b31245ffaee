"""Builds an ONNX graph from a BERT model's published weights, with its matrices in 8 bits, for one text at a time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

_FUSED = "com.microsoft"  # ONNX Runtime's own operators


def bert_graph(weights_file: Path, config: Mapping[str, Any]) -> bytes:
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
        raise ValueError("it has no ONNX file and is not a BERT model")
    weights: Any = safe_open(weights_file, "numpy")
    nodes: list[Any] = []
    constants: list[Any] = []

    def tensor(name: str) -> Any:
        return np.asarray(weights.get_tensor(name), np.float32)

    def constant(array: Any) -> str:
        constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(constants)}"))
        return str(constants[-1].name)

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def linear(value: str, name: str) -> str:
        # Seven bits, since x86 processors without VNNI overflow on the full eight.
        rows, scales = _quantised(tensor(f"{name}.weight"), 63)
        matrix = constant(np.ascontiguousarray(rows.T))
        bias = constant(tensor(f"{name}.bias"))
        return node("DynamicQuantizeMatMul", value, matrix, constant(scales), "", bias, domain=_FUSED)

    def add_and_normalise(one: str, two: str, name: str) -> str:
        scale, bias = (constant(tensor(f"{name}.LayerNorm.{part}")) for part in ("weight", "bias"))
        return node("LayerNormalization", node("Add", one, two), scale, bias, epsilon=config["layer_norm_eps"])

    table, scales = _quantised(tensor("embeddings.word_embeddings.weight"), 127)
    words = node("Cast", node("Gather", constant(table), "input_ids"), to=TensorProto.FLOAT)
    words = node("Mul", words, node("Gather", constant(scales[:, None]), "input_ids"))
    places = tensor("embeddings.position_embeddings.weight") + tensor("embeddings.token_type_embeddings.weight")[0]
    places = node("Slice", constant(places), constant([0]), node("Shape", "input_ids", start=1))
    state = add_and_normalise(words, places, "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        projections = (linear(state, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
        attended = node("MultiHeadAttention", *projections, num_heads=config["num_attention_heads"], domain=_FUSED)
        state = add_and_normalise(
            state, linear(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output"
        )
        widened = node("Gelu", linear(state, f"{layer}.intermediate.dense"), domain=_FUSED)
        state = add_and_normalise(state, linear(widened, f"{layer}.output.dense"), f"{layer}.output")
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])]
    outputs = [helper.make_tensor_value_info(state, TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "bert", inputs, outputs, constants)
    versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
    return bytes(helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString())


def _quantised(matrix: Any, largest: int) -> tuple[Any, Any]:
    """Whole numbers up to ``largest``, and each row's scale. The matrix is used up."""
    scales = np.maximum(np.maximum(matrix.max(axis=1), -matrix.min(axis=1)) / largest, 1e-12).astype(np.float32)
    matrix /= scales[:, None]
    return np.rint(matrix, out=matrix).astype(np.int8), scales
