"""Race Fleet against the other systems on every workload, and print the medians as Markdown.

    python compare.py FLEET_PYTHON [--repeat N] [--raw] [--only fleet,ray] [--chart FILE.svg] [WORKLOAD...]

Run it with the Python that has requirements.txt installed. Contenders take turns within each round, so that a
change in the machine's speed falls on all alike.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from chart import draw
from race import WORKLOADS

NAMES = {
    "fleet": "Fleet",
    "ray": "Ray",
    "celery": "Celery by hand",
    "dbos": "DBOS",
    "fleet_in_process": "Fleet, one process",
    "asyncio": "asyncio loop",
    "alpineagents": "alpineagents",
}
NEEDS = {"celery": "redis-server", "dbos": "initdb"}
RIVALS_ON_WIDE = ("fleet", "ray")  # the others take up to minutes a round, so they run it once, and not with --raw


def race(workload: str, contender: str, raw: bool) -> dict:
    command = [sys.executable, "-B", str(Path(__file__).with_name("race.py")), workload, contender]
    done = subprocess.run(command + ["--raw"] * raw, capture_output=True, text=True)
    if done.returncode or not (result := json.loads(done.stdout))["correct"] or result["repeats"]:
        print(f"{contender} did not get {workload} right:\n{done.stdout}{done.stderr[-2000:]}", file=sys.stderr)
        return {}
    print(done.stdout, end="", file=sys.stderr)
    return result


def measure(workload: str, contenders: list[str], args: argparse.Namespace) -> dict[str, dict]:
    rounds: dict[str, list[dict]] = {}
    for number in range(args.repeat):
        for name in contenders:
            if workload != "wide" or name in RIVALS_ON_WIDE or not (number or args.raw):
                entry = f"{name}={args.fleet_python}" if name.startswith("fleet") else name
                rounds.setdefault(name, []).append(race(workload, entry, args.raw))
    figures = ("wall_s", "cpu_s", "memory_mb", "peak_in_flight")
    return {
        name: {figure: statistics.median(each[figure] for each in results) for figure in figures}
        if all(results)
        else {}
        for name, results in rounds.items()
    }


def cell(workload: str, result: dict | None) -> str:
    if not result:
        return "not run" if result is None else "wrong"
    if workload == "hop":
        return f"{result['wall_s'] * 1000:.1f} ms"
    times = f"{result['wall_s']:.2f} / {result['cpu_s']:.2f}"
    return f"{times}, {result['memory_mb']:.0f} MB" if workload in ("wide", "heavy") else times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fleet_python", type=lambda path: str(Path(path).absolute()))
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--raw", action="store_true", help="hand-written contenders skip the SDK's typed layer")
    parser.add_argument("--only", type=lambda names: names.split(","), default=list(NAMES), help="which contenders")
    parser.add_argument("--chart", type=Path)
    args = parser.parse_intermixed_args()
    contenders = [name for name in args.only if not (args.raw and name == "alpineagents")]  # it has no cheaper path
    for name, program in NEEDS.items():
        if name in contenders and not shutil.which(program):
            print(f"Leaving out {NAMES[name]}, because {program} is not on PATH.", file=sys.stderr)
            contenders.remove(name)
    table = {workload: measure(workload, contenders, args) for workload in args.workloads}
    print("| Wall s / CPU s | " + " | ".join(f"`{workload}`" for workload in table) + " |")
    print("| --- " * (len(table) + 1) + "|")
    for name in contenders:
        print(f"| {NAMES[name]} | " + " | ".join(cell(w, results.get(name)) for w, results in table.items()) + " |")
    if args.chart:
        args.chart.write_text(draw(table, NAMES))
    ours = [result for results in table.values() for name, result in results.items() if name.startswith("fleet")]
    return int(not all(ours))


if __name__ == "__main__":
    sys.exit(main())
