"""The life of one request, live or in a batch: checked, admitted, scripted, billed, answered."""

import asyncio
import inspect
import random
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from fleet.testing.server import protocol
from fleet.testing.server.bill import Bill
from fleet.testing.server.buckets import Buckets
from fleet.testing.server.cache import Lookup, PromptCache
from fleet.testing.server.options import Options
from fleet.testing.server.reply import Failure, Output, Reply, Script, render
from fleet.testing.server.request import Json, Request


class Answered(NamedTuple):
    message: Json
    reply: Reply
    headers: dict[str, str]


class Provider:
    """The counts are written on the server's thread and may be read from any other."""

    def __init__(self, script: Script, options: Options) -> None:
        self.script = script
        self.options = options
        self.bill = Bill()
        self.requests: list[Request] = []  # in order of arrival, refused ones too
        self.refused: Counter[int] = Counter()  # by HTTP status
        self.violations: list[str] = []  # the protocol rules that requests broke
        self.accepted = 0  # requests that got past the key, the protocol and the quotas
        self.answered = 0
        self.repeats = 0  # whole replies to a prompt that already had one
        self.aborted = 0  # the client hung up, or the batch was cancelled, before the reply
        self.in_flight = 0  # live calls only
        self.peak = 0
        self.held = 0  # replies that wait for `release()`
        self._script_errors: list[Exception] = []
        self._attempts: Counter[str] = Counter()
        self._replied: set[str] = set()
        self._gates: defaultdict[bool | str, asyncio.Event] = defaultdict(asyncio.Event)
        self._buckets: defaultdict[str, Buckets] = defaultdict(lambda: Buckets(options))
        self._cache = PromptCache()
        self._random = random.Random(options.seed)
        self._started_at = time.monotonic()
        self._skipped = 0.0

    def clock(self) -> float:
        """Seconds since the start, on the clock by which cache entries and batches age."""
        return (time.monotonic() - self._started_at) * self.options.clock_speed + self._skipped

    def advance(self, seconds: float) -> None:
        self._skipped += seconds

    def authenticate(self, headers: Mapping[str, str]) -> None:
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        expires_after = self.options.key_expires_after
        if key != self.options.api_key or (expires_after is not None and self.accepted >= expires_after):
            raise Failure(401, "Invalid API key")

    async def answer(self, request: Request) -> Answered:
        """Return the message for a request, or raise its `Failure`."""
        if self.options.record:
            self.requests.append(request)
        try:
            answered = await self._answer(request)
        except Failure as failure:
            request.status = failure.status
            self.refused[failure.status] += 1
            raise
        except asyncio.CancelledError:
            self.aborted += 1
            raise
        finally:
            request.ended_at = time.monotonic()
        request.status = 200
        if request.body["max_tokens"] and not answered.reply.broken:
            self.answered += 1
            self.repeats += request.whole.digest in self._replied
            self._replied.add(request.whole.digest)
        return answered

    async def _answer(self, request: Request) -> Answered:
        live = request.batch_id is None
        if live:
            self.authenticate(request.headers)
        try:
            protocol.check(request, self.options.context_window)
        except Failure as failure:
            self.violations.append(failure.message)
            raise
        if "web_search" in request.tools and not self.options.web_search:
            raise Failure(400, "Web search is not enabled for this organization.")
        may_read = live or self._random.random() < self.options.batch_cache_hits
        lookup = self._cache.look_up(request, self.clock(), self.options.cache_minimum, may_read)
        headers = self._admit(request, request.whole.tokens - lookup.read) if live else {}
        self.accepted += 1
        self.in_flight += live
        self.peak = max(self.peak, self.in_flight)
        try:
            reply, output = await self._run_script(request)
            usage = request.usage = _usage(request, lookup, output, self.options.inference_geo)
            if reply.compaction_tokens:
                compaction = {"type": "compaction", "input_tokens": reply.compaction_tokens, "output_tokens": 0}
                usage["iterations"] = [compaction, {"type": "message", **usage}]
            is_free = output.stop_reason == "refusal" and not output.content
            if live and not is_free:
                self.bill.add(request.model, usage)
            await self._wait(reply)
        finally:
            self.in_flight -= live
        if live:
            self._buckets[request.model].charge_output(output.tokens)
        elif not is_free:
            self.bill.add(request.model, usage)  # a batch's cancelled and expired requests are free
        self._cache.store(lookup)
        message = {
            "id": f"msg_{request.whole.digest[:16]}_{request.attempt}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": output.content,
            "stop_reason": output.stop_reason,
            "stop_sequence": None,
            "usage": usage,
        }
        return Answered(message, reply, headers | dict(reply.headers))

    def _admit(self, request: Request, input_tokens: int) -> dict[str, str]:
        options, buckets = self.options, self._buckets[request.model]
        crowded = options.concurrency is not None and self.in_flight >= options.concurrency
        refusal = "Too many concurrent requests." if crowded else buckets.admit(input_tokens)
        if refusal:
            wait = {} if options.retry_after is None else {"retry-after": f"{options.retry_after:g}"}
            raise Failure(429, refusal, buckets.headers() | wait)
        if self._random.random() < options.overload:
            raise Failure(529, "Overloaded")
        return buckets.headers()

    async def _run_script(self, request: Request) -> tuple[Reply, Output]:
        if not request.body["max_tokens"]:  # a cache warm-up
            return Reply(), render(request, Reply(), thinking=False)
        request.attempt = self._attempts[request.whole.digest]
        self._attempts[request.whole.digest] += 1
        try:
            returned = self.script(request)
            answer = await returned if inspect.isawaitable(returned) else returned
            if isinstance(answer, Failure):
                raise answer.with_traceback(None)
            reply = answer if isinstance(answer, Reply) else Reply(answer)
            return reply, render(request, reply, self.options.thinking)
        except Failure:
            raise
        except Exception as error:
            self._script_errors.append(error)
            raise Failure(400, f"The script raised {error!r}") from error

    async def _wait(self, reply: Reply) -> None:
        if reply.hold:
            self.held += 1
            try:
                await self._gates[reply.hold].wait()
            finally:
                self.held -= 1
        if reply.delay:
            await asyncio.sleep(reply.delay)


def _usage(request: Request, lookup: Lookup, output: Output, inference_geo: str) -> Json:
    cached = lookup.read + lookup.written.total()
    passes = len(output.results_read)
    usage: Json = {
        "input_tokens": (request.whole.tokens - cached) * (1 + passes) + sum(output.results_read),
        "cache_read_input_tokens": lookup.read + cached * passes,
        "cache_creation_input_tokens": lookup.written.total(),
        "cache_creation": {f"ephemeral_{ttl}_input_tokens": lookup.written[ttl] for ttl in ("5m", "1h")},
        "output_tokens": output.tokens,
        "service_tier": "batch" if request.batch_id else "standard",
        "inference_geo": request.body.get("inference_geo", inference_geo),
        "speed": request.body.get("speed", "standard"),
    }
    if passes:
        uses = output.server_tool_use
        usage["server_tool_use"] = {f"{tool}_requests": uses[tool] for tool in ("web_search", "web_fetch")}
    return usage
