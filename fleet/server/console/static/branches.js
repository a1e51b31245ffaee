// A job's tree as a list of lines, of which only the pages that someone has looked at are known.

import { get, route } from "./api.js";

export const TREE_PAGE = 100;

/** The children of one run, or a job's roots. The server puts failures first, so a run's place can change. */
export class Branch {
  pages = new Map(); // number -> {runs, asked}

  constructor(path, total, depth, unfolded) {
    Object.assign(this, { path, total, depth, unfolded });
  }

  unfold(run) {
    const branch = new Branch(route`runs/${run.id}/children`, run.children, this.depth + 1, this.unfolded);
    if (!this.unfolded.has(run.id)) this.unfolded.set(run.id, branch);
    return this.unfolded.get(run.id);
  }

  async load(page, asked, signal) {
    const { runs, total } = await get(this.path, { offset: page * TREE_PAGE, limit: TREE_PAGE }, signal);
    const ids = new Set(runs.map((run) => run.id));
    for (const [number, other] of this.pages) {
      if (number !== page && other.runs.some((run) => ids.has(run.id))) this.pages.delete(number);
    }
    this.pages.set(page, { runs, asked });
    this.total = total;
  }

  /** Each known run with its index here, in order. */
  *known() {
    for (const [page, { runs }] of [...this.pages].sort(([a], [b]) => a - b)) {
      for (const [offset, run] of runs.entries()) yield [page * TREE_PAGE + offset, run];
    }
  }

  /** Work out where each unfolded branch lies. Call it after any change, and before `at` and `lineOf`. */
  measure() {
    this.open = [...this.known()]
      .filter(([, run]) => this.unfolded.has(run.id))
      .map(([index, run]) => [index, this.unfolded.get(run.id)]);
    this.lines = this.open.reduce((lines, [, branch]) => lines + branch.measure(), this.total);
    return this.lines;
  }

  /** What stands on a line: `{branch, index, run}`, with no run if its page is not loaded. */
  at(line) {
    for (const [index, branch] of this.open) {
      if (line <= index) break;
      if (line <= index + branch.lines) return branch.at(line - index - 1);
      line -= branch.lines;
    }
    return { branch: this, index: line, run: this.pages.get(Math.floor(line / TREE_PAGE))?.runs[line % TREE_PAGE] };
  }

  /** The line of a run, or -1 if it is not loaded or is folded away. */
  lineOf(id) {
    let above = 0;
    for (const [index, run] of this.known()) {
      if (run.id === id) return above + index;
      const branch = this.unfolded.get(run.id);
      const inside = branch?.lineOf(id) ?? -1;
      if (inside >= 0) return above + index + 1 + inside;
      above += branch?.lines ?? 0;
    }
    return -1;
  }
}
