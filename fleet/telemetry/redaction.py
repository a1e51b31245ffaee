"""Keeping credentials out of text that leaves the process: log lines, and the errors on spans."""

from __future__ import annotations

import functools
import os
import re
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|AUTH(?!OR_)|HEADERS")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)([^\s/]+)(?=@)")
_LOOKS_SECRET = (_URL_PASSWORD, re.compile(r"(password=)[^\s&'\"]+"), re.compile(r"\b(sk-)[\w-]{16,}"))
_SHORTEST = 8  # hiding every "1" or "true" would make the text useless


@functools.cache
def _in_environment() -> list[str]:
    found = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    found |= {unquote(match[2]) for value in os.environ.values() for match in _URL_PASSWORD.finditer(value)}
    return sorted((value for value in found if len(value) >= _SHORTEST), key=len, reverse=True)


def redact(text: str) -> str:
    for secret in _in_environment():
        text = text.replace(secret, "***")
    for pattern in _LOOKS_SECRET:
        text = pattern.sub(r"\1***", text)
    return text.encode(errors="backslashreplace").decode()
