"""How long the console takes to open a large job and a large grid in Chromium, and how smoothly they scroll.

    python benchmarks/console.py [--size 100000]

The job is one real fan-out. The grid's answers are written straight into a ledger, since only showing them is timed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from fleet.research.report import write_report
from tests.console.browser import chromium
from tests.research.sheets import finish, outcome_of, sheet_of
from tests.server.conftest import Api

APP = Path(__file__).with_name("shapes_app.py")
# Runs before the page's own scripts, and notes the frame in which each selector first matches.
WATCH = """
window.firstSeen = {};
(function look() {
  for (const each of %s) if (document.querySelector(each)) firstSeen[each] ??= performance.now();
  requestAnimationFrame(look);
})();"""
SCROLL = """
const [list, frames] = [document.querySelector(".scroller"), []];
for (let last = await new Promise(requestAnimationFrame); frames.length < 180; ) {
  list.scrollTop += 60;
  const now = await new Promise(requestAnimationFrame);
  frames.push(now - last);
  last = now;
}
return frames;"""
TREE, TRANSCRIPT, GRID, COUNTS = "[aria-level='2'] b", ".step", ".cell .clamp", ".chip .tally"


def opening(page, name, address, *parts, times=3):
    """Milliseconds from the start of a fresh page load."""
    seen = {part: [] for part in parts}
    for _ in range(times):
        page.driver.get("about:blank")
        page.driver.get(address)
        for part in parts:
            seen[part].append(page.until(lambda part=part: page.run("return firstSeen[arguments[0]]", part)))
    print(name, *(f"| {part}: {', '.join(f'{ms:.0f}' for ms in found)} ms" for part, found in seen.items()), flush=True)


def scrolling(page):
    frames = page.run(f"return (async () => {{{SCROLL}}})()")
    median, slow = statistics.median(frames), statistics.quantiles(frames, n=20)[-1]
    print(f"  scrolling: a frame takes {median:.0f} ms, and {slow:.0f} ms at the 95th percentile", flush=True)


def measure(folder, size, link):
    url, _, token = link.partition("#token=")
    sheet = sheet_of(folder / "q.csv", "question\n" + "".join(f"Question {row}?\n" for row in range(size)))
    finish(sheet, *[outcome_of("An answer of a few words")] * size)
    write_report(folder / "report.html", sheet.heading, sheet.results(), {})
    with Api(url, token) as api, chromium(folder) as page:
        job = api.submit("root", f"fan {size}")
        while not api.finish(job)["ended"]:
            pass
        time.sleep(size / 5000)  # for its runs to move to the history database
        table = api.json("/v1/research")["research"][0]["id"]
        page.driver.execute_cdp_cmd(
            "Page.addScriptToEvaluateOnNewDocument", {"source": WATCH % [TREE, TRANSCRIPT, GRID, COUNTS]}
        )
        page.driver.get(link)
        page.see("h1", "Jobs")
        opening(page, f"A job of {size:,} runs", f"{url}#/jobs/{job}", TREE, TRANSCRIPT)
        scrolling(page)
        opening(page, f"A grid of {size:,} rows", f"{url}#/research/{table}", GRID, COUNTS)
        scrolling(page)
        for name in ("first", "second"):
            began = time.perf_counter()
            api.json(f"/v1/research/{table}/matches", words="question 7")
            print(f"  its {name} search for words: {time.perf_counter() - began:.1f} s", flush=True)
        opening(page, "Its report", (folder / "report.html").as_uri(), GRID, times=1)
        scrolling(page)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    size = parser.parse_args().size
    with tempfile.TemporaryDirectory() as name:
        command = [Path(sys.executable).with_name("fleet"), "serve", APP, "--http=127.0.0.1:0", f"--dir={name}/.fleet"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                measure(Path(name), size, server.stdout.readline().strip())
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
