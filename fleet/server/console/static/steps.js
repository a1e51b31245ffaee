// The steps of a transcript: messages, replies, calls and their results, with pictures and what each cost.

import { badge, el, fill, icon } from "../page/dom.js";
import { capitalised, count, counted, dollars, duration, moment } from "../page/format.js";
import { download, get, request, route } from "./api.js";
import { jsonText } from "./approvals.js";
import { action, link } from "./widgets.js";

const LONG_TEXT = 1200; // characters
const MOST_LINKS = 12;
const TITLES = {
  late_result: "Late result",
  usage: "Usage",
  approval: "Approval",
  compaction: "Context compacted",
  stop: "Finished",
};

export function longText(text, selector = "p.text") {
  if (text.length <= LONG_TEXT * 1.2) return el(selector, text);
  const onclick = () => fill(shown, text);
  const shown = el(
    selector,
    `${text.slice(0, LONG_TEXT)}… `,
    el("button.bare", { type: "button", onclick }, `Show all ${count(text.length)} characters`),
  );
  return shown;
}

const routeOf = (part) => part.url.replace(/^\/v1\//, "");

/** A picture needs the token too, so it is fetched, when it comes into view, and shown from memory. */
function picture(part, signal) {
  const frame = el("div.picture", el("span.quiet", "Picture"));
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.at(-1).isIntersecting) return;
    const blob = await request(routeOf(part), { signal })
      .then((response) => response.blob())
      .catch(() => null);
    if (!blob) return fill(frame, el("span.quiet", "The picture could not be loaded."));
    const src = URL.createObjectURL(blob);
    signal.addEventListener("abort", () => URL.revokeObjectURL(src));
    observer.disconnect();
    return fill(frame, el("img", { src, alt: part.text ?? "A picture in the conversation" }));
  });
  observer.observe(frame);
  signal.addEventListener("abort", () => observer.disconnect());
  return frame;
}

function callView({ tool, args }) {
  const named = args?.constructor === Object ? Object.entries(args) : [["arguments", args]];
  const pair = ([name, value]) =>
    el("div", el("dt", name), longText(typeof value === "string" ? value : jsonText(value ?? null), "dd.text"));
  return el("div.call", el("b", el("code", tool)), named.length > 0 && el("dl.pairs", named.map(pair)));
}

/** One reply may make thousands of calls, of which the server sends the first. */
function partsView(parts, step, run, signal, first = 0) {
  const [offset, total] = [first + parts.length, (step.parts?.length ?? 0) + (step.more_parts ?? 0)];
  const showMore = async () => {
    const page = await get(route`runs/${run.id}/steps/${step.index}/parts`, { offset }, signal);
    more.replaceWith(...partsView(page.parts, step, run, signal, offset));
  };
  const more = offset < total && el("div", action(`Show more of the other ${count(total - offset)}`, showMore));
  return [...parts.map((part) => partView(part, step, signal)), more].filter(Boolean);
}

function partView(part, step, signal) {
  if (part.type === "text") return longText(part.text, step.kind.endsWith("result") ? "pre.text" : "p.text");
  if (part.type === "thinking") return el("details", el("summary.quiet", "Thinking"), longText(part.text));
  if (part.type === "tool_call") return callView(part);
  if (part.type === "image") return picture(part, signal);
  if (part.type !== "document") return part.text && longText(part.text, "pre.text");
  const name = part.text ?? (part.media_type === "application/pdf" ? "document.pdf" : "document.txt");
  return el(
    "div.links",
    el("span", icon("file"), ` ${name}`),
    action("Download", () => download(routeOf(part), {}, name)),
  );
}

function titleOf(step, run) {
  if (step.kind === "message") return capitalised(step.role);
  if (step.kind === "reply") return run.agent;
  if (step.kind === "tool_result") return ["Result of ", el("code", step.tool)];
  if (step.kind === "rewind") return "A new attempt begins";
  return TITLES[step.kind] ?? capitalised(step.kind.replaceAll("_", " "));
}

function figuresOf(step) {
  return [
    step.model,
    step.input_tokens > 0 && `${count(step.input_tokens)} in, ${count(step.output_tokens)} out`,
    step.waited >= 1 && `waited ${duration(step.waited)}`,
    step.retries > 0 && `tried ${step.retries + 1} times`,
    step.seconds !== undefined && duration(step.seconds),
    step.cost !== undefined && dollars(step.cost),
  ]
    .filter(Boolean)
    .join(" · ");
}

function subagents({ child_ids: ids, children }, run) {
  const to = (id, label) => link(["jobs", run.job_id], { run: id }, label);
  if (children === 1) return el("p.quiet", to(ids[0], "Open the subagent"));
  const links = ids.slice(0, MOST_LINKS).map((id, index) => to(id, `#${index + 1}`));
  return el("p.links.quiet", `${counted(children, "subagent")}:`, links, children > MOST_LINKS && "…");
}

export function stepView(step, run, signal) {
  const outcome = step.outcome && (step.outcome !== "done" || step.kind === "stop") && badge(step.outcome);
  // An answer in words is the last reply, which stands just above.
  const answer = step.answer && typeof step.answer === "object" && longText(jsonText(step.answer), "pre.text");
  return el(
    "li.step",
    { "data-kind": step.kind },
    el(
      "div.about",
      el("b", { title: moment(step.at) }, titleOf(step, run)),
      outcome,
      el("span.quiet", figuresOf(step)),
    ),
    partsView(step.parts ?? [], step, run, signal),
    step.detail && longText(step.detail),
    answer,
    step.children > 0 && subagents(step, run),
  );
}
