// The whole of a table of answers: filters, grid, the open cell and the keys. The console and the report both show it.

import { address, onParams, remember } from "./address.js";
import { showCell } from "./cell.js";
import { el, empty, isTyping, notice, refill } from "./dom.js";
import { filterBar, viewIn } from "./filters.js";
import { count, counted } from "./format.js";
import { Grid } from "./grid.js";
import { Rows } from "./rows.js";

const SCROLL_REST_MS = 120;

export function unreadNotice(unread) {
  const files = Object.entries(unread);
  const list = el(
    "ul",
    files.map(([name, why]) => el("li", el("b", name), `: ${why}`)),
  );
  const summary = el("summary", `${counted(files.length, "document")} could not be read in full`);
  return files.length > 0 && notice("unsupported", el("details", summary, list));
}

export class Sheet {
  #totals = null;
  #shown = "";
  #pending = Promise.resolve();

  /** `about` has `rows`, `fields` and `columns`. A `reviewer` has `keys`, `hints` and `actions(sheet, row, cell)`. */
  constructor({ about, source, reviewer, signal }) {
    Object.assign(this, { about, source, reviewer });
    this.rows = new Rows(source, about.rows, () => this.draw());
    this.grid = new Grid({
      fields: about.fields,
      rows: this.rows,
      signal,
      onPick: (cursor) => this.#pick(cursor, true),
    });
    this.filters = filterBar((changes, how = { step: true }) => {
      remember({ ...changes, top: "", row: "", field: "" }, how);
      this.#inTurn(() => this.#followAddress());
    });
    this.pane = el("section.pane", { hidden: true, tabindex: 0, "aria-label": "Cell" });
    this.nothing = el("div.nothing");
    this.status = el("span", { role: "status" });
    const hints = [
      ["↑↓←→", "move"],
      ["N", "next to review"],
      ...(reviewer?.hints ?? []),
      ["/", "search"],
      ["Esc", "close"],
    ];
    this.element = el(
      "div.sheet",
      this.filters.element,
      el("div.split", el("div.card", this.grid.element, this.nothing), this.pane),
      el(
        "div.hints",
        this.status,
        hints.map(([key, what]) => el("span.hint", el("kbd", key), what)),
      ),
    );
    let resting;
    this.grid.element.addEventListener("scroll", () => {
      clearTimeout(resting);
      resting = setTimeout(
        () => this.element.isConnected && remember({ top: this.grid.scroller.top || "" }),
        SCROLL_REST_MS,
      );
    });
    addEventListener("keydown", (event) => this.#onKey(event), { signal });
    onParams(() => this.#inTurn(() => this.#followAddress()), signal);
  }

  /** Call it once the element is on the page. */
  open() {
    return this.#inTurn(() => this.#followAddress());
  }

  /** Keys that are typed ahead of the network act in order, each on the cell that the one before has led to. */
  #inTurn(action) {
    return (this.#pending = this.#pending.then(action).catch((error) => (this.reviewer?.failed ?? reportError)(error)));
  }

  setTotals(totals) {
    this.#totals = totals;
    this.filters.show(viewIn(address().params), totals);
  }

  /** Fetch again what is on show, since the job has gone on. */
  async refresh() {
    if (!this.view) return this.open();
    this.rows.expire();
    await this.rows.match(this.view, { keep: true });
    if (this.grid.cursor) await this.rows.get(this.grid.cursor.position);
    return this.draw();
  }

  put(row) {
    this.rows.put(row);
    this.draw();
  }

  async #followAddress() {
    const { params } = address();
    const view = viewIn(params);
    this.filters.show(view, this.#totals);
    if (JSON.stringify(view) !== JSON.stringify(this.view)) {
      this.status.textContent = "Finding rows…";
      await this.rows.match(view);
    }
    this.view = view;
    const position = Number(params.row) - 1;
    const exists = Number.isInteger(position) && position >= 0 && position < this.about.rows;
    this.grid.cursor = exists ? { position, column: Math.max(this.about.fields.indexOf(params.field), 0) } : null;
    this.draw();
    this.grid.scroller.top = Number(params.top) || (exists && !params.top ? this.rows.indexOf(position) - 2 : 0);
    if (!exists) return;
    await this.rows.get(position);
    this.draw();
    if (!params.top) this.grid.revealCursor();
  }

  draw() {
    const { rows, view } = this;
    if (!view) return;
    this.#drawPane();
    this.grid.redraw();
    const all = counted(this.about.rows, "row");
    refill(this.status, rows.count === this.about.rows ? all : `${count(rows.count)} of ${all}`);
    const calm =
      !view.words && { attention: "Nothing needs attention", unreviewed: "No answer waits for review" }[view.mark];
    refill(this.nothing, !rows.count && empty(calm || "No row matches"));
  }

  #current() {
    const { cursor } = this.grid;
    const [row, field] = cursor ? [this.rows.peek(cursor.position), this.about.fields[cursor.column]] : [];
    return { row, field, cell: row?.cells.find((each) => each.name === field) };
  }

  #drawPane() {
    const { row, field, cell } = this.#current();
    const [place, state] = [`${row?.position} ${field}`, JSON.stringify([row, field])];
    const moved = place !== this.pane.dataset.place;
    this.pane.hidden = !this.grid.cursor;
    if (!row || state === this.#shown || (!moved && this.pane.querySelector("form"))) return; // someone is typing there
    const hadFocus = this.pane.contains(document.activeElement);
    [this.#shown, this.pane.dataset.place] = [state, place];
    const actions = cell && this.reviewer?.actions(this, row, cell);
    showCell(this.pane, {
      row,
      field,
      about: this.about,
      source: this.source,
      actions,
      onClose: () => this.#pick(null, true),
    });
    if (moved) this.pane.scrollTop = 0;
    if (hadFocus) this.grid.element.focus({ preventScroll: true });
  }

  async #pick(cursor, step = false) {
    this.grid.cursor = cursor;
    remember({ row: cursor && cursor.position + 1, field: cursor && this.about.fields[cursor.column] }, { step });
    this.grid.element.focus({ preventScroll: true });
    this.draw();
    if (!cursor) return;
    // On a phone the pane covers the lower part of the screen.
    if (this.pane.offsetLeft === 0) this.grid.element.scrollIntoView();
    this.grid.revealCursor();
    await this.rows.get(cursor.position);
    this.draw();
  }

  #move(down, right) {
    const { cursor, scroller } = this.grid;
    const within = (value, size) => Math.min(Math.max(value, 0), size - 1);
    const index = within(cursor ? this.rows.indexOf(cursor.position) + down : scroller.top, this.rows.count);
    const column = within(cursor ? cursor.column + right : 0, this.about.fields.length);
    return index >= 0 && this.#pick({ position: this.rows.positionAt(index), column });
  }

  /** The next cell that nobody has reviewed. Among the rows that need attention, the next cell that does. */
  async #next() {
    const { rows, about, grid, view } = this;
    const isOpen = (cell) => cell.review === "unreviewed" && cell.status !== "not attempted";
    const isWanted = (cell) => cell.attention || (view.mark !== "attention" && isOpen(cell));
    let after = grid.cursor?.column ?? -1;
    for (let index = Math.max(grid.cursor ? rows.indexOf(grid.cursor.position) : 0, 0); index < rows.count; index++) {
      const row = await rows.get(rows.positionAt(index));
      const wanted = row?.cells.filter(isWanted).map((cell) => cell.name) ?? [];
      const column = about.fields.findIndex((name, at) => at > after && wanted.includes(name));
      if (column >= 0) return this.#pick({ position: row.position, column });
      after = -1;
    }
    return refill(this.status, "Nothing further to review.");
  }

  #onKey(event) {
    if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = this.grid.scroller.rowsInView;
    const steps = { j: [1, 0], k: [-1, 0], h: [0, -1], l: [0, 1] };
    if (event.target === this.grid.element || event.target === document.body) {
      Object.assign(steps, {
        arrowdown: steps.j,
        arrowup: steps.k,
        arrowleft: steps.h,
        arrowright: steps.l,
        enter: [0, 0],
      });
      Object.assign(steps, { pagedown: [page, 0], pageup: [-page, 0], home: [-Infinity, 0], end: [Infinity, 0] });
    }
    const key = event.key.toLowerCase();
    const own = { n: () => this.#next(), escape: () => this.#pick(null), "/": () => this.filters.search.focus() };
    const action = steps[key] ? () => this.#move(...steps[key]) : own[key];
    if (!(action || this.reviewer?.keys[key])) return;
    event.preventDefault();
    if (action) this.#inTurn(action);
    else this.review(key);
  }

  /** Do what the reviewer's key does, to the open cell. */
  review(key) {
    this.#inTurn(() => {
      const { row, cell } = this.#current();
      return cell && this.reviewer.keys[key](this, row, cell);
    });
  }
}
