"""Chooses a file's reader by what the file holds, since names are often wrong. Each reader loads on first use."""

import re
from importlib import import_module
from pathlib import PurePosixPath

from fleet.research.documents.document import Document, Unreadable
from fleet.research.documents.formats import archive
from fleet.research.documents.reading import Reading
from fleet.research.documents.text import decode

VERSION = 3
"""Raise it when a reader's text changes, so that indexes are built again."""

_BY_CONTENT = {
    "pdf.reader": rb"%PDF-",
    "formats.rtf": rb"(\xef\xbb\xbf)?\s*\{\\rtf",
    "formats.picture": rb"\x89PNG|\xff\xd8\xff|II\*\x00|MM\x00\*|RIFF....WEBP",
    "formats.mail": rb"(?i)(?=[\w-]+:)([^\r\n]+\r?\n){0,200}?(mime-version: *1\.0|message-id: *<.+@|received: from )",
    "formats.html": rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--[^>]*>\s*)*<(!doctype html|html[\s>])",
}
_BY_SUFFIX = dict.fromkeys([".html", ".htm", ".xhtml"], "formats.html")
_BY_SUFFIX |= dict.fromkeys([".eml", ".mht", ".mhtml"], "formats.mail")
_BY_SUFFIX |= dict.fromkeys([".csv", ".tsv"], "formats.delimited")
_BY_SUFFIX[".pdf"] = "pdf.reader"  # which may have other bytes before its start
_BY_PART = {"word/": "docx", "xl/": "xlsx", "ppt/": "pptx"}
_NEVER_TEXT = (".docx", ".xlsx", ".pptx", ".odt", ".zip")
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "it is an old Office or Outlook file, or has a password; save it as DOCX, XLSX, PPTX or EML",
    rb"%!PS": "it is PostScript; convert it to PDF",
    rb"(?s)(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<(svg|office:document|w:wordDocument|pkg:package|Workbook)\b": (
        "it is a drawing or an Office file in flat XML; save it as DOCX, XLSX or PDF"
    ),
}
_HEAD_BYTES = 16_384


def extract(name: str, data: bytes) -> Document:
    """The text of a file. Of ``name``, only the ending counts."""
    return _parse(name, data, Reading(_parse))


def _parse(name: str, data: bytes, out: Reading) -> Document:
    suffix = PurePosixPath(f"x{name.lower()}").suffix
    try:
        if data.startswith(b"\x1f\x8b"):
            data, suffix = archive.gunzip(data, out), PurePosixPath(f"x{name.lower().removesuffix('.gz')}").suffix
        _read(suffix, data, out)
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # Damage surfaces as a zip, zlib, XML, key, value or recursion error.
        raise Unreadable(f"it is a damaged {suffix[1:].upper()} file".replace("  ", " ")) from error
    return out.build()


def _read(suffix: str, data: bytes, out: Reading) -> None:
    head = data[:_HEAD_BYTES]
    for pattern, reason in _REFUSED.items():
        if re.match(pattern, head):
            raise Unreadable(reason)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        _read_zip(data, out)
    elif re.match(rb"From \S+ .*\d{4}.*\n[\w-]+:", head) and suffix != ".eml":
        import_module("fleet.research.documents.formats.mail").read_mailbox(data, out)
    elif reader := next((key for key, mark in _BY_CONTENT.items() if re.match(mark, head)), _BY_SUFFIX.get(suffix)):
        import_module(f"fleet.research.documents.{reader}").read(data, out)
    elif suffix in _NEVER_TEXT and data:
        raise Unreadable(f"it is a damaged {suffix[1:].upper()} file")
    else:
        out.add(decode(data).removesuffix("\n"), "line", 1)


def _read_zip(data: bytes, out: Reading) -> None:
    from fleet.research.documents.formats.package import Package

    package = Package(data, out)
    main = package.linked("", "officeDocument", "word/document.xml" if "word/document.xml" in package else "")
    kind = next((kind for folder, kind in _BY_PART.items() if main.startswith(folder)), "")
    if not kind and "mimetype" in package and b"opendocument" in package.read("mimetype"):
        kind = "odt"
    if kind:
        import_module(f"fleet.research.documents.formats.{kind}").read(package, out)
    elif "[Content_Types].xml" in package or "Index/Document.iwa" in package:
        raise Unreadable("it is a kind of document that Fleet cannot read; save it as PDF")
    else:
        archive.read(data, out)
