"""Writes the report: the console's grid, read-only, in one HTML file that needs nothing else to open."""

import base64
import datetime
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

from fleet.research.answer_table import replacing
from fleet.research.cells import Heading, Result
from fleet.research.grid.rows import GridRow, Totals

PAGE = files("fleet.research") / "page"
_BLOCK_ROWS = 200  # The page draws its first block while the browser still reads the others.
_IMPORT = re.compile(r'^import [^;]*? from "\./(\w+\.js)";\n', re.M)


def write_report(path: Path, heading: Heading, results: Iterable[Result], job: dict[str, Any]) -> None:
    """``job`` has the job's ``id``, ``status``, ``message``, dollars ``spent`` and ``budget``, and a ``trace_url``."""
    totals, reused, results = Totals(), 0, iter(results)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as blocks:
        while block := list(islice(results, _BLOCK_ROWS)):
            rows = list(map(GridRow.of, block))
            for row in rows:
                totals.add(row.marks, None if row.repeat else row.cost)
            reused += sum(result.reused for result in block)
            blocks.write(_data("rows", [row.model_dump() for row in rows]))
        about = {
            "job": job,
            "name": heading.spec.input.name,
            "written": datetime.datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
            "model": heading.spec.agent or heading.spec.model,
            "checked": not heading.spec.agent,
            "columns": heading.columns,
            "fields": heading.field_names,
            "unread": heading.unread,
            "totals": totals.model_dump(),
            "reused": reused,
            "block_rows": _BLOCK_ROWS,
        }
        style = "".join((PAGE / name).read_text("utf-8") for name in ("base.css", "sheet.css"))
        script = '"use strict";\n' + _joined("report.js", set())
        page = (PAGE / "report.html").read_text("utf-8").replace("{style_hash}", _hash(style))
        top, bottom = page.replace("{script_hash}", _hash(script)).replace("{style}", style).split("{body}")
        blocks.seek(0)
        with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.write(f"{top}{_data('about', about)}{blocks.readline()}<script>{script}</script>\n")
            shutil.copyfileobj(blocks, file)
            file.write(bottom)


def _joined(module: str, done: set[str]) -> str:
    """A module after those that it imports, as one script. So their top-level names must all differ."""
    if module in done:
        return ""
    done.add(module)
    source = (PAGE / module).read_text("utf-8")
    needed = "".join(_joined(name, done) for name in _IMPORT.findall(source))
    return needed + re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.M)


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _data(kind: str, value: object) -> str:
    # With no "<" in it, no text can end the element that holds it.
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" class="{kind}-data">{text}</script>\n'
