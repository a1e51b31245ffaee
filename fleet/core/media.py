"""Pictures and documents in prompts and tool results.

A medium is kept as a Messages API block with two differences: its source holds raw bytes, and `tokens` is the most
that it can count for. Each provider encodes it when a request is sent. The limits are the lowest that a major provider
sets, so that a history can move between providers.
"""

from __future__ import annotations

import contextlib
import io
import math
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from fleet.core.errors import FleetError
from fleet.core.messages import Json
from fleet.core.results import as_text

Content = str | list[Json]
Source = bytes | bytearray | memoryview | str | os.PathLike[str]

LARGEST_IMAGE_BYTES = 5 * 2**20 * 3 // 4  # 5 MiB in base64
LONGEST_SIDE_PIXELS = 8000
LARGEST_DOCUMENT_BYTES = 20 * 2**20  # in base64, it leaves room for the rest of a 32 MB request
MOST_PAGES = 600
PDFIUM = threading.Lock()
"""PDFium crashes if two threads use it at once, even on different files."""

_IMAGE_TYPES = {"PNG": "png", "JPEG": "jpeg", "MPO": "jpeg", "GIF": "gif", "WEBP": "webp"}
_PATCH_PIXELS = 28
# Some providers charge a flat rate, and all scale large pictures down.
_FEWEST_IMAGE_TOKENS, _MOST_IMAGE_TOKENS = 1500, 5000
_PAGE_IMAGE_TOKENS = 2500  # a model sees a picture of each page, as well as its text


class MediaError(FleetError, ValueError):
    """A file cannot be given to a model."""


class Medium:
    block: Json

    def __repr__(self) -> str:
        return describe([self.block])


class Image(Medium):
    """A PNG, JPEG, GIF or WebP picture, from its bytes or its path."""

    def __init__(self, source: Source) -> None:
        import PIL.Image

        data, name = _read(source, "image", LARGEST_IMAGE_BYTES, "Scale it down, or save it as JPEG.")
        what, too_wide = name or "The image", f"is over {LONGEST_SIDE_PIXELS:,} pixels on a side. Scale it down."
        try:
            with PIL.Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as picture:
                kind, sides = _IMAGE_TYPES[picture.format or ""], picture.size
        except PIL.Image.DecompressionBombError:
            raise MediaError(f"{what} {too_wide}") from None
        except (OSError, ValueError):
            raise MediaError(f"{what} is not PNG, JPEG, GIF or WebP. Convert it, or use Document for a PDF.") from None
        if max(sides) > LONGEST_SIDE_PIXELS:
            raise MediaError(f"{what} {too_wide}")
        patches = math.prod(math.ceil(side / _PATCH_PIXELS) for side in sides)
        tokens = min(max(2 * patches, _FEWEST_IMAGE_TOKENS), _MOST_IMAGE_TOKENS)  # Claude counts one for each patch
        self.block = _block("image", f"image/{kind}", data, tokens)


class Document(Medium):
    """A PDF or a UTF-8 text, from its bytes or its path."""

    def __init__(self, source: Source) -> None:
        data, name = _read(source, "document", LARGEST_DOCUMENT_BYTES, "Split it.")
        what = name or "The document"
        if b"%PDF-" in data[:1024]:
            self.block = _block("document", "application/pdf", data, _pdf_tokens(data, what))
        elif _is_text(data):
            self.block = _block("document", "text/plain", data, len(data))
        else:
            raise MediaError(f"{what} is neither a PDF nor UTF-8 text. Convert it, or use Image for a picture.")
        if name:
            self.block["title"] = name


def _block(kind: str, media_type: str, data: bytes, tokens: int) -> Json:
    return {"type": kind, "source": {"type": "bytes", "media_type": media_type, "data": data}, "tokens": tokens}


def _read(source: Source, kind: str, largest: int, remedy: str) -> tuple[bytes, str]:
    """The bytes, and the file's name if there is one."""
    if isinstance(source, bytes | bytearray | memoryview):
        data, name = bytes(source), ""
    else:
        path = Path(source)
        name = path.name.encode(errors="replace").decode()
        try:
            with path.open("rb") as file:
                data = file.read(largest + 1)
        except OSError as error:
            raise MediaError(
                f"Cannot read {str(path)!r:.200}: {error.strerror}. Give a file's path or bytes."
            ) from None
    if not data:
        raise MediaError(f"{name or f'The {kind}'} is empty.")
    if len(data) > largest:
        raise MediaError(f"{name or f'The {kind}'} is too large: the limit is {largest / 2**20:g} MiB. {remedy}")
    return data, name


def _is_text(data: bytes) -> bool:
    with contextlib.suppress(UnicodeDecodeError):
        return "\0" not in data.decode()
    return False


def _pdf_tokens(data: bytes, what: str) -> int:
    import pypdfium2

    try:
        with PDFIUM, contextlib.closing(pypdfium2.PdfDocument(data)) as pdf:
            if len(pdf) > MOST_PAGES:
                raise MediaError(f"{what} has {len(pdf):,} pages, and the limit is {MOST_PAGES}. Split it.")
            tokens = 0
            for page in pdf:
                with contextlib.closing(page):
                    tokens += _PAGE_IMAGE_TOKENS + len(page.get_textpage().get_text_range().encode(errors="replace"))
            return tokens
    except pypdfium2.PdfiumError as error:
        raise MediaError(f"{what} is damaged, or needs a password: {error}") from None


def has_media(value: Any) -> bool:
    """Whether a prompt or a tool's return value is a medium, or a list with one in it."""
    return any(isinstance(part, Medium) for part in (value if isinstance(value, list | tuple) else [value]))


def as_content(value: Any) -> Content:
    """Text as it is, and blocks for a medium or a list of parts. A part that is neither text nor media becomes JSON."""
    if isinstance(value, str):
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    blocks = [part.block if isinstance(part, Medium) else {"type": "text", "text": as_text(part)} for part in parts]
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def is_medium(block: Json) -> bool:
    return block["type"] in ("image", "document")


def media_in(content: Content) -> list[Json]:
    """The image and document blocks, also those inside tool results."""
    found = []
    for block in () if isinstance(content, str) else content:
        if block["type"] == "tool_result":
            found += media_in(block.get("content", ""))
        elif is_medium(block):
            found.append(block)
    return found


def size_of(content: Content) -> int:
    """The most tokens that a message's content can count for. No token is shorter than a byte."""
    return len(orjson.dumps(content, default=lambda data: None)) + _media_tokens(media_in(content))


def likely_size_of(content: Content) -> int:
    """An estimate of the same, for pacing and for judging what fits a context window."""
    media = _media_tokens(media_in(content))
    return (size_of(content) - media) // 4 + media // 2


def _media_tokens(blocks: Iterable[Json]) -> int:
    return sum(block.get("tokens", _MOST_IMAGE_TOKENS) for block in blocks)  # one written by hand has no count


def describe(content: Content) -> str:
    """The text, with a placeholder such as `[image/png, 12 kB]` for each medium."""
    if isinstance(content, str):
        return content
    return "\n".join(
        _placeholder(block) if is_medium(block) else block["text"]
        for block in content
        if is_medium(block) or block["type"] == "text"
    )


def _placeholder(block: Json) -> str:
    source = block["source"]
    size = f"{math.ceil(len(source['data']) / 1000):,} kB" if "data" in source else None
    return f"[{', '.join(filter(None, (block.get('title'), source.get('media_type', block['type']), size)))}]"
