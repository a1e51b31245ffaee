// The agents that worked on a row: when each ran, and what it used. It is a list, so that it fits any width.

import { el } from "./dom.js";
import { count, counted, dollars, duration } from "./format.js";

function usageOf(runs) {
  const sum = (key) => runs.reduce((total, run) => total + run[key], 0);
  return [
    counted(sum("calls"), "call"),
    `${count(sum("input_tokens"))} tokens in`,
    sum("cached_tokens") && `${count(sum("cached_tokens"))} cached`,
    `${count(sum("output_tokens"))} out`,
    sum("searches") && `web searches: ${count(sum("searches"))}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function receipt({ runs, seconds, cost }) {
  const share = (time) => `${(100 * time) / (seconds || 1)}%`;
  const line = (name, time, price) => el("div.line", name, el("span.figures", `${duration(time)} · ${dollars(price)}`));
  const item = (run) =>
    el(
      "li",
      { style: { "padding-left": `${run.depth * 14}px` } },
      line(
        el("span", el("b", run.agent), el("span.quiet", ` ${run.model} · ${run.status}`)),
        run.end - run.start,
        run.cost,
      ),
      // The checker is given its task as JSON, which says nothing that the cell does not.
      run.task && run.agent !== "checker" && el("div.quiet.clamp", run.task),
      el("div.quiet", usageOf([run])),
      el(
        "div.span",
        { "data-status": run.status },
        el("span", { style: { left: share(run.start), width: share(run.end - run.start) } }),
      ),
    );
  const total =
    runs.length > 1 && el("li.total", line(el("b", "Total"), seconds, cost), el("div.quiet", usageOf(runs)));
  return el("ol.receipt", runs.map(item), total);
}
