"""Claude on Amazon Bedrock and Google's Vertex AI, through the official SDK's clients for them."""

from __future__ import annotations

import importlib
import os
from abc import abstractmethod
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, Any

from fleet.core.errors import describe
from fleet.core.messages import Json
from fleet.core.usage import Price
from fleet.models.anthropic.model import Anthropic
from fleet.models.anthropic.replies import read_stream
from fleet.models.base import ErrorKind, Login, ModelError, Request
from fleet.models.failures import missing_extra
from fleet.models.hosted import Remedy
from fleet.models.prices import Listing, listing, scaled
from fleet.models.wire import parse

if TYPE_CHECKING:
    from fleet.models.connections import Transport

REGIONAL_FACTOR = 1.1


class _Cloud(Anthropic):
    """Credentials come from the cloud's own chain. As elsewhere, a `base_url` gets only the `api_key` given with it."""

    _marks_last_block, _counts_tokens = True, False
    _library: str  # that the extra brings
    _place_variables: tuple[tuple[str, ...], ...]  # for each part of `Login.place`, the first that is set

    @property
    def _login(self) -> Login:
        given, env = self._given, os.environ
        place = tuple(next(filter(None, map(env.get, names)), None) for names in self._place_variables)
        if given.url:
            return given._replace(key=given.key or "none", place=place)
        source = given.key_source if given.key else f"the credentials for {self.provider} where the agents run"
        url = env.get(f"ANTHROPIC_{self.provider.upper()}_BASE_URL") or None
        return given._replace(url=url, key_source=source, place=place)

    @property
    def batch_api(self) -> None:
        return None

    def highest_price(self, request: Request) -> Price | None:
        return self.price

    def accepts_empty(self, request: Request) -> bool:
        return False

    def prepare(self) -> None:
        try:
            importlib.import_module(self._library)
        except ImportError:
            raise missing_extra(self.source, self.provider) from None
        super().prepare()

    @staticmethod
    @abstractmethod
    def _connect(login: Login, transport: Transport) -> Any:
        """The SDK's client."""

    async def _post(
        self, body: list[bytes], login: Login, streamed: bool, request: Request
    ) -> tuple[Json, Mapping[str, str]]:
        self.prepare()
        import httpx2

        from fleet.models.anthropic.connection import ERRORS, EVENTS, PATH
        from fleet.models.connections import sdk_client

        plain = parse(b"".join(body))  # these clients move fields between the body and the URL
        try:
            client = await sdk_client(self._connect, login)
            if streamed:
                reply = await client.post(PATH, body=plain, cast_to=object, stream=True, stream_cls=EVENTS)
            else:
                reply = await client.post(PATH, body=plain, cast_to=httpx2.Response)
        except ERRORS:
            raise
        except Exception as error:  # each cloud's library has its own classes for missing settings and credentials
            transient = getattr(error, "retryable", False) or type(error).__name__ == "TransportError"
            kind = ErrorKind.TRANSIENT if transient else ErrorKind.PERMANENT
            raise ModelError(f"Cannot sign in for {self.source}. {describe(error)}", kind, unreached=True) from error
        if streamed:
            return await read_stream(reply, request.on_text), reply.response.headers
        return parse(reply.content), reply.headers


class Bedrock(_Cloud):
    """`name` is a model id, an inference profile or an ARN. A plain Claude name means its global inference profile."""

    provider = "bedrock"
    _library = "boto3"
    _place_variables = (("AWS_REGION", "AWS_DEFAULT_REGION"), ("AWS_PROFILE",))

    @property
    def _id(self) -> str:
        return f"global.anthropic.{self.name}" if self.name.startswith("claude-") else self.name

    @property
    def _listing(self) -> Listing:
        return listing("aws", self._id.rpartition("/")[2])

    def _body(self, request: Request, remedies: Set[Remedy]) -> Json:
        return super()._body(request, remedies) | {"model": self._id}

    @staticmethod
    def _connect(login: Login, transport: Transport) -> Any:
        import anthropic

        from fleet.models.anthropic.connection import make_client

        return make_client(anthropic.AsyncAnthropicBedrock, login, transport.http_client(), api_key=login.key)


class Vertex(_Cloud):
    """It needs CLOUD_ML_REGION and ANTHROPIC_VERTEX_PROJECT_ID. An `api_key` is an OAuth access token."""

    provider = "vertex"
    _library = "google.auth"
    _place_variables = (("CLOUD_ML_REGION",), ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"))

    @property
    def _listing(self) -> Listing:
        found = listing("google", self.name)
        if found.price and self._login.place[0] != "global":
            return found._replace(price=scaled(found.price, REGIONAL_FACTOR))
        return found

    @staticmethod
    def _connect(login: Login, transport: Transport) -> Any:
        import anthropic

        from fleet.models.anthropic.connection import make_client

        region, project = login.place
        if not (region and project):
            raise ModelError("Set CLOUD_ML_REGION and ANTHROPIC_VERTEX_PROJECT_ID where the agents run.")
        options = {"region": region, "project_id": project, "access_token": login.key}
        return make_client(anthropic.AsyncAnthropicVertex, login, transport.http_client(), **options)
