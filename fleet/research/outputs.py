"""Writes a sheet's table, filled form and report as they stand, each all at once or not at all."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fleet.cluster.batches.arrow import table_of, write_parquet
from fleet.cluster.client.jaeger_urls import trace_url
from fleet.research.answer_table import Columns, rendered, replacing, value_text, write_rows, write_table
from fleet.research.answers.outcome import Status
from fleet.research.cells import Heading, Result
from fleet.research.edits import Edits, as_written, take_edits
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.schema import transaction
from fleet.research.ledger.sheet import Sheet
from fleet.research.ledger.written import Layout, Written, WrittenRow, file_digest
from fleet.research.report import write_report
from fleet.research.spec import WORKBOOK_SUFFIXES, check_destinations
from fleet.stores.redis.snapshots import Progress


def write_outputs(
    ledger: Ledger,
    sheet: Sheet,
    progress: Progress | None = None,
    out: Path | None = None,
    report: Path | None = None,
    each: Callable[[Result], None] = lambda result: None,
) -> Edits | None:
    """A person's edits in ``out`` are taken in first, and returned. ``progress`` is for the report's figures.

    ``each`` sees the rows that go into ``out``, which saves its caller a pass over them.
    """

    def results() -> Iterator[Result]:
        for result in sheet.results():
            each(result)
            yield result

    spec, edits = sheet.heading.spec, None
    if out and is_parquet(out):
        write_as_parquet(out, sheet.heading, rendered(".jsonl", sheet.heading, results()))
        out = None
    check_destinations(spec.input, out, report, spec.fill)
    if out:
        edits = take_edits(ledger, out)
        # The file and the record of it change together, and two writers take turns.
        with transaction(ledger.db), replacing(out) as draft:
            written = Written(ledger, out)
            write = _fill_form if spec.fill and out.suffix.lower() in WORKBOOK_SUFFIXES else _write_table
            written.save(write(sheet, results(), out, draft, written), file_digest(draft))
    if report:
        write_report(report, sheet.heading, sheet.results(), about_job(progress))
    return edits


def is_parquet(out: Path) -> bool:
    return out.suffix.lower() == ".parquet"


def write_as_parquet(out: Path, heading: Heading, records: Iterable[str]) -> None:
    """Parquet, from the records of the JSON Lines output. Unlike the others, it is not read back for edits."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as lines:
        write_rows(Path(lines.name), ".jsonl", heading, records)
        write_parquet(table_of(map(json.loads, lines), {}), out)


def about_job(progress: Progress | None) -> dict[str, object]:
    job: dict[str, object] = {"id": "", "status": "", "spent": 0, "budget": None, "trace_url": trace_url("") or ""}
    if progress:
        job |= {"id": progress.spec.id, "status": progress.status, "message": progress.message}
        job |= {"spent": progress.usage.cost, "budget": progress.budget}
    return job


def _write_table(sheet: Sheet, results: Iterable[Result], out: Path, draft: Path, written: Written) -> Layout:
    columns, has_notes = Columns(sheet.heading), written.has_notes()
    taken = {*columns.own, *columns.fields.values(), *columns.about.values()}
    added = [name for name in (written.layout.added if written.layout else ()) if name not in taken]

    def with_notes() -> Iterator[Result]:
        for result in results:
            row = result.row
            row.cells += [""] * len(added)
            notes = written.notes(result.key or result.name, result.name, sheet.has_row) if has_notes else {}
            for position, column in enumerate([*columns.own, *added] if notes else ()):
                if column in notes:
                    row.cells[position] = notes[column]
                    row.numbers.pop(position, None)
            written.put(as_written(result, columns, sheet.heading.corpus, added))
            yield result

    write_table(draft, out.suffix.lower(), sheet.heading, with_notes(), added)
    return Layout(heading=sheet.heading, added=added)


def _fill_form(sheet: Sheet, results: Iterable[Result], out: Path, draft: Path, written: Written) -> Layout:
    """While the form is the same, an earlier copy is filled further, so that all a person did to it stays."""
    from fleet.research.forms.fill import fill
    from fleet.research.forms.form import read_form

    spec = sheet.heading.spec
    layout = Layout(heading=sheet.heading, form=file_digest(spec.input) if spec.input.is_file() else "")
    is_copy = written.layout and written.layout.form == layout.form and out.is_file() and out.stat().st_size
    source = out if is_copy else spec.input
    rows = {row.name: row for row in read_form(source, spec.ask, spec.sheet, spec.fields).rows}
    answers = []
    for result in (result for result in results if result.name in rows):
        row, before = rows[result.name], next(written.versions(result.name), None) if is_copy else None
        now = WrittenRow(result.name, "", result.key or result.name, sheet.heading.corpus, {}, {})
        now = replace(now, texts=before.texts, outcomes=before.outcomes) if before else now
        cells = {cell.name: cell for cell in result.cells}
        for slot in row.slots:
            if (cell := cells.get(slot.field.name)) and (not slot.text or cell.name in now.texts):
                # A form goes to someone else, so what is in doubt stays out of it.
                text = value_text(cell.value) if cell.status is Status.ANSWERED else ""
                now.texts[cell.name], now.outcomes[cell.name] = text, cell.outcome
                answers += [(row, slot, text)] * (text != slot.text)
        written.put(now)
    fill(source, draft, answers)
    return layout
