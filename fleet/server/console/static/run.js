// One run: its transcript as it grows, with the text that the model is writing, and a box to send it a message.

import { badge, el, fill, notice, outLink, refill } from "../page/dom.js";
import { count, counted, dollars, duration, elapsed } from "../page/format.js";
import { follow, get, poll, post, route, sleep } from "./api.js";
import { isOver, runButtons } from "./job_actions.js";
import { longText, stepView } from "./steps.js";
import { action, form, problemView, toast, uniqueId } from "./widgets.js";

const STEPS_AT_ONCE = 100;
const HOUR_MS = 3_600_000;
const SLOW_MS = 700;
const NEAR_THE_END = 80; // pixels

function composer(jobId, onSent) {
  const onkeydown = (event) =>
    event.key === "Enter" && !event.shiftKey && !event.isComposing && (event.preventDefault(), element.requestSubmit());
  const box = el("textarea", {
    name: "prompt",
    rows: 1,
    required: true,
    placeholder: "Send a message",
    "aria-label": "Message",
    onkeydown,
  });
  let key = uniqueId(); // so that sending again after a lost reply delivers it once
  const send = async ({ prompt }) => {
    await post(route`jobs/${jobId}/messages`, { prompt, key });
    [box.value, key] = ["", uniqueId()];
    toast("Sent. The agent reads it at its next turn.");
    onSent();
  };
  const element = form(send, el("div.composer", box, el("button.primary", "Send")));
  return element;
}

function facts(run) {
  const figures = [
    dollars(run.cost),
    duration(elapsed(run)),
    counted(run.turns, "turn"),
    run.children && counted(run.children, "subagent"),
  ];
  const setup = [
    run.system && longText(run.system),
    run.tools.length > 0 && el("p.quiet", `Tools: ${run.tools.join(", ")}`),
  ];
  return [
    el(
      "p.quiet",
      el("code", run.id),
      ` · ${figures.filter(Boolean).join(" · ")}`,
      run.trace_url && [" · ", outLink(run.trace_url, "Trace")],
    ),
    run.error && notice(run.status, el("span.text", run.error)),
    setup.some(Boolean) && el("details", el("summary.quiet", "System prompt and tools"), setup),
  ];
}

/** `job()` gives its job as it stands. */
export function runPane({ id, job, signal, onChange }) {
  const [header, top, steps, more, footer] = [
    el("header"),
    el("div.stack"),
    el("ol.steps"),
    el("div"),
    el("footer", { hidden: true }),
  ];
  const writing = el("p.text.writing", { hidden: true });
  const element = el(
    "section.pane.run",
    { tabindex: 0, "aria-label": "Run" },
    header,
    top,
    steps,
    more,
    writing,
    footer,
  );
  let [wanted, stream, busyUntil] = [STEPS_AT_ONCE, null, 0];

  /** Someone who has scrolled to the end stays there as it grows. */
  function growing(change) {
    const atEnd =
      steps.children.length && element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_THE_END;
    change();
    if (atEnd) element.scrollTop = element.scrollHeight;
  }

  function onEvent(kind, event) {
    if (event.run_id !== id) return;
    if (kind === "text") growing(() => writing.append(event.data.text));
    else if (["text_reset", "reply", "run_ended"].includes(kind)) fill(writing);
    writing.hidden = !writing.firstChild;
    if (kind !== "text") refresh();
  }

  // A browser opens only a few connections to one server, so a hidden tab gives its stream up.
  function watch(run) {
    const isWanted = !isOver(run) && !document.hidden;
    if (isWanted === Boolean(stream)) return;
    stream?.abort();
    stream = isWanted ? new AbortController() : null;
    fill(writing);
    writing.hidden = true;
    if (stream)
      follow(route`jobs/${run.job_id}/events`, { run: id }, AbortSignal.any([signal, stream.signal]), onEvent);
  }

  async function load() {
    // Reading a very wide or long run takes the server a while, so news of it must not keep the server at that.
    await sleep(busyUntil - performance.now());
    const began = performance.now();
    const [had, room] = [steps.children.length, wanted - steps.children.length];
    const page = await get(route`runs/${id}/steps`, { offset: had, limit: Math.max(room, 1) }, signal);
    const { run } = page;
    refill(
      header,
      el("h2", run.agent),
      badge(run.status),
      el(
        "div.buttons",
        runButtons(run, job(), () => (onChange(), refresh())),
      ),
    );
    refill(top, facts(run));
    growing(() => steps.append(...page.steps.slice(0, room).map((step) => stepView(step, run, signal))));
    const left = page.total - steps.children.length;
    if (!left) wanted = page.total + STEPS_AT_ONCE;
    refill(
      more,
      left > 0 &&
        action(
          `Show more of the ${count(left)} later steps`,
          () => ((wanted = steps.children.length + STEPS_AT_ONCE), refresh()),
        ),
    );
    if (!footer.firstChild)
      fill(
        footer,
        composer(run.job_id, () => (onChange(), refresh())),
      );
    footer.hidden = Boolean(run.parent_id) || job().batch || job().status === "cancelled";
    watch(run);
    if (performance.now() - began > SLOW_MS) busyUntil = began + 3 * (performance.now() - began);
    return isOver(run) ? HOUR_MS : 2000; // a finished run changes only with its job, which says so
  }

  const refresh = poll(signal, load, (error) => (refill(header, el("h2", "Run")), refill(top, problemView(error))));
  return { element, refresh };
}
