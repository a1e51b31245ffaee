// The pane beside the grid: one cell, with its sources, and the row that it belongs to.

import { el, fill, icon, notice, outLink } from "./dom.js";
import { capitalised, count } from "./format.js";
import { labelOf, stateOf } from "./grid.js";
import { centreQuote, citationView, passageText } from "./passage.js";
import { receipt } from "./receipt.js";

const section = (title, ...children) => el("section", el("h3", title), children);

function provenance(cell) {
  if (cell.review !== "unreviewed") return `${capitalised(cell.review)} by ${cell.by || "a person"} on ${cell.date}`;
  return [cell.model, cell.reused ? `reused from ${cell.date}` : cell.date].filter(Boolean).join(" · ");
}

function searched({ queries, seen, status, review }) {
  if (!(queries.length || seen.length)) {
    const unrecorded = status === "not found" && review === "unreviewed";
    return unrecorded && section("What was searched", el("p.quiet", "No search of your documents is on record."));
  }
  return section(
    "What was searched",
    queries.length > 0 &&
      el(
        "ul.queries",
        queries.map((query) => el("li", query)),
      ),
    el("p.quiet", seen.length ? `Looked at: ${seen.join(", ")}` : "No passage matched."),
  );
}

function aboutTheRow(row, about) {
  const own = about.columns.map(
    (name, index) => row.own[index] && el("div", el("dt", name), el("dd.text", row.own[index])),
  );
  const trace = row.trace_id && about.traceUrl && outLink(about.traceUrl + row.trace_id, "Trace in Jaeger");
  const run = row.run_id && (about.runLink?.(row.run_id) ?? el("span", "Run ", el("code", row.run_id)));
  return [
    own.some(Boolean) && section("Your columns", el("dl.pairs", own)),
    (run || row.runs.length > 0) && section("Agents and cost", receipt(row), el("p.links.quiet", run, trace)),
  ];
}

/** `actions` is an element with what can be done to the cell, or nothing where it is read-only. */
export function showCell(pane, { row, field, about, source, actions, onClose }) {
  const cell = row.cells.find((each) => each.name === field);
  const sources = cell?.citations.map(citationView) ?? [];
  const close = el("button.bare", { type: "button", "aria-label": "Close the cell", onclick: onClose }, icon("close"));
  fill(
    pane,
    el("header", el("h2", el("span.quiet", `Row ${count(row.position + 1)} · `), field), cell && stateOf(cell), close),
    el("p.text.asked", labelOf(row)),
    !cell && el("p.quiet", "This row does not have this field."),
    cell && [
      cell.text && el("p.text.value", cell.text),
      cell.sources_changed &&
        notice("unsupported", "Its sources have changed since it was reviewed. Look at it again."),
      cell.problem && notice(cell.status, capitalised(cell.problem)),
      cell.reason && el("p.text", cell.reason),
      el("p.quiet", provenance(cell)),
      actions,
      sources.length > 0 && section(sources.length > 1 ? "Sources" : "Source", sources),
      searched(cell),
    ],
    aboutTheRow(row, about),
  );
  sources.forEach(async (view, index) => {
    const box = view.querySelector(".passage");
    centreQuote(box);
    // What is stored with the answer stays on show if the document has changed or gone.
    const wider = !cell.citations[index].problem && (await source.passage?.(row.position, field, index));
    if (wider) fill(box, passageText(wider));
    centreQuote(box);
  });
}
