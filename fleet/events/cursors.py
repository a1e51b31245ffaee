"""A place in a job's events. It holds all that a watcher must remember, so any process can go on from it."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass, field

from fleet.core.streaming import ShownText

_FORM = re.compile(
    r"([0-9a-f]{1,8})-(\d{1,15})-(\d{1,9})([pe]?)((?:\.[0-9a-f]{1,8}-\d{1,10}-[0-9a-f]{1,8})*)", re.ASCII
)


def tag(id: str) -> str:
    return f"{zlib.crc32(id.encode()):x}"


@dataclass
class Cursor:
    job: str  # a tag
    step: int = 0
    told: int = 0  # how many of that step's events
    paused: bool = False
    ended: bool = False  # the job's end has been told, right after that step
    texts: dict[str, ShownText] = field(default_factory=dict)  # replies that are partly shown, by their run's tag

    def __str__(self) -> str:
        texts = "".join([f".{run}-{text.length}-{text.checksum:x}" for run, text in self.texts.items() if text.length])
        return f"{self.job}-{self.step}-{self.told}{'e' if self.ended else 'p' * self.paused}{texts}"

    @classmethod
    def parse(cls, text: str | None, job_id: str) -> Cursor:
        if text is None or text == "":
            return cls(tag(job_id))
        if not (isinstance(text, str) and (found := _FORM.fullmatch(text)) and found[1] == tag(job_id)):
            raise ValueError(f"{text!r:.60} is not the cursor of one of job {job_id}'s events.")
        parts = [each.split("-") for each in found[5].split(".")[1:]]
        texts = {run: ShownText(int(length), int(checksum, 16)) for run, length, checksum in parts}
        return cls(found[1], int(found[2]), int(found[3]), found[4] == "p", found[4] == "e", texts)
