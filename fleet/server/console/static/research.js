// One research job: its grid as it fills, the forecast after a pilot, and its downloads.

import { addressOf } from "../page/address.js";
import { el, empty, fill, notice, options, refill } from "../page/dom.js";
import { count, counted, dollars, duration } from "../page/format.js";
import { Sheet, unreadNotice } from "../page/sheet.js";
import { offlineNotice, sheetFigures } from "../page/summary.js";
import { download, get, poll, post, route } from "./api.js";
import { cancelJob, resume } from "./job_actions.js";
import { researchBadge } from "./research_list.js";
import { reviewerOf } from "./reviewer.js";
import {
  action,
  ask,
  budgetInput,
  heading,
  labelled,
  link,
  loadingView,
  pathTo,
  problemView,
  showFailure,
} from "./widgets.js";

const FORMATS = [
  ["xlsx", "Excel workbook"],
  ["csv", "CSV"],
  ["jsonl", "JSON Lines, with quotes"],
  ["html", "Report: this grid as one HTML file"],
];

const isAtWork = ({ status }) => status === "preparing" || status === "running";
const between = (range, shown) => [...new Set(range.map(shown))].join(" to ");

const likelyCost = (cost) =>
  dollars(cost[0]).startsWith("<") ? `up to ${dollars(cost[1])}` : `about ${between(cost, dollars)}`;

const apiSource = (id, signal) => ({
  rows: async (positions) => (await get(route`research/${id}/rows`, { at: positions }, signal)).rows,
  matches: async (view) => (await get(route`research/${id}/matches`, view, signal)).positions,
  passage: (position, field, citation) =>
    get(route`research/${id}/rows/${position}/source`, { field, citation }, signal).catch(() => null),
});

function chooseDownload({ id, settings }) {
  const formats = settings.fill ? [["", "The filled workbook"], ...FORMATS.slice(1)] : FORMATS;
  const body = labelled(
    "Format",
    el("select", { name: "format" }, options(formats)),
    "It has the answers as they stand, with your reviews.",
  );
  return ask({
    title: "Download",
    body,
    confirm: "Download",
    submit: ({ format }) => download(route`research/${id}/download`, { format }),
  });
}

function runTheRest({ id, settings }, { remaining, cost }) {
  const suggested = Math.max(settings.budget ?? 0, Math.ceil(cost?.[1] ?? 0)) || null;
  const body = [
    el(
      "p",
      `${counted(remaining, "question")} will be asked${cost ? `, for ${likelyCost(cost)}` : ""}. Finished rows are reused.`,
    ),
    labelled("Budget in dollars", budgetInput(suggested), "The job pauses when it is spent."),
  ];
  const submit = ({ budget }) => post(route`research/${id}/run`, { budget: Number(budget) || null });
  return ask({ title: "Run the rest", body, confirm: "Run", submit });
}

function forecastNotice(standing, forecast, refresh) {
  const { rows, answered, remaining, cost, seconds } = forecast;
  const found = [...new Set(standing.fields.map((field) => field.name))].map(
    (name) => `${name} ${count(answered[name] ?? 0)}`,
  );
  const outlook = seconds
    ? [
        cost ? likelyCost(cost) : "an unknown cost, as the model has no price",
        `, in ${between(seconds, duration)}`,
      ]
    : "no forecast, as no row has been answered";
  const text = el(
    "div",
    el("b", `${counted(remaining, "question")} to go: `, outlook, "."),
    rows > 0 && el("p.quiet", `Answered, of ${counted(rows, "finished row")}: ${found.join(" · ")}`),
  );
  const button =
    standing.status !== "paused" &&
    action("Run the rest…", () => runTheRest(standing, forecast).then(refresh), "primary");
  return notice("reviewed", el("div.forecast", text, button));
}

function overview(standing, totals, forecast, refresh) {
  const { id, name, status, message, job, settings, files_read: read } = standing;
  const button = (label, run, kind) => action(label, () => run().then(refresh), kind);
  const go = (budget) => post(route`research/${id}/run`, { sample: settings.sample, ...(budget && { budget }) });
  const buttons = [
    status === "running" && job && button("Pause", () => post(route`jobs/${job.id}/pause`)),
    status === "paused" && [
      button("Resume", () => resume(job, go), "primary"),
      button("Cancel…", () => cancelJob(job), "danger"),
    ],
    status === "done" && totals?.marks.failed > 0 && button("Retry the failed rows", () => go()),
    !isAtWork(standing) &&
      standing.checked &&
      el("a.button", { href: addressOf(pathTo("research", id, "setup")) }, "Settings"),
    standing.rows > 0 && action("Download…", () => chooseDownload(standing)),
  ];
  const below = [
    settings?.model,
    job && [" · ", link(["jobs", job.id], {}, "See its agents at work")],
    standing.notes.map((note) => ` · ${note}`),
  ];
  return [
    heading({
      title: name,
      above: link(["research"], {}, "Research"),
      beside: researchBadge(standing),
      below,
      buttons,
    }),
    el(
      "div.stack.notices",
      message && notice(status === "running" ? "waiting" : status, message),
      read && notice("running", `Reading the documents: ${count(read[0])} of ${count(read[1])}`),
      forecast?.remaining > 0 &&
        (forecast.rows > 0 || status !== "paused") &&
        forecastNotice(standing, forecast, refresh),
      offlineNotice(settings?.model),
      unreadNotice(standing.unread),
    ),
    standing.rows > 0 && sheetFigures(totals, job?.usage.cost, job?.budget),
    !standing.rows &&
      status === "preparing" &&
      el("div.card", empty("Reading your files", el("p", "Nothing is spent yet."))),
  ];
}

export function researchView(view, signal, id) {
  const top = el("div.stack", loadingView());
  let [standing, totals, forecast, forecastOf, shown] = [null, null, null, null, null];
  const draw = () => refill(top, overview(standing, totals, isAtWork(standing) ? null : forecast, refresh));

  /** A run with other columns or rows needs another grid. */
  function showGrid() {
    const about = {
      rows: standing.rows,
      fields: [...new Set(standing.fields.map((field) => field.name))],
      columns: standing.columns,
    };
    if (shown?.layout === JSON.stringify(about)) return shown.sheet.refresh();
    shown?.controller.abort();
    shown?.sheet.element.remove();
    const controller = new AbortController();
    const own = AbortSignal.any([signal, controller.signal]);
    const runLink = (run) => link(["runs", run], {}, "Open the transcript");
    const sheet = new Sheet({
      about: { ...about, runLink },
      source: apiSource(id, own),
      reviewer: reviewerOf(() => standing, refresh),
      signal: own,
    });
    shown = { layout: JSON.stringify(about), controller, sheet };
    view.append(sheet.element);
    return sheet.open();
  }

  async function load() {
    standing = await get(route`research/${id}`, {}, signal);
    if (standing.status === "draft") return location.replace(addressOf(pathTo("research", id, "setup")));
    draw();
    if (!standing.rows) return 700;
    await showGrid();
    totals = await get(route`research/${id}/totals`, {}, signal);
    shown.sheet.setTotals(totals);
    const state = JSON.stringify([
      standing.job?.id,
      standing.job?.items_finished,
      totals.marks["not attempted"],
      standing.settings,
    ]);
    if (!isAtWork(standing) && state !== forecastOf) {
      draw();
      const isShort = standing.settings.sample || standing.status !== "done" || totals.marks["not attempted"];
      [forecast, forecastOf] = [isShort ? await get(route`research/${id}/forecast`, {}, signal) : null, state];
    }
    draw();
    return isAtWork(standing) ? 700 : 5000;
  }

  const failed = (error) =>
    standing
      ? showFailure(error)
      : refill(top, heading({ title: "Table", above: link(["research"], {}, "Research") }), problemView(error));
  const refresh = poll(signal, load, failed);
  view.classList.add("filling");
  fill(view, top);
}
