// The rows that match a view, fetched as they come into sight.
//
// A source has `rows(positions)` and `matches({mark, words, order})`, and may have `passage`. The console's source is
// the HTTP API, and the report's is the file itself.

const AHEAD = 30;
const MOST_KEPT = 2000;

export class Rows {
  #kept = new Map(); // position -> {row, asked}
  #positions = null; // null for all of them, in the table's order
  #clock = 0;
  #staleUpTo = 0;
  #loading = false;

  constructor(source, total, onChange) {
    Object.assign(this, { source, total, onChange });
  }

  get count() {
    return this.#positions?.length ?? this.total;
  }

  positionAt = (index) => this.#positions?.[index] ?? index;

  indexOf = (position) => this.#positions?.indexOf(position) ?? (position < this.total ? position : -1);

  peek = (position) => this.#kept.get(position)?.row;

  /** With `keep`, rows that no longer match stay, so that none vanishes under someone who is reviewing it. */
  async match(view, { keep = false } = {}) {
    const turn = (this.matching = Symbol());
    let found = view.mark || view.words || view.order ? await this.source.matches(view) : null;
    if (turn !== this.matching) return;
    if (keep && found && this.#positions && !view.order) {
      found = [...new Set([...this.#positions, ...found])].sort((a, b) => a - b);
    }
    this.#positions = found;
  }

  put(row, asked = ++this.#clock) {
    if (this.#kept.get(row.position)?.asked > asked) return; // a review has overtaken the fetch
    this.#kept.delete(row.position);
    this.#kept.set(row.position, { row, asked });
    if (this.#kept.size > MOST_KEPT) this.#kept.delete(this.#kept.keys().next().value);
  }

  /** Rows are still shown as they were, until they have been fetched again. */
  expire() {
    this.#staleUpTo = this.#clock;
  }

  #lacks = (position) => !(this.#kept.get(position)?.asked > this.#staleUpTo);

  #between(first, last) {
    const [from, to] = [Math.max(first, 0), Math.min(last, this.count - 1)];
    return Array.from({ length: Math.max(to - from + 1, 0) }, (_, step) => this.positionAt(from + step));
  }

  async #fetch(positions) {
    const asked = ++this.#clock;
    const rows = await this.source.rows(positions.filter(this.#lacks));
    for (const row of rows) this.put(row, asked);
    return rows.length;
  }

  async get(position) {
    const index = this.indexOf(position);
    if (this.#lacks(position)) await this.#fetch(index < 0 ? [position] : this.#between(index, index + AHEAD));
    return this.peek(position);
  }

  /** One fetch at a time, so that a long drag of the scroll bar asks only for where it ends. */
  async load(first, last) {
    if (this.#loading || !this.#between(first, last).some(this.#lacks)) return;
    this.#loading = true;
    // The source shows its own failure, and the next redraw asks again.
    const fetched = await this.#fetch(this.#between(first - AHEAD, last + AHEAD)).catch(() => 0);
    this.#loading = false;
    if (fetched) this.onChange();
  }
}
