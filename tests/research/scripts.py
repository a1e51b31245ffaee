"""Scripted stand-ins for Claude."""

import json

from fleet.research.answers.task import Task
from fleet.testing.server import Call


def cited(value, source=None, quote=None):
    return {
        "value": value,
        "reason": "It says so." if source else "",
        "citations": [{"source": source, "quote": quote}] if source else [],
    }


def careful(request):
    """Searches for the question, then answers with the first line of the best passage."""
    if request.turn == 0:
        return Call("search", {"query": request.prompt})
    passages = json.loads(request.results[0])["passages"]
    if not passages:
        return Call("answer", {"answer": cited(None)})
    line = passages[0]["text"].splitlines()[0]
    return Call("answer", {"answer": cited(line, passages[0]["source"], line)})


def is_checker(request):
    return request.system.startswith("For each item, decide")


def checking(objection=lambda item: None):
    """A checker that rejects each item for which ``objection`` gives a reason."""

    def script(request):
        reasons = {key: objection(item) for key, item in json.loads(request.prompt).items() if key != "question"}
        return json.dumps({key: {"why": why or "It says so.", "supported": not why} for key, why in reasons.items()})

    return script


def wanted(request):
    """The keys of the form that this row is asked to fill."""
    [form] = [tool for tool in request.body["tools"] if tool["name"] == "answer"]
    return Task.parse(request.prompt).fields or list(form["input_schema"]["properties"])


def thorough(request):
    """Like ``careful``, for any text fields. Each value starts with its field's key."""
    task = Task.parse(request.prompt)
    if not (request.turn or task.passages):
        return Call("search", {"query": task.question})
    passages = task.passages or json.loads(request.results[0])["passages"]
    line = passages and passages[0]["text"].splitlines()[0]
    claims = {
        key: cited(f"{key}: {line}", passages[0]["source"], line) if line else cited(None) for key in wanted(request)
    }
    return Call("answer", claims)
