// The filters of `fleet jobs`, as a bar that is kept in the address.

import { address, onParams, remember } from "../page/address.js";
import { el } from "../page/dom.js";
import { capitalised } from "../page/format.js";
import { choice, server } from "./widgets.js";

const JOB_STATUSES = ["queued", "running", "paused", "done", "failed", "cancelled"];
const HOURS = { "1h": 1, "24h": 24, "7d": 168, "30d": 720, "90d": 2160 };
const PERIODS = [
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["90d", "Last 90 days"],
];

/** What the address asks for, as parameters of `GET /v1/jobs` and `GET /v1/stats`. */
export function jobFilters(defaults = {}) {
  const { status, agent, tenant, since, until, where = "" } = { ...defaults, ...address().params };
  const from = HOURS[since] && new Date(Date.now() - HOURS[since] * 3_600_000).toISOString();
  return {
    ...(status === "open" ? { open: true } : { status }),
    agent,
    tenant,
    since: from,
    until: until && new Date(`${until}T00:00`).toJSON(),
    where: where
      .split(",")
      .map((pair) => pair.trim())
      .filter(Boolean),
  };
}

/** `leading` are more controls, whose names become parameters too. With a default period, there always is one. */
export function jobFilterBar(signal, onChange, defaults = {}, ...leading) {
  const text = (name, label, placeholder = label) =>
    el("input", { name, placeholder, "aria-label": label, autocomplete: "off" });
  const apply = (event) => {
    event.preventDefault();
    const values = [...new FormData(bar)].map(([name, value]) => [name, value === defaults[name] ? "" : value.trim()]);
    remember({ ...Object.fromEntries(values), before: "" }, { step: true });
    onChange();
  };
  const bar = el(
    "form.filters",
    { role: "search", onchange: apply, onsubmit: apply },
    leading,
    choice("status", "Status", [
      ["", "Any status"],
      ...(defaults.since ? [] : [["open", "Not ended"]]),
      ...JOB_STATUSES.map((status) => [status, capitalised(status)]),
    ]),
    choice("since", "Period", defaults.since ? PERIODS.slice(2) : [["", "Any time"], ...PERIODS]),
    !defaults.since && el("label.inline", el("span.quiet", "Before"), el("input", { name: "until", type: "date" })),
    text("agent", "Agent"),
    !server.tenant && text("tenant", "Tenant"),
    text("where", "Meta", "Meta, as ticket=T-1"),
  );
  const show = () =>
    [...bar.elements].forEach((each) => (each.value = address().params[each.name] ?? defaults[each.name] ?? ""));
  show();
  onParams(() => (show(), onChange()), signal);
  return bar;
}
