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

from fleet.research.answer_table import reason_of, replacing, value_text
from fleet.research.answers.outcome import Status
from fleet.research.cells import Cell, Heading, Result
from fleet.research.tables.row import cell_text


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
    broken = result.status in (Status.FAILED, Status.NOT_ATTEMPTED)
    runs: list[dict[str, Any]] = []
    for outcome in result.outcomes:  # on one timeline, each after the other
        offset = max((run["end"] for run in runs), default=0)
        runs += [{**run.model_dump(), "start": run.start + offset, "end": run.end + offset} for run in outcome.runs]
    return {
        "status": result.status,
        "values": [] if broken else list(map(_cell, result.cells)),
        "reason": result.why(result.status) if broken else "",
        "cost": result.cost,
        "run_id": result.run_id,
        "trace_id": result.outcomes[-1].trace_id if result.outcomes else "",
        "runs": runs,
        "question": result.question,
        "cells": [cell_text(cell) for cell in result.row.cells],
        "reused": result.reused,
        "repeat": result.repeat,
    }


def _cell(cell: Cell) -> dict[str, Any]:
    about = [reason_of(cell), cell.model, f"reused from {cell.date}" if cell.reused else cell.date]
    shown = cell.model_dump(include={"name", "status", "citations", "sources_changed"})
    return {**shown, "value": value_text(cell.value), "about": " · ".join(filter(None, about))}


def _embedded(value: object) -> str:
    # With no "<" in it, no text can end the script element that holds the data.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
