// The list of jobs, and starting one.

import { address, addressOf } from "../page/address.js";
import { badge, el, empty, fill, meter, options, refill } from "../page/dom.js";
import { count, dollars, duration, elapsed } from "../page/format.js";
import { get, poll, post } from "./api.js";
import { jobFilterBar, jobFilters } from "./job_filters.js";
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
  table,
  uniqueId,
  when,
} from "./widgets.js";

const PAGE = 50;

/** A batch advances by items, and a single job by runs. */
export function progressOf(job) {
  const [done, whole] = job.batch ? [job.items_finished, job.items] : [job.runs - job.runs_open, job.runs];
  const failed = job.batch ? job.items_failed : 0;
  const tone = !job.batch && job.status !== "done" ? job.status : "done";
  return {
    done,
    whole,
    unit: job.batch ? "item" : "run",
    bar: meter(
      [
        [tone, done - failed],
        ["failed", failed],
      ],
      whole,
    ),
  };
}

export function metaOf({ meta }) {
  if (meta.command === "research") return [["research", meta.research?.input ?? ""]];
  return Object.entries(meta).map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)]);
}

function nameCell(job) {
  const facts = [job.id, job.tenant, ...metaOf(job).map(([key, value]) => `${key}: ${value}`)];
  return [link(["jobs", job.id], {}, job.agent), el("div.quiet.one-line", facts.filter(Boolean).join(" · "))];
}

function progressCell(job) {
  const { done, whole, unit, bar } = progressOf(job);
  const failed = job.batch && job.items_failed > 0 && `, ${count(job.items_failed)} failed`;
  return el("div", el("div.quiet", `${count(done)} of ${count(whole)} ${unit}${whole === 1 ? "" : "s"}`, failed), bar);
}

const COLUMNS = [
  ["Job", nameCell, "name"],
  ["Status", (job) => badge(job.status), "state"],
  ["Progress", progressCell, "progress"],
  ["Cost", (job) => dollars(job.usage.cost), "number"],
  ["Time", (job) => duration(elapsed(job)), "number"],
  ["Created", (job) => when(job.created), "number"],
];

async function newJob() {
  const { agents } = await get("agents");
  const body = [
    labelled("Agent", el("select", { name: "agent", required: true }, options(agents.map(({ name }) => [name, name])))),
    labelled("Prompt", el("textarea", { name: "prompt", rows: 5, required: true })),
    labelled("Budget in dollars", budgetInput(), "Leave it empty for the agent's own, or the default."),
  ];
  const id = uniqueId(); // so that sending it again after a lost reply gives the same job
  const submit = ({ agent, prompt, budget }) =>
    post("jobs", { id, agent, prompt, limits: budget ? { budget: Number(budget) } : null });
  const job = await ask({ title: "New job", body, confirm: "Start", submit });
  if (job) location.hash = pathTo("jobs", job.id);
}

function nothingView(params) {
  if (Object.keys(params).length) return empty("No job matches", el("p", link(["jobs"], {}, "Clear the filters")));
  return empty(
    "No jobs yet",
    el("p", "Start one with New job, with ", el("code", "fleet run"), ", or from your own code."),
  );
}

export function jobsView(view, signal) {
  const list = el("div.stack", loadingView());
  const refresh = poll(
    signal,
    async () => {
      const { params } = address();
      const { jobs, next } = await get("jobs", { ...jobFilters(), before: params.before, limit: PAGE }, signal);
      const page = (label, before) => el("a.button", { href: addressOf("/jobs", { ...params, before }) }, label);
      const pages = el("div.buttons.last", params.before && page("Newest", ""), next && page("Older", next));
      refill(list, el("div.card", jobs.length ? table("Jobs", COLUMNS, jobs) : nothingView(params)), pages);
      return 1500;
    },
    (error) => refill(list, problemView(error)),
  );
  fill(
    view,
    heading({ title: "Jobs", buttons: action("New job", newJob, "primary") }),
    jobFilterBar(signal, refresh),
    list,
  );
}
