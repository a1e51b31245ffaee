// Spend over time, by agent, model, tool or tenant, and each tenant against its budget.

import { address } from "../page/address.js";
import { el, empty, figure, fill, meter, refill } from "../page/dom.js";
import { capitalised, count, dollars } from "../page/format.js";
import { get, poll } from "./api.js";
import { jobFilterBar, jobFilters } from "./job_filters.js";
import { choice, heading, link, loadingView, problemView, server, table } from "./widgets.js";

const DEFAULTS = { by: "agent", since: "30d" };
const COUNTED = { agent: "Runs", tenant: "Runs", model: "Calls", tool: "Calls" };
const COLOURS = 6; // the last is shared by all the rest
const DAY_MS = 86_400_000;

const sum = (items, key) => items.reduce((total, item) => total + (item[key] ?? 0), 0);

function totalsByName(stats) {
  const total = ([name, days]) => {
    const cost = days.every((day) => day.cost === null) ? null : sum(days, "cost");
    return { name, count: sum(days, "count"), failures: sum(days, "failures"), cost };
  };
  const sorted = [...Map.groupBy(stats, (each) => each.name)]
    .map(total)
    .sort((a, b) => b.cost - a.cost || b.count - a.count);
  return sorted.map((each, rank) => ({ ...each, colour: Math.min(rank, COLOURS - 1) }));
}

/** The least of 1, 2, 4 and 8 times a power of ten that holds `amount`. */
function roundTop(amount) {
  const power = 10 ** Math.floor(Math.log10(amount || 1));
  return power * [1, 2, 4, 8, 10].find((step) => step * power >= amount);
}

function chart(stats, totals, since) {
  const colours = new Map(totals.map(({ name, colour }) => [name, colour]));
  const byDay = Map.groupBy(stats, (each) => each.day);
  const days = [];
  for (let time = Date.parse(since); time <= Date.now(); time += DAY_MS)
    days.push(new Date(time).toISOString().slice(0, 10));
  const top = roundTop(Math.max(...[...byDay.values()].map((parts) => sum(parts, "cost"))));
  const label = (day) =>
    new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
  const column = (day) => {
    const parts = (byDay.get(day) ?? [])
      .filter((part) => part.cost)
      .sort((a, b) => colours.get(a.name) - colours.get(b.name));
    const title = [
      `${label(day)}: ${dollars(sum(parts, "cost"))}`,
      ...parts.map((part) => `${part.name}: ${dollars(part.cost)}`),
    ];
    const piece = (part) =>
      el("span", { "data-colour": colours.get(part.name), style: { height: `${(100 * part.cost) / top}%` } });
    return el("div.day", { title: title.join("\n") }, parts.map(piece));
  };
  return el(
    "div.chart",
    { role: "img", "aria-label": "Spend for each day. The table below has the totals." },
    el(
      "div.amounts",
      [top, top / 2, 0].map((amount) => el("span", dollars(amount))),
    ),
    el("div.days", days.map(column)),
    el(
      "div.dates",
      [days[0], days[days.length >> 1], days.at(-1)].map((day) => el("span", label(day))),
    ),
  );
}

function spending(stats, by, since) {
  if (!stats.length)
    return el(
      "div.card",
      empty("Nothing was spent", el("p", "No finished run matches this period and these filters.")),
    );
  const totals = totalsByName(stats);
  const [cost, today] = [sum(totals, "cost"), new Date().toISOString().slice(0, 10)];
  const name = (each) => [el("span.dot", { "data-colour": each.colour }), each.name || "(none)"];
  const columns = [
    [capitalised(by), name, "name keyed"],
    [COUNTED[by], (each) => count(each.count), "number"],
    ["Failures", (each) => count(each.failures), "number"],
    ["Share", (each) => (cost && each.cost !== null ? `${((100 * each.cost) / cost).toFixed(0)}%` : "–"), "number"],
    ["Cost", (each) => dollars(each.cost), "number"],
  ];
  return [
    el(
      "dl.figures",
      figure("Spent in this period", dollars(cost)),
      figure(
        "Today (UTC)",
        dollars(
          sum(
            stats.filter((each) => each.day === today),
            "cost",
          ),
        ),
      ),
      figure(COUNTED[by], count(sum(totals, "count"))),
      figure("Failures", count(sum(totals, "failures"))),
    ),
    el("div.card", chart(stats, totals, since)),
    el("div.card", table(`Spend by ${by}`, columns, totals)),
  ];
}

function budgetCell({ spent, budget }) {
  const bar = budget && meter([[spent >= budget ? "paused" : "running", spent]], budget);
  return el("div", el("div.quiet", dollars(spent), budget ? ` of ${dollars(budget)}` : ", no cap"), bar);
}

const TENANT_COLUMNS = [
  ["Tenant", (each) => link(["jobs"], { tenant: each.name }, each.name), "name"],
  ["Budget", budgetCell, "progress"],
  [
    "Starts afresh",
    (each) =>
      each.period_ends ? new Date(each.period_ends).toLocaleDateString(undefined, { dateStyle: "medium" }) : "–",
    "number",
  ],
  ["Running", (each) => count(each.running) + (each.concurrency ? ` of ${count(each.concurrency)}` : ""), "number"],
  ["Paused jobs", (each) => count(each.paused_jobs), "number"],
];

export function spendView(view, signal) {
  const body = el("div.stack", loadingView());
  const refresh = poll(
    signal,
    async () => {
      const [by, filters] = [address().params.by ?? DEFAULTS.by, jobFilters(DEFAULTS)];
      const [{ stats }, { tenants }] = await Promise.all([
        get("stats", { ...filters, by, daily: true }, signal),
        get("tenants", {}, signal),
      ]);
      const budgets = tenants.length > 0 && [
        el("h2", "Tenants' budgets"),
        el("div.card", table("Tenants", TENANT_COLUMNS, tenants)),
      ];
      refill(body, spending(stats, by, filters.since ?? new Date().toISOString()), budgets);
      return 10_000;
    },
    (error) => refill(body, problemView(error)),
  );
  const groups = Object.keys(COUNTED).filter((by) => by !== "tenant" || !server.tenant);
  const by = choice(
    "by",
    "Group by",
    groups.map((each) => [each, `By ${each}`]),
  );
  fill(view, heading({ title: "Spend", below: "What finished runs have cost, by the day on which their job was submitted" }), jobFilterBar(signal, refresh, DEFAULTS, by), body);
}
