"""`POST /v1/jobs`."""

from __future__ import annotations

import asyncio
import base64
import inspect
import math
from typing import Annotated, Any, Literal, Self, cast

from fastapi import HTTPException, Response
from pydantic import Field, model_validator

from fleet.cluster.batches.rows import Template
from fleet.cluster.client.address_lookup import FactoryCall
from fleet.cluster.client.as_json import job_json
from fleet.cluster.client.submission import JobOptions
from fleet.core import limits
from fleet.core.media import Document, Image, as_content, has_media
from fleet.core.messages import Json, Message
from fleet.core.prompts import problem_with
from fleet.core.records import checked_id, digest
from fleet.core.state import State
from fleet.engine.addresses import UnknownAgent
from fleet.notifications.registry import Target, channels, checked_origin, checked_recipient
from fleet.server import schemas
from fleet.server.access import Caller, Calling, api_router
from fleet.server.schemas import Body

router = api_router("jobs")

MOST_PROMPTS = 100_000
_LARGEST_BATCH = 256 * 2**20
_ROOM_SECONDS = 20  # how long a job waits for a full Redis to make room

Budget = Annotated[float, Field(gt=0, le=limits.LARGEST_BUDGET)] | Literal["inf"]
Seconds = Annotated[float, Field(gt=0, le=10**9)]
Count = Annotated[int, Field(ge=1, le=2**31)]


def dollars(budget: Budget | None) -> float | None:
    return math.inf if budget == "inf" else budget


class Limits(Body):
    budget: Budget | None = Field(
        default=None, description='Dollars for the whole job. The default is 5; "inf" lifts the cap.'
    )
    item_budget: Budget | None = None
    max_depth: Annotated[int, Field(ge=0, le=1000)] | None = None
    max_runs: Count | None = None
    max_turns: Count | None = None
    timeout: Seconds | None = None
    tool_timeout: Seconds | None = None
    patience: Seconds | None = None

    def as_limits(self) -> limits.Limits:
        budgets: Json = {"budget": dollars(self.budget), "item_budget": dollars(self.item_budget)}
        return limits.Limits(**dict(self) | budgets)


class Medium(Body):
    type: Literal["image", "document"]
    data: str = Field(description="The file, in base64")


Prompt = str | Annotated[list[str | Medium], Field(min_length=1, max_length=200)]


async def decoded(prompt: Prompt) -> Any:
    """As `Cluster.submit` takes it."""

    def decode(part: str | Medium) -> object:
        if isinstance(part, str):
            return part
        return (Image if part.type == "image" else Document)(base64.b64decode(part.data, validate=True))

    if isinstance(prompt, str):
        return prompt
    parts = await asyncio.to_thread(lambda: [*map(decode, prompt)])
    return parts if has_media(parts) else "\n\n".join(map(str, parts))


class Turn(Body):
    role: Literal["user", "assistant"]
    content: Prompt


class Submission(Body):
    """Give one of `prompt`, `messages` and `prompts`. With `rows`, `prompt` is a template for each."""

    agent: str
    args: dict[str, Any] | None = Field(default=None, description="For an agent that is a factory")
    prompt: Prompt | None = None
    messages: Annotated[list[Turn], Field(min_length=1)] | None = Field(
        default=None, description="A conversation to go on with"
    )
    continues: str | None = Field(default=None, description="A finished run, whose conversation `prompt` goes on with")
    prompts: Annotated[list[str], Field(max_length=MOST_PROMPTS)] | None = Field(
        default=None, description="Makes a batch"
    )
    rows: Annotated[list[dict[str, Any]], Field(max_length=MOST_PROMPTS)] | None = None
    then: str | None = Field(default=None, description="An agent that makes one report of a batch's results")
    then_args: dict[str, Any] | None = None
    limits: Limits | None = None
    id: str | None = Field(default=None, description="Submitting the same again gives the same job")
    priority: Annotated[int, Field(ge=-(2**31), le=2**31)] | None = None
    window: Count | None = None
    detach: bool | None = None
    economy: bool | None = None
    economy_deadline: Seconds | None = None
    meta: dict[str, Any] | None = None
    tenant: str | None = Field(default=None, description="A tenant's token implies its own")
    context: dict[str, Any] | None = Field(default=None, description="For the app's tools. It is never given back.")
    notify: str | None = Field(default=None, description="A channel of the app's, which is told when the job ends")
    origin: str | dict[str, str] | None = Field(
        default=None, description="The app's `channel:chat[:thread]` for background results"
    )
    stream: bool | None = Field(default=None, description="Stream text before anyone watches; a single job's default")

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if sum(each is not None for each in (self.prompt, self.messages, self.prompts)) != 1:
            raise ValueError("Give exactly one of prompt, messages and prompts")
        if self.rows is not None and not isinstance(self.prompt, str):
            raise ValueError("With rows, give prompt as a template, such as 'Who founded {company}?'")
        if self.then is not None and self.prompts is None and self.rows is None:
            raise ValueError("then goes with a batch, which has prompts or rows")
        if self.then_args is not None and self.then is None:
            raise ValueError("then_args goes with then")
        if self.continues is not None and (self.prompt is None or self.rows is not None):
            raise ValueError("continues goes with one prompt")
        return self


async def _start(caller: Caller, body: Submission) -> Any:
    if body.continues is None and not body.messages:
        return await decoded(body.prompt or "")
    state = State()
    if body.continues is not None:
        if not (node := await caller.node(body.continues)).status.finished:
            raise HTTPException(409, f"Run {node.id} has not finished. Wait for it, or send its job a message.")
        state = await caller.cluster.aload(node.id)
    for turn in body.messages or [Turn(role="user", content=body.prompt or "")]:
        if problem := problem_with(said := await decoded(turn.content)):
            raise ValueError(problem)
        state.add_message(Message(turn.role, as_content(said)))
    return state


async def agent_names(caller: Caller) -> list[str]:
    if app := caller.site.app:
        return app.names
    return sorted({name for worker in await caller.cluster.aworkers() for name in worker.agents})


async def _check_agents(caller: Caller, *asked: str) -> None:
    if not (names := await agent_names(caller)):
        raise HTTPException(
            503, "No worker is running, so no agent is known. Start one, or give `fleet serve` the app."
        )
    if unknown := [name for name in asked if name not in names]:
        raise ValueError(f"There is no agent {unknown[0]!r:.120}. There are: {', '.join(names)}.")


async def _with_arguments(caller: Caller, name: str, args: Json | None) -> str:
    if args is None:
        return name
    caller.require_operator("give a factory arguments")  # which its author expects from trusted code
    if name == "research":
        raise ValueError("The arguments of research name folders. Use /v1/research.")
    if app := caller.site.app:
        is_factory = name in app.factories
    else:
        is_factory = any(worker.agents.get(name) == "" for worker in await caller.cluster.aworkers())
    if not is_factory:
        raise ValueError(f"{name!r:.120} is no factory, so it takes no arguments.")
    try:
        if app:
            inspect.signature(app.factories[name]).bind(**args)
    except TypeError as error:
        raise ValueError(f"The factory {name} cannot take these arguments: {error}.") from None
    (call := FactoryCall(name)).arguments = args
    return call


async def _check_channels(caller: Caller, body: Submission) -> None:
    """What cannot be delivered would be tried for a day."""
    platform = (checked_origin(body.origin) or {}).get("platform")
    if body.notify is None and platform is None:
        return
    of_workers = [worker.channels or [] for worker in await caller.cluster.aworkers()]
    if body.notify is not None:
        checked_recipient(body.notify, has_app=True, of_workers=of_workers)
    if platform and platform not in {*channels, *(Target.parse(each).platform for own in of_workers for each in own)}:
        raise ValueError(f"origin names the channel {platform!r:.120}, which the app has not registered.")


def _check_rows(rows: list[Json], prompt: str) -> None:
    """A long template for many rows would make a small request a huge job."""
    template, size = Template(prompt), 0
    for row in rows:
        filled = template.fill(row)
        if (size := size + len(filled if isinstance(filled, str) else prompt)) > _LARGEST_BATCH:
            raise HTTPException(413, f"The prompts would be over {_LARGEST_BATCH // 2**20} MiB. Split the batch.")


def _options(caller: Caller, body: Submission) -> JobOptions:
    options = {name: value for name, value in body if name in JobOptions.__annotations__ and value is not None}
    meta = body.meta or {}
    if meta.get("command") == "research" or "keep_until_collected" in meta:  # commands would act on its other keys
        raise ValueError('In meta, "command": "research" and "keep_until_collected" are Fleet\'s own.')
    if (body.priority or 0) > 0:
        caller.require_operator("go before other jobs with a priority above zero")
    if ":" in (body.notify or "") or body.origin is not None:
        caller.require_operator("choose a chat to write to")
    if "/" in str(body.origin):
        raise ValueError("origin names a chat on one of the app's channels, not a URL.")
    if (tenant := caller.as_tenant(body.tenant)) is not None:
        options["tenant"] = tenant
    options.setdefault("stream", body.prompts is None and body.rows is None)
    if caller.tenant and body.id is not None:  # so that no tenant can take, or probe for, another's ids
        options["id"] = digest(caller.tenant, checked_id(body.id), size=12)
    return cast(JobOptions, options)


@router.post("/jobs", status_code=201, response_model=schemas.Job, response_model_exclude_unset=True)
async def submit(caller: Calling, body: Submission, response: Response) -> Json:
    """Store a job or a batch, and answer at once."""
    cluster, options = caller.cluster, _options(caller, body)
    agent = await _with_arguments(caller, body.agent, body.args)
    then = body.then and await _with_arguments(caller, body.then, body.then_args)
    await _check_agents(caller, agent, agent if then is None else then)
    await _check_channels(caller, body)
    bounds = body.limits.as_limits() if body.limits else None
    try:
        if body.prompts is not None or body.rows is not None:
            template = body.prompt if isinstance(body.prompt, str) else None
            if body.rows and template:
                await asyncio.to_thread(_check_rows, body.rows, template)
            inputs = body.prompts if body.rows is None else body.rows
            job = await cluster.amap(agent, inputs, bounds, prompt=template, then=then, **options)
        else:
            start = await _start(caller, body)
            async with asyncio.timeout(_ROOM_SECONDS):
                job = await cluster.asubmit(agent, start, bounds, **options)
    except UnknownAgent:
        raise HTTPException(503, "No live worker has that agent yet.") from None
    except TimeoutError:
        raise HTTPException(503, "Redis is full or does not answer. Try again, with an id to be safe.") from None
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job_json(await job.aprogress())
