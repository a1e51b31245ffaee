// A list of any length, of which only the rows in view exist. All rows have one height.

import { morph } from "./dom.js";

const SPARE_ROWS = 6;
const TALLEST = 15_000_000; // pixels that every browser can scroll; a longer list is scrolled in proportion

export class Scroller {
  #rows = new Map();
  #count = 0;

  /** `body` lies in `viewport`, below a sticky header. `build(index)` makes a row, and `need(first, last)` loads. */
  constructor({ viewport, body, rowHeight, build, need, signal }) {
    Object.assign(this, { viewport, body, rowHeight, build, need });
    viewport.addEventListener("scroll", () => this.#draw(false), { passive: true });
    const observer = new ResizeObserver(() => this.#draw(false));
    observer.observe(viewport);
    signal?.addEventListener("abort", () => observer.disconnect());
  }

  get #room() {
    return Math.max(this.viewport.clientHeight - this.body.offsetTop, this.rowHeight);
  }

  get #scale() {
    const height = this.#count * this.rowHeight;
    return height > TALLEST ? (height - this.#room) / (TALLEST - this.#room) : 1;
  }

  get #offset() {
    return this.viewport.scrollTop * this.#scale;
  }

  get rowsInView() {
    return Math.max(Math.floor(this.#room / this.rowHeight), 1);
  }

  get top() {
    return Math.round(this.#offset / this.rowHeight);
  }

  set top(index) {
    this.#scrollTo(index * this.rowHeight);
  }

  /** Scroll no further than it takes to have all of a row in view. */
  reveal(index) {
    const top = index * this.rowHeight;
    this.#scrollTo(Math.min(top, Math.max(this.#offset, top + this.rowHeight - this.#room)));
  }

  #scrollTo(offset) {
    this.viewport.scrollTop = Math.ceil(offset / this.#scale);
    this.#draw(false);
  }

  /** Bring the rows in view up to date. */
  redraw(count = this.#count) {
    this.#count = count;
    this.body.style.height = `${Math.min(count * this.rowHeight, TALLEST)}px`;
    this.#draw(true);
  }

  #draw(afresh) {
    const offset = this.#offset;
    const first = Math.max(Math.floor(offset / this.rowHeight) - SPARE_ROWS, 0);
    const last = Math.min(Math.ceil((offset + this.#room) / this.rowHeight) + SPARE_ROWS, this.#count) - 1;
    const shift = offset - this.viewport.scrollTop;
    for (const [index, row] of this.#rows) {
      if (index < first || index > last) this.#rows.delete(index) && row.remove();
    }
    for (let index = last, next = null; index >= first; index--) {
      if (!this.#rows.has(index)) this.#rows.set(index, this.body.insertBefore(this.build(index), next));
      else if (afresh) morph(this.#rows.get(index), this.build(index));
      next = this.#rows.get(index);
      next.style.top = `${index * this.rowHeight - shift}px`;
      next.style.height = `${this.rowHeight}px`;
    }
    this.need(first, last);
  }
}
