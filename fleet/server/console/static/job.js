// One job: how far it is, what it has cost, why it waits, its tree, and the run that is chosen in the tree.

import { address, addressOf, onParams, remember } from "../page/address.js";
import { badge, el, figure, fill, meter, notice, outLink, refill } from "../page/dom.js";
import { count, counted, dollars, duration, elapsed, moment } from "../page/format.js";
import { get, poll, route } from "./api.js";
import { jobButtons } from "./job_actions.js";
import { metaOf, progressOf } from "./jobs.js";
import { runPane } from "./run.js";
import { Tree } from "./tree.js";
import { heading, link, loadingView, pathTo, problemView } from "./widgets.js";

function jobFigures(job) {
  const { done, whole, unit, bar } = progressOf(job);
  const {
    cost,
    presumed_cost: presumed,
    input_tokens,
    output_tokens,
    cache_read_tokens,
    cache_write_tokens,
  } = job.usage;
  const phases = [
    [job.runs_working, "working"],
    [job.runs_queued, "queued"],
    [job.runs_throttled, "held back"],
    [job.runs_in_batches, "in batches"],
  ];
  const active = phases
    .filter(([runs]) => runs)
    .map(([runs, what]) => `${count(runs)} ${what}`)
    .join(" · ");
  const money =
    job.budget &&
    meter(
      [
        [job.at_budget ? "paused" : "running", cost + presumed],
        ["queued", job.reserved],
      ],
      job.budget,
    );
  const uncertain = [
    job.reserved > 0 && `${dollars(job.reserved)} reserved`,
    presumed > 0 && `up to ${dollars(presumed)} in lost calls`,
  ];
  const tokens = input_tokens + cache_read_tokens + cache_write_tokens + output_tokens;
  const failed = job.batch && job.items_failed > 0 && `${count(job.items_failed)} failed`;
  return el(
    "dl.figures",
    figure(
      `${unit === "item" ? "Items" : "Runs"} finished`,
      [count(done), el("small", ` of ${count(whole)}`)],
      bar,
      failed,
    ),
    figure(
      "Cost",
      [dollars(cost), el("small", job.budget ? ` of ${dollars(job.budget)}` : " with no cap")],
      money,
      uncertain.filter(Boolean).join(" · "),
    ),
    figure("Model calls", count(job.usage.requests), active || counted(tokens, "token")),
    figure("Time", duration(elapsed(job)), `Created ${moment(job.created)}`),
  );
}

function whyItWaits(job, approvals) {
  if (job.ended) return [];
  const idle = !job.runs_working && job.status !== "paused";
  return [
    approvals > 0 && [
      `${counted(approvals, "call")} ${approvals === 1 ? "waits" : "wait"} for a person. `,
      link(["approvals"], { job: job.id }, "Review"),
    ],
    job.loading && "Its items are still being submitted.",
    idle &&
      job.runs_throttled > 0 &&
      !job.message &&
      "Its runs wait for the provider's quota, or for money that calls in flight hold.",
    idle && job.runs_in_batches > 0 && "Its runs wait for the provider's batch API.",
    idle &&
      job.runs_queued > 0 &&
      elapsed({ began: job.created }) > 3 &&
      `Its runs wait for a free worker on the queue ${job.queue}.`,
  ].filter(Boolean);
}

function overview(job, approvals, refresh) {
  const facts = [
    el("code", job.id),
    job.tenant && ` · tenant ${job.tenant}`,
    metaOf(job).map(([key, value]) => ` · ${key}: ${value}`),
  ];
  const below = el("span.clamp", facts, job.trace_url && [" · ", outLink(job.trace_url, "Trace in Jaeger")]);
  const buttons = jobButtons(job, refresh);
  return [
    heading({ title: job.agent, above: link(["jobs"], {}, "Jobs"), beside: badge(job.status), below, buttons }),
    el(
      "div.stack.notices",
      job.message && notice(job.status === "running" ? "waiting" : job.status, job.message),
      whyItWaits(job, approvals).map((reason) => notice("waiting", reason)),
    ),
    jobFigures(job),
  ];
}

export function jobView(view, signal, id) {
  const [top, pane] = [el("div.stack", loadingView()), el("div.run-place")];
  const tree = new Tree({ jobId: id, signal, onPick: (run, step) => (remember({ run }, { step }), showRun()) });
  const split = el("div.split.job", { hidden: true }, el("div.card", tree.element), pane);
  let [job, shown, firstSeen] = [null, null, null];

  function showRun() {
    const runId = address().params.run ?? (firstSeen ??= tree.firstId);
    if (!job || !runId || runId === shown?.id) return;
    shown?.controller.abort();
    const controller = new AbortController();
    const options = { id: runId, job: () => job, onChange: refresh };
    shown = { id: runId, controller, ...runPane({ ...options, signal: AbortSignal.any([signal, controller.signal]) }) };
    fill(pane, shown.element);
    tree.choose(runId);
  }

  const refresh = poll(
    signal,
    async () => {
      const before = JSON.stringify(job);
      const [now, { total }] = await Promise.all([
        get(route`jobs/${id}`, {}, signal),
        get("approvals", { job: id, limit: 1 }, signal),
      ]);
      job = now;
      refill(top, overview(job, total, refresh));
      split.hidden = false;
      const changed = JSON.stringify(job) !== before;
      if (changed) shown?.refresh();
      if (changed || !job.ended || !tree.firstId) await tree.refresh(job);
      showRun();
      return job.ended ? 4000 : 1000;
    },
    (error) => {
      refill(top, heading({ title: "Job", above: link(["jobs"], {}, "Jobs") }), problemView(error));
      split.hidden = true;
    },
  );
  onParams(showRun, signal);
  view.classList.add("filling");
  fill(view, top, split);
}

/** A run's own address leads to its place in its job. */
export function runRedirect(view, signal, id) {
  const go = async () => {
    const { job_id: jobId } = await get(route`runs/${id}`, {}, signal);
    location.replace(addressOf(pathTo("jobs", jobId), { run: id }));
    return 5000;
  };
  poll(signal, go, (error) => fill(view, heading({ title: "Run" }), problemView(error)));
}
