// The bar above the grid, which chooses the rows: by mark, by words, and in which order.

import { el, options, refill } from "./dom.js";
import { capitalised, count } from "./format.js";

export const STATUSES = ["answered", "partial", "unsupported", "not found", "failed", "not attempted"];
const MARK_NAMES = { "": "All", attention: "Needs attention", "not attempted": "Not asked" };
const ORDERS = [
  ["", "Table order"],
  ["cost", "Most expensive"],
  ["seconds", "Slowest"],
];
const TYPING_MS = 200;

/** The view that an address asks for, without what it has misspelt. */
export function viewIn({ show = "", q = "", order = "" }) {
  const known = [...STATUSES, "attention", "unreviewed", "reviewed"].includes(show);
  return { mark: known ? show : "", words: q.trim(), order: ORDERS.some(([name]) => name === order) ? order : "" };
}

export function filterBar(onChange) {
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => search.isConnected && onChange({ q: search.value }, { step: false }), TYPING_MS);
  };
  const chips = el("div.chips", { role: "group", "aria-label": "Show" });
  const search = el("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search rows and quotes",
    maxlength: 500,
    oninput,
  });
  const order = el(
    "select",
    { "aria-label": "Order", onchange: () => onChange({ order: order.value }) },
    options(ORDERS),
  );

  function show(view, totals) {
    const size = (mark) => (mark ? (totals?.marks[mark] ?? 0) : totals?.rows);
    const marks = ["", "attention", ...(size("reviewed") ? ["unreviewed"] : []), "reviewed", ...STATUSES];
    const shown = [...new Set([...marks.filter((mark, index) => index < 2 || size(mark)), view.mark])];
    const chip = (mark) =>
      el(
        "button.chip",
        {
          type: "button",
          "data-key": mark,
          "aria-pressed": String(mark === view.mark),
          onclick: () => onChange({ show: mark }),
        },
        STATUSES.includes(mark) && el("span.dot", { "data-status": mark }),
        MARK_NAMES[mark] ?? capitalised(mark),
        totals && el("span.tally", count(size(mark))),
      );
    refill(chips, shown.map(chip));
    if (document.activeElement !== search && search.value.trim() !== view.words) search.value = view.words;
    order.value = view.order;
  }
  return { element: el("div.toolbar", chips, search, order), search, show };
}
