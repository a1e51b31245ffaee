"""Rich Text Format: groups in braces, whose control words set how the text inside them looks."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from fleet.research.documents.document import Unreadable
from fleet.research.documents.inline import raised, symbols, tick
from fleet.research.documents.reading import Block, Reading
from fleet.research.documents.tables import Row

_MAX_NESTING = 1000
_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d{1,10})? ?|((?:\\'[0-9a-fA-F]{2}|[^\\{}])++)|\\(.)|([{}])", re.DOTALL)
_ESCAPE = re.compile(rb"\\'(..)|[\r\n]")
_SAVED = re.compile(rb"\\revtim\s*\\yr(\d+)\s*\\mo(\d+)\s*\\dy(\d+)")
_COLOURS = re.compile(rb"\\colortbl([^}]*)")
_SHADING = re.compile(rb"\\(?:(?:cl|ch)?cbpat|cb|highlight)[1-9]|\\shp|\\background")
_NOT_TEXT = {"colortbl", "stylesheet", "info", "pict", "objdata", "fldinst", "annotation", "nonesttables", "xe", "tc"}
_ASIDE = {"footnote", "shptxt", *(side + page for side in ("header", "footer") for page in ("", "l", "r", "f"))}
_UNSEEN = {"strike", "striked", "v", "deleted"}
_CHARACTERS = {"tab": " ", "line": " ", "emspace": " ", "enspace": " ", "nestcell": " | ", "nestrow": "; ", "~": " "}
_CHARACTERS |= {"emdash": "—", "endash": "\u2013", "bullet": "•", "_": "-", "\\": "\\", "{": "{", "}": "}"}
_CHARACTERS |= {"lquote": "\u2018", "rquote": "\u2019", "ldblquote": "“", "rdblquote": "”"}
_CODE_PAGES = {77: "mac_roman", 128: "cp932", 129: "cp949", 134: "gbk", 136: "cp950", 161: "cp1253", 162: "cp1254"}
_CODE_PAGES |= {163: "cp1258", 177: "cp1255", 178: "cp1256", 186: "cp1257", 204: "cp1251", 222: "cp874", 238: "cp1250"}
_CODE_PAGES |= {2: "latin-1"}  # a symbol font
_CHECK_BOX, _UNSET = 1, 25


@dataclass(slots=True)
class _Group:
    target: str = "body"
    """Where its text goes: body, fonts, nowhere, or aside to follow the body."""
    unseen: frozenset[str] = frozenset()
    raised: bool = False
    font: int = 0
    fallback: int = 1
    """How many characters follow each Unicode one, for programs that cannot read it."""


def read(data: bytes, out: Reading) -> None:
    if saved := _SAVED.search(data):
        with suppress(ValueError):
            out.date = date(*map(int, saved.groups())).isoformat()
    colours = found[1].split(b";") if (found := _COLOURS.search(data)) and not _SHADING.search(data) else []
    parser = _Parser({index for index, colour in enumerate(colours) if rb"\red255\green255\blue255" in colour})
    parser.parse(data)
    out.add_blocks(parser.blocks, "paragraph")
    if parser.groups:
        out.problems.append("it breaks off before its end")


class _Parser:
    def __init__(self, white: set[int]) -> None:
        """``white`` has the numbers of the colours that cannot be seen."""
        self._white = white
        self.blocks: list[Block] = []
        self.groups: list[_Group] = []
        self._group = _Group()
        self._text: dict[str, list[str]] = {"body": [], "aside": []}
        self._row = Row([])
        self._merged_up: list[bool] = []  # for each cell of the row, and last for the one being defined
        self._in_table = self._was_raised = False
        self._encoding = "cp1252"
        self._font_names: dict[int, str] = {}
        self._font_encodings: dict[int, str] = {}
        self._field: dict[str, int] = {}
        self._to_skip = 0

    def parse(self, data: bytes) -> None:
        position, optional = 0, False
        while token := _TOKEN.search(data, position):
            position = token.end()
            word, number, text, symbol, brace = token.groups()
            if brace == b"{":
                self.groups.append(self._group)
                self._group = replace(self._group)
                if len(self.groups) > _MAX_NESTING:
                    raise Unreadable("it is a damaged RTF file")
            elif brace:
                self._close_group()
                if not self.groups:
                    break
            elif text:
                self._plain(_ESCAPE.sub(lambda match: bytes.fromhex((match[1] or b"").decode()), text))
            elif word == b"bin":
                position += max(int(number or 0), 0)
            elif symbol != b"*":
                self._control((word or symbol).decode("latin-1"), int(number) if number else None, optional)
            optional = symbol == b"*"
        self.blocks += filter(None, [self._take("body"), *self._take("aside").split("\n")])

    def _close_group(self) -> None:
        self._group, self._to_skip = self.groups.pop(), 0
        if self._field and self._group.target in self._text:
            field, self._field = self._field, {}
            if field.get("fftype") == _CHECK_BOX:
                result = field.get("ffres", _UNSET)
                self._write(tick(bool(field.get("ffdefres") if result == _UNSET else result)))

    def _control(self, word: str, number: int | None, optional: bool) -> None:
        group = self._group
        if word in ("fftype", "ffres", "ffdefres"):
            self._field[word] = number or 0
        elif group.target == "nowhere":
            return
        elif word in _ASIDE:
            group.target = "nowhere" if group.unseen else "aside"
            self._write("\n")
        elif word in _NOT_TEXT or word == "sp" or (optional and word != "shpinst"):
            group.target = "nowhere"
        elif word == "fonttbl":
            group.target = "fonts"
        elif word in _CHARACTERS:
            self._write(_CHARACTERS[word])
        elif word == "u":
            self._write(symbols(chr((number or 0) % 65536), self._font_names.get(group.font, "")))
            self._to_skip = group.fallback
        elif word in ("par", "\n", "\r", "sect", "page"):
            if group.target == "body" and not self._in_table:
                self.blocks.append(self._take("body"))
            self._write(" ")
        elif not self._set_look(word, number) and group.target == "body":
            self._lay_out(word)

    def _set_look(self, word: str, number: int | None) -> bool:
        group = self._group
        if word in _UNSEEN:
            group.unseen = group.unseen - {word} if number == 0 else group.unseen | {word}
        elif word == "cf":
            group.unseen = group.unseen | {word} if number in self._white else group.unseen - {word}
        elif word == "plain":
            group.unseen, group.raised = frozenset(), False
        elif word in ("super", "nosupersub", "sub", "up"):
            group.raised = word in ("super", "up") and number != 0
        elif word == "f":
            group.font = number or 0
        elif word == "uc":
            group.fallback = number or 0
        elif word == "fcharset" and number in _CODE_PAGES:
            self._font_encodings[group.font] = _CODE_PAGES[number]
        elif word == "ansicpg":
            with suppress(LookupError):
                self._encoding = codecs.lookup("mac_roman" if number == 10000 else f"cp{number}").name
        else:
            return False
        return True

    def _lay_out(self, word: str) -> None:
        if word in ("pard", "intbl"):
            self._in_table = word == "intbl"
        elif word == "trowd":
            self._merged_up = [False]
        elif word == "clvmrg":
            self._merged_up[-1:] = [True]
        elif word == "cellx":
            self._merged_up.append(False)
        elif word == "trhdr":
            self._row.heading = True
        elif word == "cell":
            self._row.cells.append(self._take("body"))
        elif word == "row":
            table = self.blocks.pop() if self.blocks and not isinstance(self.blocks[-1], str) else []
            assert not isinstance(table, str)
            above = zip(self._merged_up, self._row.cells, table[-1].cells if table else [], strict=False)
            for column, (is_merged, own, upper) in enumerate(above):
                self._row.cells[column] = upper if is_merged else own
            table.append(self._row)
            self.blocks.append(table)
            self._row, self._in_table = Row([]), False

    def _plain(self, data: bytes) -> None:
        data, self._to_skip = data[self._to_skip :], max(self._to_skip - len(data), 0)
        font = self._group.font
        if self._group.target == "fonts":
            self._font_names[font] = self._font_names.get(font, "") + data.decode("latin-1").strip(";")[:100]
        elif data and self._group.target in self._text:
            text = data.decode(self._font_encodings.get(font, self._encoding), "replace")
            self._write(symbols(text, self._font_names.get(font, "")))

    def _write(self, text: str) -> None:
        group = self._group
        if group.target in self._text and not group.unseen:
            self._text[group.target].append(raised(text) if group.raised and not self._was_raised else text)
            self._was_raised = group.raised

    def _take(self, target: str) -> str:
        text, self._text[target] = "".join(self._text[target]), []
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins surrogate pairs
