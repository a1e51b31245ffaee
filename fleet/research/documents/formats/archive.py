"""ZIP and gzip files, unpacked in memory. No name in them is ever used as a path."""

import gzip
import io
import zipfile
import zlib
from contextlib import suppress
from functools import partial

from fleet.research.documents.document import Unreadable
from fleet.research.documents.reading import MAX_UNPACKED_BYTES, Reading
from fleet.research.documents.text import is_clutter

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


def read(data: bytes, out: Reading) -> None:
    archive = zipfile.ZipFile(io.BytesIO(data))
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        name = member.filename.replace("\\", "/")
        if not member.flag_bits & _UTF8_NAME:
            with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
                name = name.encode("cp437").decode()
        if not member.is_dir() and not any(is_clutter(step) for step in name.split("/") if step not in (".", "..")):
            out.attach(name, partial(_content, archive, member, out))


def gunzip(data: bytes, out: Reading) -> bytes:
    content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_UNPACKED_BYTES - out.allowance.unpacked_bytes + 1)
    out.allowance.unpack(len(content))
    return content


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo, out: Reading) -> bytes:
    if member.flag_bits & _ENCRYPTED:
        raise Unreadable("it needs a password")
    try:
        return out.unzip(archive, member)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise Unreadable("it is damaged") from None
