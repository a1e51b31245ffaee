// Calls that wait for a person, with their whole arguments, which can be changed before they are approved.

import { address, onParams } from "../page/address.js";
import { el, empty, fill, refill } from "../page/dom.js";
import { count, counted } from "../page/format.js";
import { get, parseExactly, poll, post, route } from "./api.js";
import { action, ask, form, heading, labelled, link, loadingView, problemView, tick, toast, when } from "./widgets.js";

// Characters that show as nothing, or reorder the text around them, could hide what a call will really do.
const UNSEEN = /[\p{Cf}\p{Zl}\p{Zp}\u007f-\u009f]/gu;
const spelledOut = (letter) =>
  letter
    .split("")
    .map((half) => `\\u${half.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");

export const jsonText = (value) => JSON.stringify(value, null, 2).replace(UNSEEN, spelledOut);

function edited(text) {
  try {
    return parseExactly(text);
  } catch (error) {
    throw new Error(`The arguments are not JSON: ${error.message}`);
  }
}

function deny(approval) {
  const body = [
    labelled("What the model is told", el("input", { name: "reason", maxlength: 2000 })),
    tick("Also end the run that asked", "stop"),
  ];
  const submit = ({ reason, stop }) =>
    post(route`approvals/${approval.id}/deny`, { reason: reason.trim() || null, stop: Boolean(stop), by: "console" });
  return ask({ title: `Deny ${approval.tool}?`, body, confirm: "Deny", danger: true, submit });
}

function approvalCard(approval, decided) {
  const original = jsonText(approval.args);
  const button = el("button.primary", "Approve");
  const oninput = () => (button.textContent = args.value === original ? "Approve" : "Approve with changes");
  const args = el("textarea.code", { rows: original.split("\n").length, spellcheck: "false", oninput }, original);
  const approve = async () => {
    const changes = args.value === original ? {} : { args: edited(args.value) };
    await post(route`approvals/${approval.id}/approve`, { ...changes, by: "console" });
    decided(`Approved ${approval.tool}.`);
  };
  const origin = [
    "Asked by ",
    link(["jobs", approval.job_id], { run: approval.run_id }, approval.agent),
    " ",
    when(approval.asked_at),
  ];
  const refuse = action("Deny…", async () => (await deny(approval)) && decided(`Denied ${approval.tool}.`), "danger");
  const header = el("header", el("h2", el("code", approval.tool)), el("span.quiet", origin));
  return el(
    "article.card.approval",
    header,
    form(approve, labelled("Arguments", args), el("div.buttons", button, refuse)),
  );
}

export function approvalsView(view, signal) {
  const [title, list, rest] = [el("div", heading({ title: "Approvals" })), el("div.stack"), el("div", loadingView())];
  const cards = new Map(); // A card is built once, so that a refresh leaves what has been typed in it.
  const refresh = poll(
    signal,
    async () => {
      const { job } = address().params;
      const { approvals, total } = await get("approvals", { job }, signal);
      for (const [id, card] of cards) if (!approvals.some((each) => each.id === id)) cards.delete(id) && card.remove();
      for (const approval of approvals.filter((each) => !cards.has(each.id))) {
        cards.set(approval.id, list.appendChild(approvalCard(approval, (message) => (toast(message), refresh()))));
      }
      const below = [
        total ? `${counted(total, "call")} waiting` : "",
        job && [` in job ${job} · `, link(["approvals"], {}, "Show all jobs")],
      ];
      const none = empty(
        "No call waits for approval",
        el("p", "When an agent needs a person to allow a tool, the call appears here."),
      );
      refill(title, heading({ title: "Approvals", below }));
      refill(
        rest,
        total
          ? total > cards.size && el("p.quiet", `${count(total - cards.size)} more follow these.`)
          : el("div.card", none),
      );
      list.hidden = !total;
      return 1500;
    },
    (error) => refill(rest, problemView(error)),
  );
  onParams(refresh, signal);
  fill(view, title, list, rest);
}
