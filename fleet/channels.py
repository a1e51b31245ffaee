"""Channels for the results of background subagents. `register` them at the top level of the app.

A secret that is not given is read from the environment where a message is sent, so a submitter need not have it.
"""

from __future__ import annotations

import base64
import dataclasses
import hmac
import os
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import orjson

from fleet.core.messages import Json
from fleet.models.failures import retry_after
from fleet.notifications.registry import Channel, Completed, DeliveryError, Target, on_job_completed, register

__all__ = [
    "Channel", "Completed", "DeliveryError", "Slack", "Target", "Telegram", "Webhook", "on_job_completed", "register",
]  # fmt: skip

Chats = Iterable[str | int] | str | int

_SECONDS = 20
_LONGEST_REPLY = 2**16
_LONGEST_TEXT = 3900  # with the note that it was cut, under Telegram's 4,096 and the 4,000 that Slack advises
# No retry changes these. A bad token is not among them, since replacing it should let the outbox through.
_SLACK_REFUSALS = (
    "channel_not_found",
    "is_archived",
    "msg_too_long",
    "no_text",
    "invalid_arguments",
    "thread_not_found",
)


class Webhook(Channel):
    """POSTs JSON to one URL, signed as Standard Webhooks describes. `secret` defaults to FLEET_WEBHOOK_SECRET.

    Without `chats`, its target is just its name. With them, the receiver is told which one was meant.
    """

    def __init__(self, url: str, secret: str | None = None, *, chats: Chats = "", name: str = "webhook") -> None:
        super().__init__(name, chats)
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"The URL of the webhook {name!r} must start with http:// or https://.")
        self._url, self._secret = url, secret

    async def send(self, target: Target, completed: Completed) -> None:
        secret = _secret(self._secret, "FLEET_WEBHOOK_SECRET")
        key = base64.b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
        data = {**dataclasses.asdict(completed), "chat_id": target.chat or None, "thread_id": target.thread or None}
        body, sent_at = orjson.dumps({"type": "job.completed", "data": data}), str(int(time.time()))
        signature = base64.b64encode(hmac.digest(key, f"{completed.id}.{sent_at}.".encode() + body, "sha256")).decode()
        headers = {"webhook-id": completed.id, "webhook-timestamp": sent_at, "webhook-signature": f"v1,{signature}"}
        reply = await _post(self._url, body, headers)
        if reply.status // 100 != 2:
            raise DeliveryError(f"it answered {reply.status}", final=reply.status == 410, retry_after=reply.retry_after)


class Slack(Channel):
    """Posts with chat.postMessage. `chats` are channel ids, and `token` defaults to SLACK_BOT_TOKEN."""

    def __init__(
        self,
        chats: Chats = (),
        token: str | None = None,
        *,
        name: str = "slack",
        api_url: str = "https://slack.com/api",
    ) -> None:
        super().__init__(name, chats)
        self._token, self._url = token, f"{api_url.rstrip('/')}/chat.postMessage"

    async def send(self, target: Target, completed: Completed) -> None:
        # Unescaped, a model's <!channel> would ring everyone. A preview would fetch any URL that it wrote.
        text = _text(completed).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        message = {"channel": target.chat, "text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        ids = {"id": completed.id, "run_id": completed.run_id, "session_id": completed.session_id or ""}
        message["metadata"] = {"event_type": "job_completed", "event_payload": ids}
        if target.thread:
            message["thread_ts"] = target.thread
        headers = {"authorization": f"Bearer {_secret(self._token, 'SLACK_BOT_TOKEN')}"}
        reply = await _post(self._url, orjson.dumps(message), headers)
        if not reply.body.get("ok"):  # most errors come with the status 200
            error = reply.body.get("error", reply.status)
            raise DeliveryError(f"it answered {error}", final=error in _SLACK_REFUSALS, retry_after=reply.retry_after)


class Telegram(Channel):
    """Sends with the Bot API's sendMessage. `chats` are chat ids, and `token` defaults to TELEGRAM_BOT_TOKEN."""

    def __init__(
        self,
        chats: Chats = (),
        token: str | None = None,
        *,
        name: str = "telegram",
        api_url: str = "https://api.telegram.org",
    ) -> None:
        super().__init__(name, chats)
        self._token, self._url = token, api_url.rstrip("/")

    async def send(self, target: Target, completed: Completed) -> None:
        message: Json = {
            "chat_id": target.chat,
            "text": _text(completed),
            "link_preview_options": {"is_disabled": True},
        }
        if target.thread:
            if not target.thread.isdecimal():
                raise DeliveryError(f"a Telegram thread is a number, not {target.thread!r}", final=True)
            message["message_thread_id"] = int(target.thread)
        url = f"{self._url}/bot{_secret(self._token, 'TELEGRAM_BOT_TOKEN')}/sendMessage"
        reply = await _post(url, orjson.dumps(message), {})
        if not reply.body.get("ok"):
            raise DeliveryError(
                f"it answered {reply.status} {reply.body.get('description', '')}".strip(),
                final=reply.status in (400, 403),
                retry_after=reply.body.get("parameters", {}).get("retry_after"),
            )


def _secret(given: str | None, variable: str) -> str:
    if not (secret := (given or os.environ.get(variable, "")).strip()):
        raise DeliveryError(f"{variable} is not set where the agents run")
    return secret


def _text(completed: Completed) -> str:
    whole = completed.text
    shown = whole[:_LONGEST_TEXT].encode("utf-16-le")[: 2 * _LONGEST_TEXT].decode("utf-16-le", "ignore")
    return whole if shown == whole else f"{shown}\n[Cut short. The whole result is kept with run {completed.run_id}.]"


class _Reply(NamedTuple):
    status: int
    body: Json
    retry_after: float | None


async def _post(url: str, body: bytes, headers: Mapping[str, str]) -> _Reply:
    import aiohttp

    headers = {"content-type": "application/json; charset=utf-8", **headers}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SECONDS), trust_env=True) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            content = b""
            while len(content) < _LONGEST_REPLY and (piece := await response.content.read(_LONGEST_REPLY)):
                content += piece
    except (aiohttp.ClientError, TimeoutError) as error:  # their messages may hold the URL, and so a token
        raise DeliveryError(f"it cannot be reached ({type(error).__name__})") from None
    try:
        parsed = orjson.loads(content)
    except orjson.JSONDecodeError:
        parsed = None
    return _Reply(response.status, parsed if isinstance(parsed, dict) else {}, retry_after(response.headers))
