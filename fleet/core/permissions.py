"""Whether a tool call may run.

Every agent from the root down to the caller is asked. A deny or an ask at any level binds; otherwise one allow
is enough. What nobody decides is denied if any level has rules, and else is left to the permission mode.
"""

from __future__ import annotations

import fnmatch
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fleet.core.callbacks import call_back
from fleet.core.messages import ToolCall
from fleet.core.read_result import read_result
from fleet.core.reporting import Human
from fleet.core.tools import Delegate, Tool

MODES = ("bypass_permissions", "accept_edits", "default", "dont_ask", "plan")
"""From the widest to the narrowest."""


@dataclass(frozen=True)
class Allowed:
    pass


@dataclass(frozen=True)
class Denied:
    reason: str
    stop: bool = False  # also end the run


@dataclass(frozen=True)
class Ask:
    human: Human | None = None


Verdict = Allowed | Denied | Ask
_Aliases = list[tuple[Tool, ToolCall]]


class Permission(ABC):
    @abstractmethod
    def check(self, call: ToolCall, tool: Tool) -> Verdict | Awaitable[Verdict | None] | None:
        """Decide, or return None to leave the call to the next rule. Make it async if it has to wait."""


class _ByName(Permission):
    def __init__(self, patterns: Iterable[str] | str, *more: str) -> None:
        several = isinstance(patterns, Iterable) and not isinstance(patterns, str)
        self.patterns: tuple[Any, ...] = (*patterns, *more) if several else (patterns, *more)
        if wrong := [pattern for pattern in self.patterns if not isinstance(pattern, str)]:
            raise TypeError(f"{type(self).__name__} takes tools' names or patterns such as 'read_*', not {wrong[0]!r}.")

    def matches(self, call: ToolCall) -> bool:
        return any(fnmatch.fnmatchcase(call.name, pattern) for pattern in self.patterns)


class AllowByName(_ByName):
    """Allow tools whose names match one of these shell-style patterns."""

    def check(self, call: ToolCall, tool: Tool) -> Verdict | None:
        return Allowed() if self.matches(call) else None


class DenyByName(_ByName):
    """Deny tools whose names match, wherever this rule stands in the list."""

    def __init__(
        self, patterns: Iterable[str] | str, *more: str, reason: str | None = None, stop: bool = False
    ) -> None:
        super().__init__(patterns, *more)
        self.reason, self.stop = reason, stop

    def check(self, call: ToolCall, tool: Tool) -> Verdict | None:
        return Denied(self.reason or f"{call.name} is not allowed", self.stop) if self.matches(call) else None


class AllowByReadOnly(Permission):
    def check(self, call: ToolCall, tool: Tool) -> Verdict | None:
        return Allowed() if tool.read_only else None


class AllowByDefault(Permission):
    def check(self, call: ToolCall, tool: Tool) -> Verdict | None:
        return Allowed()


class DecideByHuman(Permission):
    """Ask a person about whatever the rules before it left undecided."""

    def __init__(self, human: Human | None = None) -> None:
        if not isinstance(human, Human | None):
            raise TypeError(f"DecideByHuman takes an instance of a Human subclass, or nothing, not {human!r}.")
        self.human = human

    def check(self, call: ToolCall, tool: Tool) -> Verdict | None:
        return Ask(self.human)


class Policy(NamedTuple):
    """The permissions of one agent on the path from the root to a call."""

    rules: Sequence[Permission] | None  # an empty list allows nothing
    mode: str | None  # declared in code
    picked: str | None = None  # asked for by the model that started this level
    human: Human | None = None  # who answers what this level asks, whatever Human the levels below have


def checked_rules(given: Iterable[Permission] | Permission | None) -> tuple[Permission, ...] | None:
    if given is None:
        return None
    rules = (given,) if isinstance(given, Permission) else tuple(given)
    if wrong := [rule for rule in rules if not isinstance(rule, Permission)]:
        raise TypeError(f"permissions takes Permission objects, such as AllowByReadOnly(), not {wrong[0]!r}.")
    for rule, following in itertools.pairwise(_in_order(rules)):
        if _decides_every_call(rule):
            first, second = type(rule).__name__, type(following).__name__
            fix = "What no rule allows is denied anyway" if isinstance(rule, DenyByName) else f"Put {second} first"
            raise ValueError(f"The rule {second} would never be asked, since {first} decides every call. {fix}.")
    return rules


def _in_order(rules: Sequence[Permission]) -> list[Permission]:
    return sorted(rules, key=lambda rule: not isinstance(rule, DenyByName))


def _decides_every_call(rule: Permission) -> bool:
    check = type(rule).check  # a subclass that has its own may leave some calls undecided
    if isinstance(rule, _ByName) and check in (AllowByName.check, DenyByName.check):
        return "*" in rule.patterns
    return check in (AllowByDefault.check, DecideByHuman.check)


def checked_mode(mode: str | None) -> str | None:
    if mode is not None and mode not in MODES:
        raise ValueError(f"Unknown permission mode {mode!r}. Choose from {', '.join(MODES)}.")
    return mode


def narrowest(modes: Iterable[str | None]) -> str | None:
    return max(filter(None, modes), key=MODES.index, default=None)


async def decide(policies: Sequence[Policy], tool: Tool, call: ToolCall) -> Denied | list[Human | None]:
    """A denial of a call by the last level in `policies`, or else everyone who must approve it.

    None stands for an operator, who answers through a stored request.
    """
    if tool is read_result:  # it shows only what the model was already allowed to get
        return []
    declared = narrowest(policy.mode for policy in policies)
    narrowed = narrowest([declared, *(policy.picked for policy in policies)])
    humans: list[Human | None] = []
    # A picked mode must add to the declared one: with none declared, picking `accept_edits` would otherwise widen.
    for mode in dict.fromkeys([declared, narrowed]):
        # A batch is judged by what each of its items would do, under either name.
        for aliases in [[(tool, call), part] for part in tool.parts(call)] or [[(tool, call)]]:
            for verdict in await _verdicts(policies, mode, aliases):
                if isinstance(verdict, Denied):
                    return verdict
                if isinstance(verdict, Ask) and narrowed in ("dont_ask", "plan"):
                    return Denied(f"{call.name} needs approval, and {narrowed} mode asks nobody")
                if isinstance(verdict, Ask) and verdict.human not in humans:
                    humans.append(verdict.human)
    return humans


async def _verdicts(policies: Sequence[Policy], mode: str | None, aliases: _Aliases) -> list[Verdict]:
    tool, call = aliases[-1]
    harmless = tool.read_only or isinstance(tool, Delegate)  # a subagent is bound by the same mode
    if mode == "plan" and not harmless:
        return [Denied(f"{call.name} is not read-only, and plan mode allows nothing else")]

    def waived(under: str | None) -> bool:
        return under == "bypass_permissions" or (under == "accept_edits" and tool.edits)

    verdicts: list[Verdict] = []
    in_force, ruled = None, False
    for policy in policies:
        # A mode loosens the rules of its own level and those below it, never the rules above.
        in_force = narrowest([in_force, policy.mode])
        loosened = narrowest([in_force, mode]) if in_force else None
        if policy.rules is None or loosened == "bypass_permissions":
            continue
        if not policy.rules:
            return [Denied(f"no permission allows {call.name}")]
        ruled, verdict = True, await _first_verdict(policy.rules, aliases)
        if isinstance(verdict, Denied):
            return [verdict]
        if waived(loosened):
            verdicts.append(Allowed())
        elif verdict:
            verdicts.append(Ask(verdict.human or policy.human) if isinstance(verdict, Ask) else verdict)
    if ruled:
        return verdicts or [Denied(f"no permission allows {call.name}")]
    if mode is None or harmless or waived(mode):
        return []
    return [Ask(next(policy.human for policy in policies if mode in (policy.mode, policy.picked)))]


async def _first_verdict(rules: Sequence[Permission], aliases: _Aliases) -> Verdict | None:
    for rule in _in_order(rules):
        if verdicts := [verdict for tool, call in aliases if (verdict := await _check(rule, call, tool))]:
            return next(verdict for kind in (Denied, Ask, Allowed) for verdict in verdicts if isinstance(verdict, kind))
    return None


async def _check(rule: Permission, call: ToolCall, tool: Tool) -> Verdict | None:
    built_in = type(rule).check.__module__ == __name__
    verdict = rule.check(call, tool) if built_in else await call_back(rule.check, call, tool)
    if verdict is not None and not isinstance(verdict, Verdict):  # to read False as "undecided" would let it through
        raise TypeError(
            f"{type(rule).__name__}.check returned {verdict!r}. Return Allowed(), Denied(reason), Ask() or None."
        )
    return verdict
