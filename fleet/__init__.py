"""Trees of LLM agents, in one process or on a Celery cluster.

Names load on first use, so that a command starts quickly and a run in one process imports no Celery or Redis.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleet.agent import Agent as Agent
    from fleet.agent import agent_factory as agent_factory
    from fleet.cluster.bridge.agent_task import agent_task as agent_task
    from fleet.cluster.bridge.task_tool import task_tool as task_tool
    from fleet.cluster.client.cluster import Cluster as Cluster
    from fleet.cluster.client.job import Item as Item
    from fleet.cluster.client.job import Job as Job
    from fleet.context.lifespans import lifespan as lifespan
    from fleet.context.values import job_context as job_context
    from fleet.core.context import ToolContext as ToolContext
    from fleet.core.context import finish as finish
    from fleet.core.context import report_usage as report_usage
    from fleet.core.endings import StoppedByCancel as StoppedByCancel
    from fleet.core.endings import StoppedByError as StoppedByError
    from fleet.core.endings import StoppedByFinish as StoppedByFinish
    from fleet.core.endings import StoppedByLimit as StoppedByLimit
    from fleet.core.endings import StoppedByPermission as StoppedByPermission
    from fleet.core.endings import StoppedByUntil as StoppedByUntil
    from fleet.core.errors import FatalToolError as FatalToolError
    from fleet.core.errors import FleetError as FleetError
    from fleet.core.errors import NoHumanError as NoHumanError
    from fleet.core.errors import NotFound as NotFound
    from fleet.core.errors import NoWorker as NoWorker
    from fleet.core.errors import Revise as Revise
    from fleet.core.errors import ToolError as ToolError
    from fleet.core.history import RunStatus as RunStatus
    from fleet.core.limits import Limits as Limits
    from fleet.core.media import Document as Document
    from fleet.core.media import Image as Image
    from fleet.core.messages import Message as Message
    from fleet.core.messages import ToolCall as ToolCall
    from fleet.core.quota import Quota as Quota
    from fleet.core.read_result import read_result as read_result
    from fleet.core.reporting import Human as Human
    from fleet.core.reporting import Reporter as Reporter
    from fleet.core.run_errors import JobPaused as JobPaused
    from fleet.core.run_errors import RunCancelled as RunCancelled
    from fleet.core.run_errors import RunFailed as RunFailed
    from fleet.core.state import State as State
    from fleet.core.tools import ProviderTool as ProviderTool
    from fleet.core.tools import web_fetch as web_fetch
    from fleet.core.tools import web_search as web_search
    from fleet.core.turns import nested_turns as nested_turns
    from fleet.core.usage import Price as Price
    from fleet.core.usage import Usage as Usage
    from fleet.engine.approvals import Approval as Approval
    from fleet.events.stream import Event as Event
    from fleet.models import Anthropic as Anthropic
    from fleet.models import Bedrock as Bedrock
    from fleet.models import Fallback as Fallback
    from fleet.models import Model as Model
    from fleet.models import Ollama as Ollama
    from fleet.models import OpenAI as OpenAI
    from fleet.models import Vertex as Vertex
    from fleet.repair.plan import RepairPlan as RepairPlan
    from fleet.repair.plan import WouldRepeatTools as WouldRepeatTools
    from fleet.stores.files import FileStore as FileStore
    from fleet.stores.redis.snapshots import JobStatus as JobStatus
    from fleet.stores.redis.tenants import Tenant as Tenant
    from fleet.terminal import Terminal as Terminal
    from fleet.terminal import TerminalHuman as TerminalHuman
    from fleet.tools.function import tool as tool
    from fleet.tools.mcp import mcp_tools as mcp_tools
    from fleet.tools.parallel import parallelize as parallelize
    from fleet.tools.spawn import subagent_tools as subagent_tools
    from fleet.tools.subagent import agent_tool as agent_tool

_MODULES = {
    "agent": "Agent agent_factory",
    "cluster.bridge.agent_task": "agent_task",
    "cluster.bridge.task_tool": "task_tool",
    "cluster.client.cluster": "Cluster",
    "cluster.client.job": "Item Job",
    "repair.plan": "RepairPlan WouldRepeatTools",
    "stores.redis.snapshots": "JobStatus",
    "context.lifespans": "lifespan",
    "context.values": "job_context",
    "core.context": "ToolContext finish report_usage",
    "core.errors": "FatalToolError FleetError NoHumanError NotFound NoWorker Revise ToolError",
    "core.run_errors": "JobPaused RunCancelled RunFailed",
    "tools.function": "tool",
    "core.history": "RunStatus",
    "core.limits": "Limits",
    "core.media": "Document Image",
    "core.messages": "Message ToolCall",
    "core.quota": "Quota",
    "core.read_result": "read_result",
    "core.reporting": "Human Reporter",
    "core.state": "State",
    "core.endings": "StoppedByCancel StoppedByError StoppedByFinish StoppedByLimit StoppedByPermission StoppedByUntil",
    "core.tools": "ProviderTool web_fetch web_search",
    "core.turns": "nested_turns",
    "core.usage": "Price Usage",
    "tools.subagent": "agent_tool",
    "tools.mcp": "mcp_tools",
    "models": "Anthropic Bedrock Fallback Model Ollama OpenAI Vertex",
    "tools.parallel": "parallelize",
    "engine.approvals": "Approval",
    "tools.spawn": "subagent_tools",
    "events.stream": "Event",
    "stores.redis.tenants": "Tenant",
    "stores.files": "FileStore",
    "terminal": "Terminal TerminalHuman",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:  # a type checker would take every misspelt name for a real one
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'fleet' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"fleet.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
