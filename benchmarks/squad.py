"""Counts the cells that a model gets right, gets wrong and has flagged, with and without the checker.

    python benchmarks/squad.py FILE.json --model MODEL [--questions 100] [--own-paragraph] [--budget 5]

FILE is in SQuAD's format, version 1 or 2, and may be compressed with xz. Each article becomes a document of the corpus.
It calls the real model, which costs money, so no other benchmark runs it.
"""

import argparse
import csv
import json
import lzma
import os
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

from fleet import Cluster
from fleet.research.answers.fields import Field
from fleet.research.answers.outcome import Status
from fleet.research.cells import Cell
from fleet.research.driver import Options, Research
from fleet.research.spec import load_spec

FIELD = Field(name="answer", description="The few words that answer the question")
KINDS = ("right", "wrong", "flagged, right", "flagged, wrong", "not found", "failed")


def words(text: str) -> Counter[str]:
    """Chinese and Japanese count by characters."""
    found = re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold())
    return Counter(word for word in found if word not in ("a", "an", "the"))


def matches(answer: str, gold: str) -> bool:
    """It has all the words of a gold answer, or their overlap has an F1 of a half or more."""
    given, wanted = words(answer), words(gold)
    shared = (given & wanted).total()
    return shared > 0 and (shared == wanted.total() or 4 * shared >= given.total() + wanted.total())


def kind_of(cell: Cell, gold: list[str]) -> str:
    """A question with no gold answer cannot be answered from its text, so "not found" is right for it."""
    if cell.status in (Status.FAILED, Status.NOT_ATTEMPTED):
        return "failed"
    if cell.value is None:
        return "not found" if gold else "right"
    verdict = "right" if any(matches(str(cell.value), each) for each in gold) else "wrong"
    return verdict if cell.status is Status.ANSWERED else f"flagged, {verdict}"


def lay_out(source: Path, folder: Path, count: int, own_paragraph: bool) -> list[list[str]]:
    """Write the corpus and a table of a fixed random sample. Returns each row's gold answers."""
    data = lzma.decompress(source.read_bytes()) if source.suffix == ".xz" else source.read_bytes()
    (folder / "docs").mkdir()
    questions = []
    for number, article in enumerate(json.loads(data)["data"]):
        for position, paragraph in enumerate(article["paragraphs"]):
            name = f"{number}-{position}.txt" if own_paragraph else f"{number}.txt"
            with (folder / "docs" / name).open("a", encoding="utf-8") as file:
                file.write(paragraph["context"] + "\n\n")
            questions += [(each["question"], name, [a["text"] for a in each["answers"]]) for each in paragraph["qas"]]
    sample = random.Random(1).sample(questions, min(count, len(questions)))
    with (folder / "q.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("question", "file"), *(row[:2] for row in sample)])
    return [gold for _, _, gold in sample]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--own-paragraph", action="store_true", help="give each row its paragraph, with no search")
    parser.add_argument("--budget", type=float, help="dollars for each of the two jobs")
    parser.add_argument("--concurrency", type=int, default=50, help="rows at once; give 1 for a small local server")
    parser.add_argument("--verbose", action="store_true", help="print each cell")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        gold = lay_out(args.file, folder, args.questions, args.own_paragraph)
        flags = {"corpus": folder / "docs", "model": args.model, "budget": args.budget, "fields": [FIELD]}
        flags["document"] = "file" if args.own_paragraph else None
        with Cluster.local("fleet.research.agents", 1, args.concurrency, folder / ".fleet") as cluster:
            for label, verify in (("Without the checker", False), ("With the checker", True)):
                spec = load_spec(folder / "q.csv", **flags, verify=verify)
                with Research(spec, folder / ".fleet", Options(fresh=True)) as research:
                    progress = research.run(lambda: cluster)
                    cells = [result.cells[0] for result in research.sheet.results()]
                for cell, wanted in zip(cells, gold, strict=True) if args.verbose else ():
                    print(f"  {kind_of(cell, wanted)}: {cell.value!r} for {wanted} {cell.objections or ''}")
                counts = Counter(map(kind_of, cells, gold))
                print(f"{label}, of {len(gold)}: {'; '.join(f'{kind} {counts[kind]}' for kind in KINDS)}", flush=True)
                if progress and not research.completed:
                    print(f"  The job is {progress.status}: {progress.message}")
                    cluster.cancel(progress.spec.id)


if __name__ == "__main__":
    main()
