// The table of answers: a row for each question, and a column for each field.

import { badge, el, icon } from "./dom.js";
import { count } from "./format.js";
import { Scroller } from "./scroller.js";

const GRID_ROW_HEIGHT = 72;

/** What a cell's state is called, in the grid and beside it. */
export function stateOf(cell) {
  if (cell.sources_changed) return badge("unsupported", "sources changed");
  if (cell.review !== "unreviewed") {
    return el(
      "span.badge.plain",
      { "data-status": "reviewed" },
      icon(cell.review === "approved" ? "check" : "pen"),
      cell.review,
    );
  }
  if (cell.status === "not attempted" && !cell.attention) return badge(cell.status, "not asked yet");
  return badge(cell.status);
}

export const labelOf = (row) => row.question || row.own.filter(Boolean).join(" · ");

export class Grid {
  /** The chosen cell, as {position, column}. Focus stays on the grid itself, since rows come and go. */
  cursor = null;

  constructor({ fields, rows, onPick, signal }) {
    Object.assign(this, { fields, rows, onPick });
    const heads = ["Row", "Question", ...fields].map((name) => el("div", { role: "columnheader", title: name }, name));
    const body = el("div.rows", { role: "rowgroup" });
    this.element = el(
      "div.grid.scroller",
      { role: "grid", tabindex: 0, "aria-label": "Answers", style: { "--fields": fields.length } },
      el("div.row.head", { role: "row", "aria-rowindex": 1 }, heads),
      body,
    );
    this.scroller = new Scroller({
      viewport: this.element,
      body,
      rowHeight: GRID_ROW_HEIGHT,
      build: (index) => this.#row(index),
      need: (first, last) => {
        this.#pointAtCursor();
        rows.load(first, last);
      },
      signal,
    });
  }

  redraw() {
    this.element.setAttribute("aria-rowcount", this.rows.count + 1);
    this.scroller.redraw(this.rows.count);
  }

  revealCursor() {
    const index = this.rows.indexOf(this.cursor.position);
    if (index < 0) return;
    this.scroller.reveal(index);
    const cell = this.element.querySelector('[aria-selected="true"]');
    const [left, width] = [cell?.offsetLeft ?? 0, cell?.offsetWidth ?? 0];
    const { scrollLeft, clientWidth } = this.element;
    this.element.scrollLeft = Math.min(left, Math.max(scrollLeft, left + width - clientWidth));
  }

  #pointAtCursor() {
    const cell = this.element.querySelector('[aria-selected="true"]');
    if (cell) this.element.setAttribute("aria-activedescendant", cell.id);
    else this.element.removeAttribute("aria-activedescendant");
  }

  #row(index) {
    const position = this.rows.positionAt(index);
    const row = this.rows.peek(position);
    const onclick = () => this.onPick({ position, column: 0 });
    return el(
      "div.row",
      { role: "row", "aria-rowindex": index + 2, "data-current": position === this.cursor?.position },
      el("div.number", { role: "rowheader", onclick }, count(position + 1)),
      el("div.question", { role: "gridcell", onclick }, row ? el("span.clamp", labelOf(row)) : el("span.loading")),
      this.fields.map((name, column) =>
        this.#cell(
          position,
          column,
          row,
          row?.cells.find((cell) => cell.name === name),
        ),
      ),
    );
  }

  #cell(position, column, row, cell) {
    const chosen = position === this.cursor?.position && column === this.cursor.column;
    const plain = cell?.status === "answered" && cell.review === "unreviewed";
    const attributes = {
      role: "gridcell",
      id: `cell-${position}-${column}`,
      "aria-selected": String(chosen),
      onclick: () => this.onPick({ position, column }),
    };
    if (!cell) return el("div.cell", attributes, !row && el("span.loading"));
    const why = !cell.text && cell.attention && cell.problem;
    return el(
      "div.cell",
      attributes,
      !plain && stateOf(cell),
      el(why ? "span.clamp.quiet" : "span.clamp", why || cell.text),
    );
  }
}
