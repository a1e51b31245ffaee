"""`@tool`: a Python function as a tool, with its schema read from type hints and the docstring."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from fleet.core.callbacks import call_back
from fleet.core.codec import pack, unpack
from fleet.core.context import ToolContext
from fleet.core.messages import Json
from fleet.core.schemas import parse_arguments, schema_of
from fleet.core.state import State
from fleet.core.tools import DirectTool

if TYPE_CHECKING:
    from pydantic import BaseModel


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    read_only: bool
    idempotent: bool
    edits: bool
    price: float
    timeout: float
    retries: int
    concurrency: int
    exception_handler: Callable[[Any], str | Awaitable[str]]


def _unbound(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, functools.partial) else function


@functools.lru_cache(maxsize=1024)  # agent factories wrap the same functions for every run
def _read_signature(function: Callable[..., Any]) -> tuple[str, type[BaseModel], dict[str, str], dict[str, type]]:
    """The description, a model of the arguments, its fields' parameters, and the parameters that Fleet fills."""
    import docstring_parser
    import pydantic

    doc = docstring_parser.parse(inspect.getdoc(_unbound(function)) or "")
    notes = {parameter.arg_name: parameter.description for parameter in doc.params}
    fields: dict[str, Any] = {}
    names: dict[str, str] = {}
    injected: dict[str, type] = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if isinstance(function, functools.partial) and name in function.keywords:
            continue  # code has chosen it, so the model may neither see nor replace it
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"a model passes each argument by its name, which {parameter} does not allow")
        if filled := [kind for kind in (ToolContext, State) if hint in (kind, kind | None)]:
            injected[name] = filled[0]
            continue
        # Fields are numbered, since a parameter may be called `schema` or `_id`, which pydantic keeps for itself.
        key = f"field_{len(names)}"
        names[key] = name
        in_hint = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
        described = [pydantic.Field(description=note) for note in [*in_hint, notes.get(name)] if note]
        annotated = typing.Annotated[hint, *described, pydantic.Field(alias=name)]  # type: ignore[valid-type]
        fields[key] = annotated if parameter.default is parameter.empty else (annotated, parameter.default)
    model = pydantic.create_model("Arguments", __config__=pydantic.ConfigDict(extra="forbid"), **fields)
    return (doc.description or "").strip(), model, names, injected


class FunctionTool(DirectTool):
    """Calling it in code calls the function."""

    function: Callable[..., Any]
    _options: ToolOptions

    def __init__(self, function: Callable[..., Any], **options: Unpack[ToolOptions]) -> None:
        if unknown := options.keys() - ToolOptions.__annotations__.keys():
            raise TypeError(
                f"tool() has no option {min(unknown)!r}. It takes {', '.join(ToolOptions.__annotations__)}."
            )
        if not callable(function):
            raise TypeError(f"tool() takes a function, not {function!r}. Give options by name, as in tool(name=...).")
        if isinstance(function, FunctionTool):
            options = function._options | options
            function = function.function
        name = options.get("name") or getattr(_unbound(function), "__name__", repr(function))
        try:
            description, self._model, self._names, self._injected = _read_signature(function)
            schema = schema_of(self._model)
        except (TypeError, NameError, RuntimeError) as error:  # pydantic's go on with advice that does not apply here
            raise TypeError(
                f"{name} cannot be a tool: {str(error).splitlines()[0].partition('. ')[0]}. Give it named parameters "
                "of JSON-like types or pydantic models that its module defines. If it makes tools, call it."
            ) from error
        super().__init__(name, options.get("description", description), schema)
        self.function, self._options = function, options
        self.read_only = options.get("read_only", False)
        self.idempotent = options.get("idempotent", False)
        self.edits = options.get("edits", False)
        self.price = options.get("price", 0.0)
        self.timeout = options.get("timeout")
        self.retries, self.concurrency = options.get("retries", 0), options.get("concurrency")
        for option, value, least in (("retries", self.retries, 0), ("concurrency", self.concurrency, 1)):
            if value is not None and not (isinstance(value, int) and value >= least):
                raise ValueError(f"The {option} of the tool {name} must be a whole number from {least}, not {value!r}.")
        if self.retries and not (self.read_only or self.idempotent):
            raise ValueError(f"The tool {name} has retries, so it may run twice. Mark it read_only or idempotent.")
        if self.read_only and self.edits:
            raise ValueError(f"The tool {name} cannot be both read_only and edits. Leave one out.")
        if not self.price >= 0:
            raise ValueError(f"The price of the tool {name} must be zero or more dollars, not {self.price!r}.")
        if self.timeout is not None and not self.timeout > 0:
            raise ValueError(f"The timeout of the tool {name} must be above zero seconds, not {self.timeout!r}.")
        self._handler = options.get("exception_handler")
        self._handled = _exceptions_for(self._handler) if self._handler else ()
        self.blocking = not inspect.iscoroutinefunction(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> FunctionTool:
        """On a method, it gives the tool of that instance."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        return FunctionTool(self.function.__get__(instance), **self._options)

    def parse(self, args: Json) -> Json:
        """What a model passed, as the function's keyword arguments."""
        values = vars(parse_arguments(self._model, args))
        return {name: values[key] for key, name in self._names.items()}

    async def call(self, args: Json, context: ToolContext) -> Any:
        kwargs = self.parse(unpack(pack(args)))  # a copy, or a tool that changed its input would rewrite the history
        for name, kind in self._injected.items():
            kwargs[name] = context if kind is ToolContext else context.state
        if not self.blocking:
            return await self.function(**kwargs)
        value = await context.in_thread(functools.partial(self.function, **kwargs))
        return await value if inspect.iscoroutine(value) else value  # an async function behind a decorator

    async def explain(self, error: Exception) -> str | None:
        return (
            str(await call_back(self._handler, error)) if self._handler and isinstance(error, self._handled) else None
        )


def _exceptions_for(handler: Callable[[Any], object]) -> tuple[type[Exception], ...]:
    """The exceptions that the handler's parameter is annotated with; without a hint, all of them."""
    if not callable(handler) or isinstance(handler, type):
        raise TypeError(f"exception_handler takes a function such as `def f(error: OSError) -> str`, not {handler!r}.")
    parameter = next(iter(inspect.signature(handler, eval_str=True).parameters.values()))
    if parameter.annotation is parameter.empty:
        return (Exception,)
    return typing.get_args(parameter.annotation) or (parameter.annotation,)


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> FunctionTool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a sync or async function a tool: `@tool`, `@tool(read_only=True)` or `tool(function, ...)`."""
    return FunctionTool(function, **options) if function else functools.partial(FunctionTool, **options)
