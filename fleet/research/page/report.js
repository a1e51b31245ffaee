// The report's page. report.py joins this and the modules that it imports into one script.

import { badge, el, fill, notice } from "./dom.js";
import { embeddedSource } from "./embedded.js";
import { counted } from "./format.js";
import { Sheet, unreadNotice } from "./sheet.js";
import { offlineNotice, sheetFigures } from "./summary.js";

function showReport(report) {
  const { job, totals } = report;
  const about = { rows: totals.rows, fields: report.fields, columns: report.columns, traceUrl: job.trace_url };
  const sheet = new Sheet({ about, source: embeddedSource(report.block_rows, totals.rows) });
  const facts = [job.id && `Job ${job.id}`, report.model, `written ${report.written}`];
  if (report.reused) facts.push(`${counted(report.reused, "row")} reused`);
  const caveat = report.checked
    ? "A highlighted quote was found in text that this row's agents retrieved. That proves where it came from, not that it is true."
    : "These answers come from your own agent. Fleet checked no citations.";
  document.title = `${report.name} · Fleet research`;
  fill(
    document.querySelector("main"),
    el(
      "header.title",
      el(
        "div",
        el("h1", report.name, job.status && badge(job.status)),
        el("p.quiet", facts.filter(Boolean).join(" · ")),
      ),
    ),
    job.message && notice(job.status, el("b", `The job is ${job.status}. `), job.message),
    offlineNotice(report.model),
    unreadNotice(report.unread),
    sheetFigures(totals, job.spent, job.budget),
    sheet.element,
    el("p.quiet", caveat),
  );
  sheet.setTotals(totals);
  sheet.open();
}

showReport(JSON.parse(document.querySelector(".about-data").textContent));
