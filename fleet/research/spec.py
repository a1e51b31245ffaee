"""What a research job is asked to do, from flags, a TOML file or both."""

import re
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import pydantic

from fleet.core.errors import FleetError
from fleet.core.limits import cap
from fleet.research.answers.fields import ANSWER, Field, check_names
from fleet.research.documents.text import encoding_of, suggestion
from fleet.research.tables.template import Template

OUTPUT_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
DOCUMENT_COLUMN = "document"
_PATHS = ("input", "corpus", "out", "report")


class Spec(pydantic.BaseModel, extra="forbid"):
    input: Path
    sheet: str | None = None
    encoding: str | None = None
    ask: str | None = None
    fields: list[Field] = []
    instructions: str = ""
    document: str | None = None
    fill: bool = False
    corpus: Path | None = None
    exclude: list[str] = []
    semantic: bool = False
    web: bool = False
    agent: str | None = None
    model: str | None = None
    escalate: str | None = None
    verify: bool = True
    budget: float | None = None
    economy: bool = False
    out: Path | None = None
    report: Path | None = None

    @property
    def output(self) -> Path:
        if self.out:
            return self.out
        if self.input.is_dir():
            return self.input.resolve().with_name(f"{self.input.resolve().name}-answers.csv")
        suffix = self.input.suffix.lower()
        # A workbook's sheets can be answered one at a time, and must not replace each other's files.
        stem = "-".join([self.input.stem, *re.findall(r"\w+", self.sheet or ""), "answers"])
        return self.input.with_name(stem + (suffix if self.fill or suffix in OUTPUT_SUFFIXES else ".csv"))

    @property
    def asks_for_fields(self) -> bool:
        return self.fields not in ([], [ANSWER])

    def check(self) -> None:
        """Raise for every mistake that can be found without reading the table or the corpus."""
        own_documents = self.input.is_dir() or self.document
        if not own_documents:
            Template(self.ask)
        if not self.fill:
            check_names(self.fields)
        if self.input.is_dir() and not (self.ask or self.fields):
            raise FleetError(f"{self.input} is a folder. Say what to find in each document, with --field or --ask.")
        if self.input.is_dir() and (self.document or (self.corpus and self.corpus.resolve() != self.input.resolve())):
            raise FleetError("A folder's rows are its own documents. Leave out --corpus and --document.")
        if self.fill and (self.document or self.input.suffix.lower() not in WORKBOOK_SUFFIXES):
            raise FleetError("--fill takes an XLSX workbook, and no --document.")
        if self.fill and self.output.suffix.lower() != self.input.suffix.lower():
            raise FleetError(f"--fill writes a copy of the workbook, so --out must end in {self.input.suffix}.")
        if self.agent and (own_documents or self.fill or self.escalate):
            raise FleetError("--agent takes a plain table. Leave out --fill, --document and --escalate.")
        if own_documents and self.web:
            raise FleetError("A row with its own documents may use nothing else. Leave out --web.")
        if (self.semantic or self.exclude) and not self.corpus:
            raise FleetError("--semantic and --exclude are about a folder of documents. Give --corpus DIR.")
        if self.agent and (self.corpus or self.web or self.model or self.instructions):
            raise FleetError(
                "--agent runs an agent with its own model, prompt and tools. "
                "Leave out --corpus, --web, --model and --instructions."
            )
        if not (self.agent or self.corpus or self.web):
            raise FleetError("There is nowhere to look for answers. Give --corpus DIR, --web or --agent APP:NAME.")
        if self.corpus and not self.corpus.is_dir():
            raise FleetError(f"--corpus {self.corpus} is not a folder. Give the folder that holds the documents.")
        try:
            cap(self.budget)
        except ValueError as error:
            raise FleetError(str(error)) from None
        check_destinations(self.input, self.output, self.report, self.fill)


def _unusable(error: OSError) -> FleetError:
    return FleetError(f"{error.filename} cannot be used: {error.strerror}. Check the path.")


def _is_same_file(path: Path, source: Path) -> bool:
    try:
        return path.samefile(source)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise _unusable(error) from None


def check_destinations(source: Path, out: Path | None, report: Path | None, fill: bool = False) -> None:
    tables = (*OUTPUT_SUFFIXES, ".xlsm") if fill else OUTPUT_SUFFIXES
    for flag, path, suffixes in (("--out", out, tables), ("--report", report, (".html", ".htm"))):
        if path is None:
            continue
        if _is_same_file(path, source):
            raise FleetError(f"{flag} {path} is the input file, which is never overwritten. Choose another name.")
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise FleetError(f"{flag} {path} must be a file whose name ends in one of: {', '.join(suffixes)}.")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            raise FleetError(
                f"{path} cannot be written, as {folder} is not a writable folder. Choose another {flag}."
            ) from None


def load_spec(path: Path, **flags: Any) -> Spec:
    """The job for ``path``, a table, a folder or a job file. Flags that were given win over the file."""
    settings = _read_job_file(path) if path.suffix.lower() == ".toml" else {"input": path}
    settings.update({name: value for name, value in flags.items() if value is not None})
    try:
        spec = Spec.model_validate(settings)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise FleetError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    try:
        if not (spec.corpus or spec.agent) and (spec.input.is_dir() or spec.document):
            spec.corpus = spec.input if spec.input.is_dir() else spec.input.parent
        spec.check()
    except OSError as error:
        raise _unusable(error) from None
    return spec


class _FieldTable(pydantic.BaseModel, extra="forbid"):
    type: str = ""
    description: str = ""
    choices: list[str] = []


def _read_job_file(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        settings = tomllib.loads(data.decode(encoding_of(data)))
    except (OSError, ValueError, RecursionError) as error:
        raise FleetError(f"The job file {path} cannot be read: {error}.") from None
    for key in settings.keys() - Spec.model_fields.keys():
        raise FleetError(
            f"{path} has the unknown setting {key!r}. The settings are: {', '.join(Spec.model_fields)}."
            + suggestion(key, Spec.model_fields)
        )
    if "input" not in settings:
        raise FleetError(f'{path} names no table. Add a line such as: input = "questions.csv"')
    for key in _PATHS:
        if isinstance(settings.get(key), str):
            settings[key] = path.parent / Path(settings[key]).expanduser()
    app, _, name = str(settings.get("agent", "")).rpartition(":")
    if app.endswith(".py"):
        settings["agent"] = f"{path.parent / app}:{name}"
    declared = settings.get("fields", {})
    if not isinstance(declared, dict):
        raise FleetError(f"{path}: give each field a table of its own, such as [fields.founded].")
    settings["fields"] = [_read_field(path, name, value) for name, value in declared.items()]
    return settings


def _read_field(path: Path, name: str, value: Any) -> Field:
    if isinstance(value, str):
        return Field.parse(f"{name}:{value}")
    try:
        table = _FieldTable.model_validate(value)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise FleetError(
            f"{path}: {'.'.join(map(str, ('fields', name, *problem['loc'])))} is not valid. "
            "A field is a table with a type, a description and, for a choice, a list of choices."
        ) from None
    return Field.declare(name, table.type or ("choice" if table.choices else ""), table.description, table.choices)
