// What a person can do to a job or a run. Whatever cannot be undone asks first.

import { el, notice } from "../page/dom.js";
import { count, counted, dollars } from "../page/format.js";
import { post, remove, route } from "./api.js";
import { action, ask, budgetInput, labelled, toast } from "./widgets.js";

const MOST_LISTED = 8;

export const isOver = (run) => !["queued", "running", "waiting"].includes(run.status);

/** `send(budget)` resumes. A job that has run out of money is first asked for a new cap. */
export function resume(job, send) {
  if (!job.at_budget) return send(null);
  const hint = `For the whole job, which has spent ${dollars(job.usage.cost)} of ${dollars(job.budget)}.`;
  const body = labelled("New budget in dollars", budgetInput(2 * job.budget, { required: true }), hint);
  return ask({
    title: "Resume with more money",
    body,
    confirm: "Resume",
    submit: ({ budget }) => send(Number(budget)),
  });
}

export function cancelJob(job) {
  const body = el("p", "Every run stops for good, and the job cannot be resumed. Finished results are kept.");
  return ask({
    title: "Cancel this job?",
    body,
    confirm: "Cancel the job",
    danger: true,
    submit: () => post(route`jobs/${job.id}/cancel`),
  });
}

async function deleteJob(job) {
  const body = el("p", `Its ${counted(job.runs, "run")} and their transcripts are removed for good.`);
  const submit = () => remove(route`jobs/${job.id}`);
  if (await ask({ title: "Delete this job?", body, confirm: "Delete the job", danger: true, submit }))
    location.hash = "/jobs";
}

/** Show what a retry or a rerun would redo, and do it if the person agrees. */
async function repair(path, verb, options = {}) {
  const { runs, repeats, skipped } = await post(path, { ...options, dry_run: true });
  if (!runs.length) return toast(skipped[0]?.reason ?? "There is nothing to redo.", "waiting");
  const calls = repeats
    .slice(0, MOST_LISTED)
    .map(({ tool, args }) => el("li", el("code.clamp", `${tool} ${JSON.stringify(args)}`)));
  const more = repeats.length > MOST_LISTED && el("li", `and ${count(repeats.length - MOST_LISTED)} more`);
  const body = [
    el(
      "p",
      `This redoes part or all of ${counted(runs.length, "run")}, within the job's budget. Every other finished run is reused.`,
    ),
    repeats.length > 0 &&
      notice("failed", el("b", "These calls have had their effect, and may be made again:"), el("ul", calls, more)),
  ];
  const danger = repeats.length > 0;
  const submit = () => post(path, { ...options, repeat_tools: danger });
  return ask({ title: `${verb}?`, body, confirm: danger ? `${verb} and repeat them` : verb, danger, submit });
}

const thenRefreshing = (refresh) => (label, run, kind) => action(label, () => run().then(refresh), kind);

export function jobButtons(job, refresh) {
  const button = thenRefreshing(refresh);
  const going = ["queued", "running"].includes(job.status);
  return [
    going && button("Pause", () => post(route`jobs/${job.id}/pause`)),
    job.status === "paused" &&
      button("Resume", () => resume(job, (budget) => post(route`jobs/${job.id}/resume`, { budget })), "primary"),
    job.ended &&
      job.items_failed > 0 &&
      job.status !== "cancelled" &&
      button("Retry…", () => repair(route`jobs/${job.id}/retry`, "Retry"), "primary"),
    (going || job.status === "paused") && button("Cancel…", () => cancelJob(job), "danger"),
    job.ended && action("Delete…", () => deleteJob(job), "danger"),
  ];
}

export function runButtons(run, job, refresh) {
  const button = thenRefreshing(refresh);
  const cancel = () => {
    const body = el(
      "p",
      `${run.agent} and everything below it stop for good.${run.parent_id ? " Its parent is told, and goes on." : ""}`,
    );
    return ask({
      title: "Cancel this run?",
      body,
      confirm: "Cancel the run",
      danger: true,
      submit: () => post(route`runs/${run.id}/cancel`),
    });
  };
  return [
    !isOver(run) && (run.parent_id || job.batch) && button("Cancel run…", cancel, "danger"),
    isOver(run) &&
      job.ended &&
      job.status !== "cancelled" &&
      button("Rerun…", () => repair(route`runs/${run.id}/rerun`, "Rerun")),
  ];
}
