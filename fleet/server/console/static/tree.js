// A job's tree beside its timeline. It unfolds on demand, and follows the keys of a tree view.

import { badge, el, icon } from "../page/dom.js";
import { count, dollars, duration, elapsed } from "../page/format.js";
import { Scroller } from "../page/scroller.js";
import { get, route } from "./api.js";
import { Branch, TREE_PAGE } from "./branches.js";

const LINE_HEIGHT = 34;

/** The line already names the agent and its status. */
const noteOn = (run) => run.error?.replace(`${run.agent} ${run.status}: `, "") ?? run.gist ?? run.id;

export class Tree {
  #unfolded = new Map(); // run id -> its Branch
  #clock = 1;
  #loading = null;
  #chosen = null;

  constructor({ jobId, signal, onPick }) {
    Object.assign(this, { signal, onPick });
    this.top = new Branch(route`jobs/${jobId}/runs`, 0, 0, this.#unfolded);
    this.scale = el("span.scale");
    const body = el("div.rows");
    const head = el(
      "div.line.head",
      { "aria-hidden": "true" },
      el("span", "Run"),
      el("span.number", "Cost"),
      el("span.number", "Time"),
      this.scale,
    );
    const attributes = {
      role: "tree",
      tabindex: 0,
      "aria-label": "Runs, failures first",
      onkeydown: (event) => this.#onKey(event),
    };
    this.element = el("div.tree.scroller", attributes, head, body);
    const [build, need] = [(line) => this.#line(line), (first, last) => this.#load(first, last)];
    this.scroller = new Scroller({ viewport: this.element, body, rowHeight: LINE_HEIGHT, build, need, signal });
  }

  get firstId() {
    return this.top.pages.get(0)?.runs[0]?.id;
  }

  async refresh(job) {
    this.job = job;
    this.#clock++;
    const isFirst = !this.firstId;
    await this.top.load(0, this.#clock, this.signal);
    if (isFirst && !job.batch && this.firstId) this.top.unfold(this.top.pages.get(0).runs[0]);
    this.#draw();
    await this.#loading;
  }

  choose(id) {
    this.#chosen = id;
    this.#draw();
    const line = this.top.lineOf(id);
    if (line >= 0) this.scroller.reveal(line);
    else this.#unfoldTo(id).catch(() => {}); // the run's own pane says what is wrong
  }

  /** Unfold the runs above one, and scroll to it. */
  async #unfoldTo(runId) {
    const places = await get(route`runs/${runId}/path`, {}, this.signal);
    let branch = this.top;
    for (const [depth, { id, index }] of places.entries()) {
      const find = () => [...branch.known()].find(([, run]) => run.id === id)?.[1];
      if (!find()) await branch.load(Math.floor(index / TREE_PAGE), this.#clock, this.signal);
      if (!find()) break;
      if (depth < places.length - 1) branch = branch.unfold(find());
    }
    this.#draw();
    const line = this.top.lineOf(this.#chosen);
    if (line >= 0) this.scroller.reveal(line);
  }

  #draw() {
    if (!this.job) return;
    this.seconds = elapsed(this.job) || 0.001;
    this.scale.replaceChildren(el("span", "Timeline"), el("span", this.job.began ? duration(this.seconds) : ""));
    this.scroller.redraw(this.top.measure());
  }

  #load(first, last) {
    const line = this.element.querySelector('[aria-selected="true"]');
    if (line) this.element.setAttribute("aria-activedescendant", line.id);
    else this.element.removeAttribute("aria-activedescendant");
    if (this.#loading) return;
    const pages = new Map();
    for (let at = first; at <= last; at++) {
      const { branch, index } = this.top.at(at);
      const page = Math.floor(index / TREE_PAGE);
      if (!(branch.pages.get(page)?.asked >= this.#clock)) pages.set(`${branch.path} ${page}`, [branch, page]);
    }
    if (!pages.size) return;
    const loads = [...pages.values()].map(([branch, page]) => branch.load(page, this.#clock, this.signal));
    this.#loading = Promise.allSettled(loads).then((results) => {
      this.#loading = null;
      // After a failure, the next scroll or refresh asks again.
      if (results.every(({ status }) => status === "fulfilled")) this.#draw();
      else this.top.measure();
    });
  }

  #toggle(branch, run) {
    if (!this.#unfolded.delete(run.id)) branch.unfold(run);
    this.#draw();
  }

  #line(line) {
    const { branch, index, run } = this.top.at(line);
    const place = {
      role: "treeitem",
      "aria-level": branch.depth + 1,
      "aria-posinset": index + 1,
      "aria-setsize": branch.total,
    };
    const indent = { style: { "padding-left": `${Math.min(branch.depth, 8) * 16}px` } };
    if (!run) return el("div.line", { ...place, "aria-label": "Loading" }, el("span", indent, el("span.loading")));
    const state = {
      id: `line-${line}`,
      "aria-selected": String(run.id === this.#chosen),
      "aria-expanded": run.children > 0 && String(this.#unfolded.has(run.id)),
    };
    const share = (seconds) => `${Math.min((100 * seconds) / this.seconds, 99)}%`;
    const extent = run.began && {
      left: share(elapsed({ began: this.job.began, ended: run.began })),
      width: share(elapsed(run)),
    };
    const fold = (event) => (event.stopPropagation(), this.#toggle(branch, run));
    return el(
      "div.line",
      { ...place, ...state, "data-status": run.status, onclick: () => this.onPick(run.id, true) },
      el(
        "span.who",
        indent,
        el("span.fold", { onclick: run.children > 0 && fold }, run.children > 0 && icon("chevron")),
        el("span.dot"),
        el("b", run.agent, !run.parent_id && this.job.batch && el("span.quiet", ` #${run.id.split(".").at(-1)}`)),
        run.children > 0 && el("span.tally", count(run.children)),
        run.status !== "done" && badge(run.status),
        run.failure_below && badge("partial", "failures"),
        el("span.quiet.one-line", noteOn(run)),
      ),
      el("span.number", dollars(run.cost)),
      el("span.number", duration(elapsed(run))),
      el("span.span", extent && el("span", { style: extent })),
    );
  }

  async #onKey(event) {
    const line = Math.max(this.top.lineOf(this.#chosen), 0);
    const { branch, run } = this.top.at(line);
    const [isOpen, page] = [this.#unfolded.has(run?.id), this.scroller.rowsInView];
    const targets = {
      ArrowDown: line + 1,
      ArrowUp: line - 1,
      PageDown: line + page,
      PageUp: line - page,
      Home: 0,
      End: Infinity,
    };
    Object.assign(targets, {
      ArrowRight: isOpen ? line + 1 : line,
      ArrowLeft: run?.parent_id ? this.top.lineOf(run.parent_id) : line,
    });
    if (!(event.key in targets) || !run || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (event.key === (isOpen ? "ArrowLeft" : "ArrowRight") && run.children) return this.#toggle(branch, run);
    const target = Math.min(Math.max(targets[event.key], 0), this.top.lines - 1);
    this.scroller.reveal(target);
    if (!this.top.at(target).run) await this.#loading;
    if (this.top.at(target).run) this.onPick(this.top.at(target).run.id, false);
  }
}
