"""What kind of provider the server plays."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Options:
    """Keyword arguments of `ScriptedServer`. A test may change them while it runs, through `server.options`."""

    # Quotas are token buckets, one set per model. None is no limit.
    requests_per_minute: int | None = None
    input_tokens_per_minute: int | None = None  # cache reads are free
    output_tokens_per_minute: int | None = None
    burst_seconds: float = 1.0  # how much of its quota a bucket holds
    quota_headers: bool = True
    retry_after: float | None = 1.0  # sent with each 429; None leaves the header out
    concurrency: int | None = None  # a call past this many in flight gets 429
    overload: float = 0.0  # share of requests answered 529

    api_key: str = "scripted"
    key_expires_after: int | None = None  # accepted requests; each later one gets 401

    web_search: bool = True  # an organisation can switch it off
    inference_geo: str = "global"  # the workspace's default; "us" costs a tenth more

    context_window: int = 1_000_000
    thinking: bool = True  # open each reply with a signed thinking block, so that edited history is caught
    cache_minimum: int | None = None  # shortest prefix that is cached; None is the model's own

    # Cache entries and batches age on a clock that `server.advance()` moves and `clock_speed` hurries.
    clock_speed: float = 1.0
    batch_seconds: float = 0.0  # how long a batch waits before its requests are answered
    batch_create_delay: float = 0.0  # real seconds between making a batch and telling the client its id
    batch_api_failures: list[int] = field(default_factory=list)  # statuses for the next calls of the batch endpoints
    batch_cache_hits: float = 0.64  # caching in a batch is best effort: the middle of the documented 30% to 98%

    record: bool = True  # keep every request in `server.requests`
    seed: int = 1
