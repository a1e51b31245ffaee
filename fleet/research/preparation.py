"""Everything that is settled before any money is spent: the model, the agent, the corpus and the table."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.core.errors import FleetError
from fleet.core.limits import DEFAULT_BUDGET, Limits
from fleet.core.records import digest
from fleet.engine.addresses import App
from fleet.engine.definition import Definition
from fleet.models import Anthropic, model_named
from fleet.research import agents
from fleet.research.answers.fields import ANSWER, Field
from fleet.research.ledger.ledger import Ledger
from fleet.research.ledger.staleness import Search
from fleet.research.offline import Offline
from fleet.research.search.corpus import Contents, Corpus, Hit
from fleet.research.sheet import Heading, Sheet
from fleet.research.spec import Spec
from fleet.research.tables.table import open_table
from fleet.research.tables.template import Template


@dataclass
class Prepared:
    sheet: Sheet
    app: str
    agent: Definition
    limits: Limits
    corpus: Contents | None
    search: Search
    titles: int
    """How many rows stood above the table's header."""


def prepare(
    spec: Spec,
    ledger: Ledger,
    *,
    url: str | None,
    sample: int | None,
    job_file: Path,
    indexing: Callable[[int, int], None],
) -> Prepared:
    """``url`` is None for the embedded cluster, whose workers share this process's keys."""
    template = Template(spec.ask)
    table = open_table(spec.input, template.names, sheet=spec.sheet, encoding=spec.encoding)
    # A later export may run from another folder.
    paths = {"input": spec.input, "out": spec.output, "report": spec.report, "corpus": spec.corpus}
    spec = spec.model_copy(update={name: path and path.resolve() for name, path in paths.items()})
    contents = None
    search: Search = _no_corpus
    if spec.agent:
        app, agent, settings = _own_agent(spec)
    else:
        spec.model, spec.fields = spec.model or agents.DEFAULT_MODEL, spec.fields or [ANSWER]
        _check_model(spec.model, spec.web, needs_key=url is None)
        own_files = (job_file.resolve(), spec.input, spec.out, spec.report, *ledger.outputs())
        folder = spec.corpus
        exclude = sorted({str(f.relative_to(folder)) for f in own_files if f and folder and f.is_relative_to(folder)})
        if folder:
            corpus = Corpus(folder, exclude)
            contents, search = _index(corpus, indexing), corpus.search
        settings = spec.model_dump(mode="json", include={"model", "fields", "instructions", "corpus", "web"})
        version = contents.version if contents else ""
        app, agent = agents.__name__, agents.research(**settings, exclude=exclude, corpus_version=version)
        # Moving or renaming a project's folder, with its corpus and its ledger, must not ask everything again.
        if folder and folder.is_relative_to(project := ledger.directory.resolve().parent):
            settings = {**settings, "corpus": str(folder.relative_to(project))}
    limits = agent.job_limits(Limits(budget=spec.budget))
    heading = Heading(
        spec=spec,
        identity=digest(settings),
        cluster=digest(url),
        corpus=contents.version if contents else "",
        unread=contents.problems if contents else {},
        sample=sample,
    )
    sheet = ledger.add(heading, table, template, contents.digests if contents else {})
    if sheet.size() == sheet.skipped():
        first = next((f" On line {r.row.line}, {r.outcome.reason}." for r in sheet.results()), " Add one.")
        raise FleetError(f"{spec.input} has no row with a {' and '.join(template.names)} in it.{first}")
    return Prepared(sheet, app, agent, limits, contents, search, table.skipped)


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


def _no_corpus(query: str) -> list[Hit]:
    return []


def _index(corpus: Corpus, progress: Callable[[int, int], None]) -> Contents:
    contents = corpus.update(progress)
    if not contents.digests:
        reasons = "".join(f" {name}: {why}." for name, why in list(contents.problems.items())[:3])
        raise FleetError(f"{corpus.folder} has no readable text, HTML, PDF or DOCX file that is not hidden.{reasons}")
    return contents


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
    settings = {"agent": [name, agent.fingerprint, source], "fields": [field.name for field in spec.fields]}
    return location, agent, settings
