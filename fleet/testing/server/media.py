"""Images and documents in a request: their tokens, and the limits on them."""

import base64
import functools
import io
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

Json = dict[str, Any]
LARGEST_IMAGE_BYTES = 5 * 2**20  # in base64
LONGEST_SIDE, LONGEST_SIDE_AMONG_MANY, MANY_IMAGES = 8000, 2000, 20
MOST_IMAGE_TOKENS, PAGE_TOKENS, PATCH_PIXELS = 4784, 1600, 28
FIELDS = {"type", "source", "cache_control", "title", "context", "citations"}


class Picture(NamedTuple):
    media_type: str
    width: int
    height: int


def is_encoded(block: Json) -> bool:
    return block.get("type") in ("image", "document") and block["source"]["type"] == "base64"


@functools.lru_cache(maxsize=32)
def _picture(data: str) -> Picture:
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(base64.b64decode(data)), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            return Picture(f"image/{(image.format or '').lower().replace('mpo', 'jpeg')}", *image.size)
    except (OSError, ValueError):
        return Picture("", 0, 0)


def _pages(data: str) -> int:
    """Zero for what is no PDF. Pages inside compressed object streams count as one."""
    pdf = base64.b64decode(data)
    return max(len(re.findall(rb"/Type\s*/Page\b", pdf)), 1) if b"%PDF-" in pdf[:1024] else 0


def tokens_of(block: Json) -> int:
    if block["type"] == "document":
        return _pages(block["source"]["data"]) * PAGE_TOKENS
    _, width, height = _picture(block["source"]["data"])
    return min(math.ceil(width / PATCH_PIXELS) * math.ceil(height / PATCH_PIXELS), MOST_IMAGE_TOKENS)


def faults(blocks: list[Json], context_window: int) -> Iterator[str]:
    """`blocks` are all the user's, with those inside tool results."""
    media = [block for block in blocks if block["type"] in ("image", "document")]
    many = sum(block["type"] == "image" for block in media) > MANY_IMAGES
    count = 0
    for block in media:
        source = block["source"]
        yield from (f"{block['type']}.{name}: Extra inputs are not permitted" for name in block.keys() - FIELDS)
        if source["type"] not in ("base64", "url", "file", "text", "content"):
            yield f"{block['type']}.source.type: {source['type']!r} is not a kind of source"
        if block["type"] == "image" and is_encoded(block):
            yield from _image_faults(source, many)
        elif is_encoded(block) and not (source["media_type"] == "application/pdf" and _pages(source["data"])):
            yield "The PDF specified was not valid"
        count += _pages(source["data"]) if block["type"] == "document" and is_encoded(block) else 1
    if count > (most := 600 if context_window > 200_000 else 100):
        yield f"Too much media: {count} document pages and images > {most}"


def _image_faults(source: Json, many: bool) -> Iterator[str]:
    if len(source["data"]) > LARGEST_IMAGE_BYTES:
        yield f"image exceeds 5 MB maximum: {len(source['data'])} bytes > {LARGEST_IMAGE_BYTES} bytes"
    media_type, *sides = _picture(source["data"])
    if media_type != source["media_type"]:
        yield f"Could not process image: it does not match the media type {source['media_type']}"
    if max(sides) > LONGEST_SIDE:
        yield f"At least one of the image dimensions exceed max allowed size: {LONGEST_SIDE} pixels"
    if many and max(sides) > LONGEST_SIDE_AMONG_MANY:
        yield f"An image exceeds the size allowed for many-image requests: {LONGEST_SIDE_AMONG_MANY} pixels"
