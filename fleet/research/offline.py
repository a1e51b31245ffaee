"""``--model offline``: a stand-in that needs no key. It is not a language model.

It uses the same tools as one: it splits a question at its joints, delegates the parts, searches, and quotes the
sentence that shares the most telling words with the question. It understands nothing.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import orjson

from fleet.core.history import ToolResult
from fleet.core.messages import Json
from fleet.core.usage import Price
from fleet.models import Completion, Model, Request
from fleet.research.answers.answer_form import real_date, schema_keys
from fleet.research.answers.citations import MIN_QUOTE_CHARS, Retrieved
from fleet.research.answers.evidence import in_tool_result, in_tree, text_in
from fleet.research.answers.fields import Field
from fleet.research.answers.task import Task
from fleet.research.search.corpus import terms

_JOINT = re.compile(r"(?<=\?)\s+|[,;]?\s+and\s+(?=(?:who|what|when|where|which|why|how)\b)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z\s])|(?<=[。\uff01\uff1f])|\n\s*\n")
_MARKUP = re.compile(r'[][{}<>`":/#|*]')
_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:,\d{3})*(?:\.\d+)?(?![\w-])")
_DATE = re.compile(r"\b[12]\d{3}(?:-\d\d-\d\d)?\b")
_FREE = Price(0, 0)
_NOTHING: Json = {"value": None, "citations": []}


class Offline(Model):
    name = "offline"
    provider = "fleet"

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = dict(zip(schema_keys(fields), fields, strict=True))

    @property
    def price(self) -> Price:
        return _FREE

    async def complete(self, request: Request) -> Completion:
        task = Task.of(request.state)
        fields = {key: self._fields[key] for key in task.fields or self._fields}
        results = [entry for entry in request.state.history if isinstance(entry, ToolResult)]
        # Of a row's own documents, the fields alone say what is wanted.
        question = "" if task.documents and all(map(self._topic, fields.values())) else task.question
        if not (results or task.passages):
            calls = self._plan(request, question, list(fields.values()))
        elif task.passages or results[0].call.name == "search":
            whole = [list(in_tree([request.state]))] * len(fields) if task.passages else None
            found = whole or [in_tool_result(text_in(result)) for result in _in_call_order(results)[: len(fields)]]
            answer = {
                key: _claim(field, question or self._topic(field), self._topic(field), passages)
                for (key, field), passages in zip(fields.items(), found, strict=True)
            }
            calls = [("answer", answer)]
        else:
            calls = [("answer", dict.fromkeys(fields, _combined(text_in(results[0]))))]
        blocks = [
            {"type": "tool_use", "id": f"call_{request.turn:02}_{index:02}", "name": name, "input": arguments}
            for index, (name, arguments) in enumerate(calls)
        ]
        return Completion(blocks, "tool_use")

    def _topic(self, field: Field) -> str:
        return "" if field.name == "answer" else f"{field.name} {field.description}"

    def _plan(self, request: Request, question: str, fields: list[Field]) -> list[tuple[str, Json]]:
        parts = _JOINT.split(question)
        parts = list(filter(terms, parts)) if len(parts) > 1 else parts
        batch = next((tool for tool in request.setup.tools if tool["name"] == "researcher_batch"), None)
        most = batch["input_schema"]["properties"]["items"]["maxItems"] if batch else 1
        if 1 < len(parts) <= most and [field.type for field in fields] == ["text"]:
            return [("researcher_batch", {"items": [{"prompt": part} for part in parts]})]
        return [("search", {"query": f"{question} {self._topic(field)}"}) for field in fields]


def _in_call_order(results: list[ToolResult]) -> list[ToolResult]:
    return sorted(results, key=lambda result: result.call_id)


def _combined(batch: str) -> Json:
    findings = [orjson.loads(entry["output"])["answer"] for entry in orjson.loads(batch) if entry["ok"]]
    found = list({finding["value"]: finding for finding in findings if finding["value"]}.values())
    citations = [citation for finding in found for citation in finding["citations"]]
    return {"value": " ".join(finding["value"] for finding in found), "citations": citations} if found else _NOTHING


def _claim(field: Field, question: str, topic: str, passages: Sequence[Retrieved]) -> Json:
    asked, names = set(terms(question)), set(terms(" ".join(_NAME.findall(question))))
    wanted = asked | set(terms(topic))
    candidates = []
    for rank, passage in enumerate(passages):
        around, sentences = _analysed(passage)
        # A passage must have every name in the question and most of its words, or it is about something else.
        if names <= around and ((names and topic) or len(asked & around) * 2 > len(asked)):
            # A line that only repeats the question answers nothing.
            candidates += [(rank, passage.source, text, wanted & words) for text, words in sentences if words - asked]
    uses = Counter(word for *_, words in candidates for word in words)

    def score(candidate: tuple[int, str, str, set[str]]) -> float:
        rank, _, sentence, words = candidate
        prose = 1 - len(_MARKUP.findall(sentence)) / len(sentence)
        return sum((3 if word in names else 1) * (1 + 1 / uses[word]) for word in words) * 0.93**rank * prose**6

    best = max((c for c in candidates if c[3] and (names <= c[3] or not topic)), key=score, default=None)
    if best is None or (value := _value(field, best[2])) is None:
        return _NOTHING
    return {"value": value, "reason": "Its words match best.", "citations": [{"source": best[1], "quote": best[2]}]}


@lru_cache(maxsize=1024)  # the rows of one table keep finding the same passages
def _analysed(passage: Retrieved) -> tuple[set[str], list[tuple[str, set[str]]]]:
    """A passage's terms, and each sentence that is no heading with its own."""
    sentences = (" ".join(piece.split()) for piece in _SENTENCE_END.split(passage.text))
    quotable = (text for text in sentences if len(text) >= MIN_QUOTE_CHARS and not text.startswith("#"))
    return set(terms(f"{passage.source} {passage.text}")), [(text, set(terms(text))) for text in quotable]


def _value(field: Field, sentence: str) -> Any:
    """A typed value only where the sentence leaves no choice. Yes or no would take understanding."""
    found: list[Any] = []
    match field.type:
        case "text":
            return sentence
        case "list":
            return [sentence]
        case "number":
            found = [float(number.replace(",", "")) for number in _NUMBER.findall(sentence) if len(number) < 30]
        case "date":
            found = [date for date in _DATE.findall(sentence) if _is_date(date)]
        case "choice":
            found = [choice for choice in field.choices if re.search(rf"(?i)\b{re.escape(choice)}\b", sentence)]
    return found[0] if len(found) == 1 else None


def _is_date(text: str) -> bool:
    try:
        return bool(real_date(text))
    except ValueError:
        return False
