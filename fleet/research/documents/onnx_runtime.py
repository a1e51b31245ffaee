"""ONNX Runtime, which OCR and search by meaning both use, loaded so that it does not report to its maker."""

import os
from typing import Any


def onnx_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, as it starts
    import onnxruntime

    return onnxruntime
