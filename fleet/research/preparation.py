"""Everything that is settled before any money is spent: the model, the agent, the corpus and the table."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from fleet.core.errors import FleetError
from fleet.core.limits import DEFAULT_BUDGET, Limits
from fleet.core.records import digest
from fleet.engine.addresses import App
from fleet.engine.definition import Definition
from fleet.models import Anthropic, model_named
from fleet.research import agents
from fleet.research.answers.answer_form import schema_keys
from fleet.research.answers.fields import ANSWER, Field
from fleet.research.answers.task import Task
from fleet.research.cells import Heading
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.sheet import Sheet
from fleet.research.ledger.submission import Item, Submission
from fleet.research.offline import Offline
from fleet.research.questions import read_questions
from fleet.research.search import shipment
from fleet.research.search.corpus import Contents, Corpus, Hit
from fleet.research.search.tools import shown
from fleet.research.spec import Spec
from fleet.stores.history.blobs import Blobs

SHORT_DOCUMENT_CHARS = 100_000
"""A row's own documents go into its prompt up to this size. Most would be read in full anyway, in more turns."""


@dataclass
class Prepared:
    sheet: Sheet
    app: str
    """What workers must load."""
    notes: list[str]
    """What the user should know of how the input was read."""
    corpus: Corpus | None = None
    excluded: Sequence[str] = ()
    own_agent: Definition | None = None

    def search(self, query: str) -> list[Hit]:
        return self.corpus.search(query) if self.corpus else []

    def work(self, submission: Submission, blobs: Blobs | None) -> tuple[Definition, Iterator[str]]:
        """A job's agent, whose form has only the fields that are wanted, and its prompts. Sends the corpus ahead."""
        if self.own_agent:
            return self.own_agent, (item.question for item in submission.items())
        spec, wanted = submission.spec, submission.field_sets()
        fields = [field for field in spec.fields if any(field in each for each in wanted)]
        keys = dict(zip(fields, schema_keys(fields), strict=True))
        # A small model gets less: at three characters a token, half of its window.
        short = min(SHORT_DOCUMENT_CHARS, agents.research(model=str(spec.model)).model.context_window * 3 // 2)
        whole = {self._chars(item) <= short for item in submission.items() if item.documents}
        agent = agents.research(
            **spec.model_dump(mode="json", include={"model", "instructions", "corpus", "web", "semantic", "verify"}),
            fields=[field.model_dump(mode="json") for field in fields],
            exclude=list(self.excluded),
            manifest=shipment.send(self.corpus, blobs, submission.job_id) if self.corpus and blobs else "",
            corpus_version=self.sheet.heading.corpus,
            today=date.today().isoformat(),
            documents="" if not whole else "whole" if all(whole) else "searched",
            all_fields=len(wanted) == 1,
        )

        def prompt(item: Item) -> str:
            own = [keys[field] for field in item.fields] if len(wanted) > 1 else None
            passages = self._passages(item.documents) if item.documents and self._chars(item) <= short else []
            return Task(question=item.question, fields=own, documents=item.documents, passages=passages).prompt

        return agent, map(prompt, submission.items())

    def _chars(self, item: Item) -> int:
        assert self.corpus
        return sum(self.corpus.contents.files[name].chars for name in item.documents or ())

    def _passages(self, names: Sequence[str]) -> Any:
        corpus = self.corpus
        assert corpus
        hits = (corpus.read(name, part + 1) for name in names for part in range(corpus.contents.files[name].parts))
        return json.loads(shown(corpus, list(filter(None, hits))))["passages"]


def prepare(
    spec: Spec,
    ledger: Ledger,
    *,
    url: str | None,
    sample: int | None,
    job_file: Path | None,
    indexing: Callable[[int, int], None],
) -> Prepared:
    """``url`` is None for the embedded cluster, whose workers share this process's keys."""
    # A later export may run from another folder.
    paths = {"input": spec.input, "out": spec.output, "report": spec.report, "corpus": spec.corpus}
    spec = spec.model_copy(update={name: path and path.resolve() for name, path in paths.items()})
    # Opened first, so that a mistake in it is found before a long wait for the index.
    questions = None if spec.document or spec.input.is_dir() else read_questions(spec, {})
    app, own_agent, corpus, excluded = agents.__name__, None, None, []
    if spec.agent:
        app, own_agent, settings = _own_agent(spec)
        own_agent.job_limits(Limits(budget=spec.budget))
    else:
        spec.model = spec.model or agents.DEFAULT_MODEL
        for model in filter(None, [spec.model, spec.escalate]):
            _check_model(model, spec.web, needs_key=url is None)
            agents.research(model=model).job_limits(Limits(budget=spec.budget))
        if folder := spec.corpus:
            own = filter(None, (job_file and job_file.resolve(), spec.input, spec.out, spec.report, *ledger.outputs()))
            excluded = sorted({str(f.relative_to(folder)) for f in own if folder in f.parents} | set(spec.exclude))
            corpus = _indexed(Corpus(folder, excluded, spec.semantic), indexing)
        place = spec.corpus and ledger.portable(spec.corpus)
        settings = {"instructions": spec.instructions, "corpus": place, "web": spec.web, "model": spec.model}
    contents = corpus.contents if corpus else Contents({}, 0)
    questions = questions or read_questions(spec, contents.files)
    spec.fields = questions.fields if spec.fill else spec.fields or [ANSWER]
    heading = Heading(
        spec=spec,
        identity=digest(settings),
        scope=digest(spec.agent) if spec.agent else digest(settings | {"model": None}),
        cluster=digest(url),
        columns=questions.columns,
        from_spreadsheet=questions.from_spreadsheet,
        corpus=contents.version if corpus else "",
        unread=contents.problems,
        sample=sample,
    )
    ledger.adopt(heading, lambda fields: _identity_in_format_1(settings, fields))
    sheet = ledger.add(heading, questions.rows, contents.digests)
    if sheet.size() == sheet.skipped():
        first = next((f"On line {r.row.line}, {r.cells[0].problem}." for r in sheet.results()), "")
        raise FleetError(f"{spec.input} has no row to ask. {first or ' '.join(questions.notes) or 'Add one.'}")
    return Prepared(sheet, app, questions.notes, corpus, excluded, own_agent)


def _identity_in_format_1(settings: dict[str, Any], fields: Sequence[Field]) -> str:
    if "agent" in settings:
        return digest(settings | {"fields": [field.name for field in fields]})
    return digest({"fields": [field.model_dump(mode="json") for field in fields]} | settings)


def _check_model(name: str, web: bool, needs_key: bool) -> None:
    try:
        model = None if name == Offline.name else model_named(name)
    except ValueError as error:
        raise FleetError(f"{error} For a trial with no key, use --model offline.") from None
    if not isinstance(model, Anthropic):
        if web:
            raise FleetError(f"--web uses Anthropic's search, which the model {name!r} cannot. Use a Claude model.")
        return
    if name.startswith("claude-") and model.price is None:
        raise FleetError(
            f"Unknown model {name!r}: it has no listed price, so not even the ${DEFAULT_BUDGET:g} default budget could "
            f"be kept. Check the name ({agents.DEFAULT_MODEL} is one), or write anthropic/{name} to run it with no cap."
        )
    if needs_key and not (os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")):
        raise FleetError(
            f"ANTHROPIC_API_KEY is not set, and {name} needs it. Set it, or try the job with --model offline, "
            "a stand-in that needs no key and quotes the passages of a corpus that match best."
        )


def _indexed(corpus: Corpus, progress: Callable[[int, int], None]) -> Corpus:
    contents = corpus.update(progress)
    if not contents.digests:
        reasons = "".join(f" {name}: {why}." for name, why in list(contents.problems.items())[:3])
        raise FleetError(f"{corpus.folder} has no readable document that is not hidden or excluded.{reasons}")
    return corpus


def _own_agent(spec: Spec) -> tuple[str, Definition, dict[str, Any]]:
    """The user's app and agent, and what must stay the same for its answers to be reused. Sets ``spec.fields``."""
    location, _, name = str(spec.agent).rpartition(":")
    if not location or not name:
        raise FleetError(f"--agent {spec.agent!r} is not APP:NAME, as in myapp.py:lead.")
    app = App.load(location)
    agent = app.find([name])
    outputs = list(agent.output.model_fields) if agent.output else []
    if unknown := [field.name for field in spec.fields if field.name not in outputs]:
        raise FleetError(
            f"The agent {name!r} has no output field {unknown[0]!r}. With --agent, --field picks from the agent's "
            f"output= model, which has: {', '.join(outputs) or 'nothing'}."
        )
    if not spec.fields:
        spec.fields = [Field(name=output) for output in outputs] or [ANSWER]
    source = Path(app.module.__file__).read_bytes() if app.module.__file__ else b""
    return location, agent, {"agent": [name, agent.fingerprint, source]}
