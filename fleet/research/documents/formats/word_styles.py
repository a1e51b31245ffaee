"""What a Word file keeps apart from its text: the styles that hide or strike it, and the numbers of its clauses."""

import re
from collections import defaultdict

from fleet.research.documents.formats.package import Element, attribute, find, find_all, is_on, name, value
from fleet.research.documents.inline import numeral

_NUMERALS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}


class Styles:
    def __init__(self, root: Element) -> None:
        self._styles = {attribute(style, "styleId"): style for style in find_all(root, "style")}
        self._settings: dict[tuple[str, str], dict[str, Element]] = {}

    def settings(self, style_id: str, path: str) -> dict[str, Element]:
        """The children of ``path`` in a style and in those on which it is based, by name."""
        if (style_id, path) not in self._settings:
            self._settings[style_id, path] = {}  # which ends a loop of styles
            if (style := self._styles.get(style_id)) is not None:
                inherited = self.settings(value(style, "basedOn"), path)
                self._settings[style_id, path] = inherited | children(find(style, path))
        return self._settings[style_id, path]


def children(element: Element) -> dict[str, Element]:
    return {} if element is None else {name(child): child for child in element}


class Numbering:
    """Counts numbered paragraphs, which must be given in order. The file has only their lists and levels."""

    def __init__(self, root: Element, styles: Styles) -> None:
        self._styles = styles
        self._lists = {attribute(item, "numId"): item for item in find_all(root, "num")}
        self._definitions = {attribute(item, "abstractNumId"): item for item in find_all(root, "abstractNum")}
        self._by_style = {value(item, "styleLink"): key for key, item in self._definitions.items()}
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)  # lists of one definition count on together
        self._restarted: set[tuple[str, int]] = set()

    def label(self, properties: Element) -> str:
        style = value(properties, "pStyle")
        settings = self._styles.settings(style, "pPr/numPr") | children(find(properties, "numPr"))
        if (item := self._lists.get(list_id := attribute(settings.get("numId"), "val"))) is None:
            return ""
        key = value(item, "abstractNumId")
        if link := value(self._definitions.get(key), "numStyleLink"):
            key = self._by_style.get(link, key)
        defined = (*find_all(self._definitions.get(key), "lvl"), *find_all(item, "lvlOverride/lvl"))
        levels = {int(attribute(level, "ilvl", "0")): level for level in defined}
        of_style = next((at for at, level in levels.items() if style and value(level, "pStyle") == style), 0)
        depth = int(attribute(settings.get("ilvl"), "val", str(of_style)))
        if (level := levels.get(depth)) is None:
            return ""

        def start(at: int) -> int:
            return int(value(levels.get(at), "start", "1"))

        counts = self._counts[key]
        counts[depth] = counts.get(depth, start(depth) - 1) + 1
        for override in find_all(item, "lvlOverride"):
            restart = value(override, "startOverride")
            if restart and attribute(override, "ilvl") == str(depth) and (list_id, depth) not in self._restarted:
                self._restarted.add((list_id, depth))
                counts[depth] = int(restart)
        for at in levels:
            if at < depth:
                counts.setdefault(at, start(at))
            elif at > depth and depth < int(value(levels[at], "lvlRestart", str(at))):
                counts.pop(at, None)

        def shown(match: re.Match[str]) -> str:
            at = int(match[1]) - 1
            kind = "decimal" if is_on(find(level, "isLgl")) else value(levels.get(at), "numFmt")
            return "" if kind == "none" else numeral(counts.get(at, start(at)), _NUMERALS.get(kind, "1"))

        return "•" if value(level, "numFmt") == "bullet" else re.sub(r"%(\d)", shown, value(level, "lvlText")[:200])
