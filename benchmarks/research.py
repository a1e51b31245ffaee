"""Measures `fleet research` against its targets, and exits with 1 if one is missed.

    python benchmarks/research.py [index] [cold] [rows] [--rows 100000]

The model is the offline stand-in, on the embedded cluster with two workers.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fleet.research.search.corpus import Corpus

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "research"
# The command reports its own peak, since a parent's figure for its children would include the workers and Redis.
MEASURED = """
import resource, sys
from fleet.cli import main
code = main()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(code)
"""


def check(what: str, value: float, limit: float, unit: str) -> bool:
    print(f"{what}: {value:,.2f} {unit} (target: under {limit:g}){'' if value < limit else '  MISSED'}", flush=True)
    return value < limit


def command(folder: Path, table: str, expected: str) -> tuple[float, float]:
    """Seconds and peak megabytes of one whole command."""
    words = ["research", table, "--corpus", str(EXAMPLES / "handbook"), "--model", "offline"]
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", MEASURED, *words], cwd=folder, capture_output=True, text=True)
    if done.returncode or expected not in done.stdout:
        sys.exit(f"The command did not say {expected!r}:\n{done.stdout}{done.stderr[-2000:]}")
    return time.perf_counter() - began, float(done.stdout.split()[-1])


def index(folder: Path, _: int) -> bool:
    """10,000 documents of 1,000 words, drawn from 50,000 with the frequencies of a language."""
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(3, 9))) for _ in range(50_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(count: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=count))

    (folder / "docs").mkdir()
    for number in range(10_000):
        (folder / "docs" / f"{number}.md").write_text("\n\n".join(text(100) for _ in range(10)))
    corpus, updates, searches = Corpus(folder / "docs"), [], []
    for expected in (10_000, 0):
        began = time.perf_counter()
        assert corpus.update().indexed == expected
        updates.append(time.perf_counter() - began)
    for query in [text(6) for _ in range(1000)]:
        began = time.perf_counter()
        assert corpus.search(query)
        searches.append((time.perf_counter() - began) * 1000)
    print(f"Finding that no document changed: {updates[1]:.2f} s. Median search: {statistics.median(searches):.2f} ms")
    slow = statistics.quantiles(searches, n=100)[94]
    return check("Indexing 10,000 documents", updates[0], 15, "s") & check("Search, 95th percentile", slow, 10, "ms")


def cold(folder: Path, _: int) -> bool:
    """No server, worker, index or earlier answer exists yet."""
    lines = (EXAMPLES / "questions.csv").read_text().splitlines()
    (folder / "three.csv").write_text("\n".join([lines[0], *lines[2:5]]))
    return check("Three rows from a cold start", command(folder, "three.csv", "3 answered")[0], 6, "s")


def rows(folder: Path, count: int) -> bool:
    per_row, peak = [], 0.0
    for size in (count // 10, count):
        place = folder / str(size)
        place.mkdir()
        with (place / "q.csv").open("w") as file:
            file.write("id,note,question\n")
            file.writelines(f"{n:07},{'note ' * 20},How long are database backups kept ({n})?\n" for n in range(size))
        seconds, peak = command(place, "q.csv", f"{size:,} answered")
        again, peak_again = command(place, "q.csv", f"Reused {size:,} rows")
        print(f"{size:,} rows: {seconds:.1f} s and {peak:.0f} MB; reused: {again:.1f} s and {peak_again:.0f} MB")
        per_row.append(seconds / size)
    linear = check("Time per row, against a tenth of the rows", per_row[1] / per_row[0], 1.3, "times")
    return check(f"Client memory at {count:,} rows", peak, 300, "MB") & linear


def main() -> int:
    parts = {"cold": cold, "rows": rows, "index": index}  # Index last: a child starts with its parent's peak memory.
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="index, cold or rows (default: all)")
    parser.add_argument("--rows", type=int, default=100_000)
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    os.environ.pop("FLEET_URL", None)
    met = True
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = str(Path(folder) / "cache")
            met &= parts[name](Path(folder), args.rows)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
