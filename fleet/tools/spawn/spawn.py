"""The `spawn_subagent` tool."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from fleet import event_loop
from fleet.core.errors import FatalToolError, ToolError, describe
from fleet.core.history import RunStatus, StopCause
from fleet.core.limits import Limits
from fleet.core.messages import Json
from fleet.core.permissions import MODES
from fleet.core.prompts import as_state, problem_with
from fleet.core.run_errors import RunCancelled
from fleet.core.tools import Assignment, ChildResult, Delegate, Result
from fleet.engine.caller import Caller, enclosing
from fleet.engine.definition import Definition
from fleet.engine.start import advance
from fleet.models import Model
from fleet.notifications.registry import ORIGIN_KEYS, check_target, checked_origin
from fleet.tools.function import FunctionTool
from fleet.tools.spawn import shapes
from fleet.tools.spawn.choices import Choices


def _signature(
    task: str,
    agent_name: str | None = None,
    context: str | None = None,
    tools: list[str] | None = None,
    model: str | None = None,
    permission_mode: str | None = None,
    background: bool = False,
    deliver: str | None = None,
) -> None:
    """Hand a task to a subagent, which sees nothing of this conversation, and get its answer.

    Args:
        task: The whole task
        agent_name: Which kind of agent
        context: Background that it needs
        tools: Give it only these tools, by name
        model: Another model than its usual one
        permission_mode: Can only narrow what it may do. `plan` is read-only
        background: Return a job_id at once, for subagent_result
        deliver: Where to send a background result: origin, all, or a registered platform:chat[:thread]
    """


class SpawnSubagent(Delegate):
    def __init__(self, choices: Choices) -> None:
        self._choices, self._arguments = choices, FunctionTool(_signature)
        fields = dict(self._arguments.schema["properties"])
        for name, values in (("agent_name", choices.agents), ("model", choices.models), ("permission_mode", MODES)):
            if values:
                fields[name] = {"type": "string", "enum": list(values), "description": fields[name]["description"]}
        schema = {**self._arguments.schema, "properties": fields}
        if choices.agents:
            schema["required"] = ["task", "agent_name"]
        super().__init__("spawn_subagent", self._arguments.description, schema)

    def _assignment(self, args: Json) -> Assignment:
        named = {key: value for key, value in args.items() if key != "llm"}
        asked = self._arguments.parse(named | {"model": args.get("model") or args.get("llm")})
        choice = self._choices.checked(asked)
        task, context, background = asked["task"], asked["context"], asked["background"]
        if problem := problem_with(task):
            raise ToolError(problem)
        check_target(deliver := (asked["deliver"] or "") if background else "")
        prompt = f"{task}\n\nContext:\n{context}" if context else task
        arguments = choice | {"task_length": len(task)}  # so that the task need not be stored twice
        return Assignment(choice["agent_name"], prompt, arguments, None, background, self._choices.max_depth, deliver)

    def assign(self, args: Json) -> Sequence[Assignment | str]:
        try:
            return [self._assignment(args)]
        except ToolError as refusal:
            return [str(refusal)]

    def build(self, parent: Any, arguments: Any) -> Definition:
        return self._choices.build(parent, arguments)

    def report(self, args: Json, children: Sequence[ChildResult]) -> Result:
        ((run_id, stop, refusal, background),) = children
        if run_id is None:
            return shapes.for_model(shapes.refusal(str(refusal)), failed=True)
        choice = self._choices.filled(args)
        if background or stop is None:
            return shapes.for_model(shapes.handle(choice, args["task"], run_id), failed=False)
        shape = shapes.outcome(choice, args["task"], stop, stop.answer)
        return shapes.for_model(shape, failed=stop.status not in (RunStatus.DONE, RunStatus.STOPPED))

    def __call__(self, task: str, **options: Any) -> Json:
        """Inside a tool it starts a subagent of that call, and anywhere else a job in this process."""
        caller = enclosing()
        return event_loop.wait_for(self._spawn({"task": task, **options}, caller), caller.loop if caller else None)

    async def acall(self, task: str, **options: Any) -> Json:
        caller = enclosing()
        return await event_loop.on_loop(self._spawn({"task": task, **options}, caller), caller.loop if caller else None)

    async def _spawn(self, args: Json, caller: Caller | None) -> Json:
        for key in ("model", "llm"):
            if isinstance(model := args.get(key), Model):
                return await SpawnSubagent(self._choices.knowing(model))._spawn(args | {key: model.name}, caller)
        origin = checked_origin({key: args.pop(key, None) for key in ORIGIN_KEYS}) or None  # only code may pass these
        try:
            task = dataclasses.replace(self._assignment(args), origin=origin)
            agent = self.build(caller.agent if caller else None, task.arguments)
            agent.assigned = (self, task)
            state = await advance(agent, as_state(task.prompt), None if caller else self._limits(agent), caller)
        except Exception as error:
            if caller and isinstance(error, FatalToolError | RunCancelled):
                raise
            return shapes.refusal(str(error) if isinstance(error, ToolError) else describe(error))
        if task.background or state.stop is None:
            return shapes.handle(task.arguments, args["task"], state.id)
        if caller and state.stop.cause == StopCause.FATAL:
            raise state.exception or FatalToolError(state.stop.detail)
        return shapes.outcome(task.arguments, args["task"], state.stop, state.answer)

    def _limits(self, agent: Definition) -> Limits:
        """Outside a run, the code that calls is the root, so the job begins one level down."""
        if not self._choices.max_depth:
            raise ToolError("the depth limit of 0 levels of subagents is reached")
        below = self._choices.max_depth - 1
        own = (agent.limits or Limits()).max_depth
        return Limits(max_depth=below if own is None else min(own, below))
