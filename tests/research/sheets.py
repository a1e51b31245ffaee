"""Builds ledger sheets and outcomes without running a job."""

from fleet.core.records import digest
from fleet.research.answers.fields import ANSWER
from fleet.research.answers.outcome import Citation, Outcome, Status, Value
from fleet.research.cells import Heading
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.submission import Submission
from fleet.research.outputs import write_outputs
from fleet.research.questions import read_questions
from fleet.research.spec import Spec


def sheet_of(path, content=None, digests=(), fields=(ANSWER,), folder=None, out=None, fill=False, **heading):
    if content is not None:
        path.write_text(content)
    digests, spec = dict(digests), Spec(input=path, fields=() if fill else fields, corpus=folder, out=out, fill=fill)
    questions = read_questions(spec, {})
    spec.fields = questions.fields
    about = {"identity": "job", "scope": "scope", "columns": questions.columns, **heading}
    heading = Heading(**about, spec=spec, corpus=digest(digests), from_spreadsheet=questions.from_spreadsheet)
    ledger = Ledger(path.parent / ".fleet")
    sheet = ledger.add(heading, questions.rows, digests)
    sheet.write = lambda out=None: write_outputs(ledger, sheet, out=out or spec.output)
    return sheet


def outcome_of(value, status=Status.ANSWERED, source="a.md", place="line 3", **more):
    citation = Citation(source=source, place=place, quote="the words", before="Just ", after=" here")
    values = [Value(name="answer", status=status, value=value, citations=[citation])]
    return Outcome(status=status, values=values, **{"cost": 0.25, "run_id": "run-1", **more})


def finish(sheet, *outcomes):
    Submission.plan(sheet).record(enumerate(outcomes))
    return sheet


def asked(sheet, search=lambda query: []):
    sheet.check_reviews(search)
    sheet.reuse(search)
    planned = Submission.plan(sheet)
    return [item.question for item in planned.items()] if planned else []
