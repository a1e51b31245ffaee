"""Writes the report: one HTML file that needs nothing else to open."""

import base64
import datetime
import hashlib
import json
import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fleet.research.sheet import Heading, Result
from fleet.research.tables.output import replacing, value_text
from fleet.research.tables.table import cell_text


def write_report(path: Path, heading: Heading, results: Iterable[Result], job: dict[str, Any]) -> None:
    """``job`` has the job's ``id``, ``status``, dollars ``spent`` and ``budget``, and a ``trace_url`` prefix."""
    page, style, script = (
        (files("fleet.research") / "page" / name).read_text("utf-8")
        for name in ("report.html", "report.css", "report.js")
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = page.replace("{script_hash}", script_hash).replace("{style}", style).replace("{script}", script)
    top, bottom = page.split("{data}")
    corpus = heading.spec.corpus
    about = {
        **job,
        "title": heading.spec.input.name,
        "written": datetime.datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        "model": heading.spec.agent or heading.spec.model,
        "checked": not heading.spec.agent,
        "columns": heading.columns,
        "unread": heading.unread,
        "corpus": corpus and quote(os.fsencode(os.path.relpath(corpus, path.resolve().parent))),
    }
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(f'{top}{{"about":{_embedded(about)},"rows":[')
        for position, result in enumerate(results):
            file.write(("," if position else "") + _embedded(_row(result)))
        file.write(f"]}}{bottom}")


def _row(result: Result) -> dict[str, Any]:
    row = result.outcome.model_dump()
    for value in row["values"]:
        value["value"] = value_text(value["value"])
    cells = [cell_text(cell) for cell in result.row.cells]
    return {**row, "question": result.question, "cells": cells, "reused": result.reused, "repeat": result.repeat}


def _embedded(value: object) -> str:
    # With no "<" in it, no text can end the script element that holds the data.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
