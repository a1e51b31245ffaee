"""The text of a scanned page, through the ``ocr`` extra."""

import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

from fleet.research.documents.onnx_runtime import onnx_runtime
from fleet.research.documents.pdf.fragments import Box, Fragment
from fleet.research.documents.reading import Reading

NEEDED = "OCR is needed: install Fleet's ocr extra"
_LEAST_CONFIDENCE = 0.8
_lock = threading.Lock()


def available() -> bool:
    return bool(find_spec("rapidocr") and find_spec("onnxruntime"))


def recognise(picture: Any, scale: float, where: str, out: Reading) -> list[Fragment]:
    """The lines of a Pillow image that has ``scale`` pixels to a unit of the page."""
    with _lock:
        result = _engine()(picture.convert("RGB"))
    out.recognised = True
    fragments, doubtful = [], 0
    for corners, text, confidence in zip(result.boxes, result.txts, result.scores, strict=True) if result.txts else ():
        xs, ys = ([float(corner[axis]) / scale for corner in corners] for axis in (0, 1))
        if confidence < _LEAST_CONFIDENCE or not text.strip():
            doubtful += 1
            continue
        size, middle = (ys[3] - ys[0]) * 0.8, sum(ys) / 4
        fragments.append(Fragment(text, Box(min(xs), middle - size / 2, max(xs), middle + size / 2), size))
    if doubtful:
        out.problems.append(f"OCR could not make out {doubtful} of the lines on {where}")
    return fragments


@cache
def _engine() -> Any:
    onnx_runtime()
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "critical", "Global.text_score": 0.0})
