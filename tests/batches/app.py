"""Agents that square numbers, and one that adds the squares up. Files in the folder GATES hold them back."""

import asyncio
import json
import os
from pathlib import Path

from pydantic import BaseModel

from fleet import Agent, Price
from fleet.testing import FakeModel

PRICE = Price(input=1, output=5)


async def pass_gate(name):
    gate = Path(os.environ["GATES"], name)
    gate.with_suffix(".asked").write_text(str(os.getpid()))
    while not gate.exists():
        await asyncio.sleep(0.02)


async def answer(request):
    word, _, rest = request.prompt.partition(" ")
    if word == "held":
        await pass_gate(rest)
    if word == "long":
        return "é" * int(rest)
    return RuntimeError("it broke") if word == "fail" else str(int(word) ** 2) if word.isdecimal() else request.prompt


class Total(BaseModel):
    sum: int = 0
    items: int = 0
    failed: int = 0
    letters: int = 0


def add_up(request):
    total = Total()
    for line in map(json.loads, request.prompt.splitlines()[2:]):
        if "part" in line:
            total = Total(**{name: value + line["output"][name] for name, value in total})
            continue
        output = line.get("output", "")
        total.items += not line.get("continued")
        total.failed += "error" in line
        total.sum += int(output) if output.isdecimal() else 0
        total.letters += output.count("é")
    return total


async def add_up_at_a_gate(request):
    if "summaries" in request.prompt:
        await pass_gate("report")
    return add_up(request)


def small(script, name, **options):
    return Agent(FakeModel(script, price=PRICE, context_window=2000), name=name, max_tokens=500, **options)


squarer = Agent(FakeModel(answer, price=PRICE), name="squarer", max_tokens=100)
typed = Agent(FakeModel(lambda request: Total(sum=int(request.prompt))), name="typed", output=Total)
adder = small(add_up, "adder", output=Total)
held_adder = small(add_up_at_a_gate, "held_adder", output=Total)
windbag = small(lambda request: "word " * 300, "windbag")
fragile = small(lambda request: RuntimeError("no") if "part 2 of" in request.prompt else "fine", "fragile")
