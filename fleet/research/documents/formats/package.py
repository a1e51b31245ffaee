"""The ZIP of XML parts that a DOCX, XLSX, PPTX or ODT file is.

Tags and attributes are matched without their namespaces, which differ between Office's usual and strict formats.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

from lxml import etree

from fleet.research.documents.document import Unreadable
from fleet.research.documents.reading import Reading

MAX_XML_BYTES = 50 * 2**20
Element = Any  # lxml has no types of its own


class Package:
    def __init__(self, data: bytes, out: Reading) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._members = {member.filename.replace("\\", "/").lower(): member for member in self._archive.infolist()}
        self._out = out

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._members

    def read(self, part: str) -> bytes:
        return self._out.unzip(self._archive, self._members[part.lower()])

    def xml(self, part: str) -> Element:
        if self._members[part.lower()].file_size > MAX_XML_BYTES:
            raise Unreadable(f"it unpacks to more than {MAX_XML_BYTES // 2**20} MB")
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        return etree.fromstring(self.read(part), parser)

    def optional(self, part: str) -> Element:
        return self.xml(part) if part in self else etree.Element("missing")

    def links(self, part: str, kind: str = "") -> dict[str, str]:
        """The parts that ``part`` refers to, by the id of the reference."""
        folder, base = posixpath.split(part)
        return {
            link.get("Id"): posixpath.normpath(posixpath.join(folder, unquote(link.get("Target")))).lstrip("/")
            for link in self.optional(posixpath.join(folder, "_rels", f"{base}.rels"))
            if link.get("TargetMode") != "External" and (not kind or link.get("Type", "").endswith(f"/{kind}"))
        }

    def linked(self, part: str, kind: str, usual: str = "") -> str:
        return next(iter(self.links(part, kind).values()), usual)

    def attach_embedded(self, part: str) -> None:
        """Read the whole files that ``part`` holds, such as a workbook pasted into a report."""
        for kind in ("package", "oleObject", "aFChunk"):
            for inner in dict.fromkeys(self.links(part, kind).values()):
                self._out.attach(posixpath.basename(inner), partial(self.read, inner))

    def date(self) -> str:
        stated = self.optional("docProps/core.xml").findtext("{*}modified")
        stated = stated or self.optional("meta.xml").findtext("{*}meta/{*}date") or ""
        # A program that fills in a template leaves the template's date there, and Office dates the ZIP's members 1980.
        packed = "{:04}-{:02}-{:02}".format(*max(member.date_time for member in self._members.values()))
        dates = (text[:10] for text in (stated, packed) if re.match(r"\d{4}-\d\d-\d\d", text))
        return max((date for date in dates if date >= "1981"), default="")


def name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element, wanted: str, default: str = "") -> str:
    pairs = () if element is None else element.items()
    return next((value for key, value in pairs if key.rpartition("}")[2] == wanted), default)


def find(element: Element, path: str) -> Element:
    return next(find_all(element, path), None)


def find_all(element: Element, path: str) -> Iterator[Element]:
    if element is not None:
        yield from element.iterfind("/".join(step if step in (".", "") else "{*}" + step for step in path.split("/")))


def value(element: Element, path: str, default: str = "") -> str:
    """The ``val`` of a child, which is how Office states most settings."""
    return attribute(find(element, path), "val", default)


def is_on(setting: Element) -> bool:
    return setting is not None and attribute(setting, "val") not in ("0", "false", "off", "none")


def link_id(element: Element, key: str = "id") -> str:
    return next((value for full, value in element.items() if full.endswith(f"relationships}}{key}")), "")
