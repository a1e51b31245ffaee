"""Mail, and web pages saved in the same format: the decoded headers and body, then each attachment."""

import mimetypes
import re
from collections.abc import Iterator
from email import message_from_bytes, policy
from email.message import EmailMessage
from functools import partial
from typing import cast

from fleet.research.documents.document import Unreadable
from fleet.research.documents.formats import html
from fleet.research.documents.reading import Block, Reading
from fleet.research.documents.text import decode

_LOGO_BYTES = 50_000
_NO_CONTENT = re.compile(r"application/(x-)?(pgp|pkcs7)-signature|text/css|font/.*")


def read(data: bytes, out: Reading) -> None:
    message = message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=policy.default)
    if message.get_content_type() in ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"):
        raise Unreadable("it is encrypted, or signed in a form that hides its text")
    if sent := getattr(message["Date"], "datetime", None):
        out.date = sent.date().isoformat()
    headers = [f"{key}: {message[key]}" for key in ("From", "To", "Cc", "Date", "Subject") if message[key]]
    body: list[Block] = [*headers, ""]
    attachments = []
    for part in _leaves(message):
        kind = part.get_content_type()
        if kind in ("text/plain", "text/html") and not part.is_attachment() and not part.get_filename():
            text = decode(_content(part), part.get_content_charset(""))
            body += [block for _, block in html.blocks(text, out)] if kind == "text/html" else text.split("\n")
        elif not _NO_CONTENT.fullmatch(kind) and not _is_logo(part):
            attachments.append(part)
    out.add_blocks(body, "line")
    for number, part in enumerate(attachments, 1):
        name = part.get_filename() or f"attachment {number}{mimetypes.guess_extension(part.get_content_type()) or ''}"
        out.attach(name, partial(_content, part))


def read_mailbox(data: bytes, out: Reading) -> None:
    for number, message in enumerate(re.split(rb"(?m)^From \S+ .*\d{4}.*\n", data)[1:], 1):
        out.attach(f"message {number}.eml", partial(bytes, message))


def _leaves(part: EmailMessage) -> Iterator[EmailMessage]:
    if part.get_content_maintype() != "multipart":
        yield part
    elif not part.is_multipart():
        raise Unreadable("it is a damaged mail, whose parts cannot be told apart")
    else:
        parts = cast(list[EmailMessage], list(part.iter_parts()))
        if part.get_content_subtype() == "alternative":
            # The plain copy shows struck and hidden text as live, so the richest one is taken.
            texts = [p for p in parts if p.is_multipart() or p.get_content_type() in ("text/plain", "text/html")]
            best = sorted(texts, key=lambda p: p.get_content_type() != "text/plain")[-1:]
            parts = best + [p for p in parts if p not in texts and p.get_filename()]
        for inner in parts:
            yield from _leaves(inner)


def _is_logo(part: EmailMessage) -> bool:
    return part.get_content_maintype() == "image" and not part.is_attachment() and len(_content(part)) < _LOGO_BYTES


def _content(part: EmailMessage) -> bytes:
    if part.is_multipart():  # a forwarded message
        return cast(EmailMessage, part.get_payload(0)).as_bytes()
    return cast(bytes, part.get_payload(decode=True))
