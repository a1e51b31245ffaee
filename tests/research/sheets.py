"""Builds ledger sheets and outcomes without running a job."""

from fleet.core.records import digest
from fleet.research.answers.fields import ANSWER
from fleet.research.answers.outcome import Citation, Outcome, Status, Value
from fleet.research.ledger.ledger import Ledger
from fleet.research.sheet import Heading
from fleet.research.spec import Spec
from fleet.research.tables.table import open_table
from fleet.research.tables.template import Template


def sheet_of(path, content=None, digests=(), fields=(ANSWER,), folder=None, **heading):
    if content is not None:
        path.write_text(content)
    digests, spec = dict(digests), Spec(input=path, fields=fields, corpus=folder)
    heading = Heading(**{"identity": "job", **heading}, spec=spec, corpus=digest(digests))
    return Ledger(path.parent / ".fleet").add(heading, open_table(path, ["question"]), Template(), digests)


def outcome_of(value, status=Status.ANSWERED, source="a.md", place="line 3", **more):
    citation = Citation(source=source, place=place, quote="the words", before="Just ", after=" here")
    values = [Value(name="answer", status=status, value=value, citations=[citation])]
    return Outcome(status=status, values=values, cost=0.25, run_id="run-1", **more)


def finish(sheet, *outcomes):
    sheet.plan()
    sheet.record(enumerate(outcomes))
    return sheet
