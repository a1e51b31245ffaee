"""`fleet show`: everything that happened in one run."""

from __future__ import annotations

import argparse
import base64
import dataclasses
import json
import textwrap
from typing import Any

from fleet.cli import terminal
from fleet.cli.connection import cluster_arguments, command_for, open_cluster
from fleet.cli.jobs import job_or_run
from fleet.cli.terminal import duration, money, show_json
from fleet.cluster.client.as_json import outcome_json, timestamp
from fleet.core import media
from fleet.core.errors import FleetError
from fleet.core.history import (
    Charge,
    Delegation,
    Entry,
    InputMessage,
    LateResult,
    Reply,
    Rewind,
    RewindReason,
    Stop,
    ToolResult,
    ToolStart,
)
from fleet.core.messages import Json
from fleet.core.results import as_text
from fleet.core.state import State
from fleet.core.text import counted, one_line
from fleet.core.usage import Usage


def show_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="RUN", help="a run, or a job for its root (default: the latest job)")
    parser.add_argument("--json", action="store_true", help="print a JSON object, with every stored field of each step")
    cluster_arguments(parser)


def show(args: argparse.Namespace) -> int:
    with open_cluster(args) as cluster:
        job, run_id = job_or_run(cluster, args.id)
        spec = job.progress().spec
        if spec.batch and not run_id:
            item, tree = command_for(args, "show", f"{job.id}.0"), command_for(args, "tree", job.id)
            raise FleetError(f"Job {job.id} is a batch. Show one item with `{item}`; `{tree}` lists them.")
        state = job.load(run_id or job.id)
    if args.json:
        show_json(_run_json(state) | {"meta": spec.meta})
        return 0
    below = f", below {state.parent_id}" if state.parent_id else ""
    terminal.show(
        f"Run {state.id} ({one_line(state.name)}) of job {job.id}{below}, made {timestamp(state.record.created / 1e6)}"
    )
    terminal.show(f"{state.status}, {counted(state.turn, 'turn')}, {money(state.usage.cost)} with its subagents")
    if state.setup and state.setup.system:
        _show_step("system prompt", state.setup.system)
    for entry in state.history:
        if not isinstance(entry, ToolStart):
            title, text = _describe(entry)
            facts = [title, *(duration(took) for took in [_seconds(entry)] if took is not None)]
            facts += [_usage_text(usage)] if (usage := _usage(entry)) else []
            _show_step(f"{(entry.at - state.record.created) / 1e6:+z.2f} s  {', '.join(facts)}", text)
    return 0


def _show_step(title: str, text: str) -> None:
    """The text is indented, so that none of it can pass for a step's title."""
    terminal.show(f"\n{one_line(title)}" + f"\n{textwrap.indent(text, '    ')}" * bool(text))


def _describe(entry: Entry) -> tuple[str, str]:
    if isinstance(entry, InputMessage):
        return "feedback" if entry.feedback else entry.role, _content_text(entry.content)
    if isinstance(entry, Reply):
        return f"reply of {entry.source}" + f" ({entry.stop_reason})" * (not entry.kept), _content_text(entry.blocks)
    if isinstance(entry, ToolResult):
        shortened = "" if entry.shown is None else " (the model saw only part)"
        return f"result of {entry.call.name}: {entry.outcome}{shortened}", _content_text(entry.content)
    if isinstance(entry, LateResult):
        return f"late result, which the model never saw: {entry.outcome}", _content_text(entry.content)
    if isinstance(entry, Delegation):
        slots = [slot for slots in entry.slots.values() for slot in slots]
        return "subagents", "\n".join(slot if isinstance(slot, str) else f"not started: {slot[0]}" for slot in slots)
    if isinstance(entry, Charge):
        return f"charge for {entry.source}", ""
    if isinstance(entry, Rewind):
        why = "a subagent's sake" if entry.reason == RewindReason.SUBAGENT else entry.reason
        return f"rewound for {why}, keeping {counted(entry.turn, 'turn')}", ""
    if isinstance(entry, Stop):
        answer = "" if entry.answer is None else as_text(entry.answer)
        return f"end: {entry.status} ({entry.cause})", "\n".join(filter(None, (entry.detail, answer)))
    return entry.kind, _as_json_text({name: value for name, value in _fields(entry).items() if name != "at"})


def _content_text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "\n".join(map(_block_text, content))


def _block_text(block: Json) -> str:
    if block["type"] == "text" or media.is_medium(block):
        return media.describe([block])
    if block["type"] in ("thinking", "redacted_thinking"):
        return f"(thinking) {block.get('thinking', '')}".rstrip()
    if "name" in block and "input" in block:
        return f"calls {block['name']} {_as_json_text(block['input'])}"
    return _as_json_text(block)


def _as_json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda data: base64.b64encode(data).decode())


def _seconds(entry: Entry) -> float | None:
    return (entry.at - entry.started) / 1e6 if isinstance(entry, Reply | ToolResult) else None


def _usage(entry: Entry) -> Usage | None:
    return Usage.of({entry.source: entry.tally}) if isinstance(entry, Reply | Charge) else None


def _usage_text(usage: Usage) -> str:
    prompt = usage.prompt_tokens
    return money(usage.cost) + f", {prompt:,} tokens in and {usage.output_tokens:,} out" * bool(prompt)


def _fields(entry: Entry) -> Json:
    return {field.name: getattr(entry, field.name) for field in dataclasses.fields(entry) if field.init}


def _step_json(entry: Entry) -> Json:
    step = {"kind": entry.kind, **_fields(entry), "at": timestamp(entry.at / 1e6), "seconds": _seconds(entry)}
    if isinstance(entry, Reply | ToolResult):
        step["started"] = timestamp(entry.started / 1e6)
    if isinstance(entry, ToolResult):
        step |= {"tool": entry.call.name, "args": entry.call.args}
    if usage := _usage(entry):
        del step["tally"]
        step["usage"] = dataclasses.asdict(usage.breakdown[0])
    return step | {"cost": usage.cost if usage else 0}


def _run_json(state: State) -> Json:
    """Pictures and documents are in base64."""
    ids = {"id": state.id, "agent": state.name, "job_id": state.record.job, "parent_id": state.parent_id}
    facts = {"status": state.status, "usage": dataclasses.asdict(state.usage), **outcome_json(state)}
    steps = {"system": state.setup and state.setup.system, "steps": list(map(_step_json, state.history))}
    return dict(json.loads(_as_json_text({**ids, **facts, **steps})))
