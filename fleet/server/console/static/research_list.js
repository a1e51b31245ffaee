// The list of research jobs.

import { address, addressOf, onParams } from "../page/address.js";
import { badge, el, empty, fill, refill } from "../page/dom.js";
import { count, counted, dollars } from "../page/format.js";
import { get, poll } from "./api.js";
import { heading, link, loadingView, problemView, table, when } from "./widgets.js";

const PAGE = 50;

/** A pilot that has ended leaves most of the table to do. */
export function researchBadge({ status, settings }) {
  return status === "done" && settings.sample ? badge("waiting", "pilot done") : badge(status);
}

function nameCell({ id, name, fields, tenant }) {
  const facts = [tenant, [...new Set(fields.map((field) => field.name))].join(", ")];
  return [link(["research", id], {}, name), el("div.quiet.one-line", facts.filter(Boolean).join(" · "))];
}

const COLUMNS = [
  ["Table", nameCell, "name"],
  ["Status", researchBadge, "state"],
  ["Rows", (each) => (each.rows ? count(each.rows) : "–"), "number"],
  ["Latest job", (each) => dollars(each.job?.usage.cost), "number"],
  ["Created", (each) => when(each.created), "number"],
];

export function researchListView(view, signal) {
  const list = el("div.stack", loadingView());
  const start = (label) => el("a.button.primary", { href: "#/research/new" }, label);
  const refresh = poll(
    signal,
    async () => {
      const offset = Math.max(Number(address().params.offset) || 0, 0);
      const { research, total } = await get("research", { offset, limit: PAGE }, signal);
      const about =
        "Drop in a table of questions and your documents. Each answer comes with the quote that it rests on.";
      const none = empty("No research yet", el("p", about), start("Start with a table"));
      const page = (label, to) => el("a.button", { href: addressOf("/research", { offset: to || "" }) }, label);
      const pages = [
        el("span.quiet", counted(total, "table")),
        offset > 0 && page("Newest", 0),
        offset + PAGE < total && page("Older", offset + PAGE),
      ];
      refill(
        list,
        el("div.card", total ? table("Research", COLUMNS, research) : none),
        total > PAGE && el("div.buttons.last", pages),
      );
      return 3000;
    },
    (error) => refill(list, problemView(error)),
  );
  onParams(refresh, signal);
  fill(view, heading({ title: "Research", buttons: start("New research") }), list);
}
