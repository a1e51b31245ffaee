// What stands above a grid: how far it has come, and what a reader must know about its answers.

import { el, figure, meter, notice } from "./dom.js";
import { STATUSES } from "./filters.js";
import { count, counted, dollars } from "./format.js";

/** `totals` is null while they are being counted. */
export function sheetFigures(totals, spent, budget) {
  const marked = (mark) => totals?.marks[mark] ?? 0;
  const finished = totals && totals.rows - marked("not attempted");
  const shown = (number) => (totals ? count(number) : "…");
  const bar = meter(
    STATUSES.slice(0, -1).map((status) => [status, marked(status)]),
    totals?.rows,
  );
  const perRow = totals?.cost && finished ? `${dollars(totals.cost / finished)} a row` : "";
  return el(
    "dl.figures",
    figure("Rows finished", [shown(finished), totals && el("small", ` of ${count(totals.rows)}`)], bar),
    figure("Need attention", shown(marked("attention")), totals && `${counted(marked("reviewed"), "row")} reviewed`),
    figure("Cost of these answers", totals ? dollars(totals.cost) : "…", perRow),
    figure(
      "Spent by the latest job",
      [dollars(spent), budget && el("small", ` of ${dollars(budget)}`)],
      budget && meter([["running", spent]], budget),
    ),
  );
}

export const offlineNotice = (model) =>
  model === "offline" &&
  notice(
    "not found",
    "These answers come from the offline stand-in. It is not a language model: it quotes the passages that match best.",
  );
