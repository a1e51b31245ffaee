// The console's frame: signing in, the navigation, the state of the connection, and which view an address shows.

import { address } from "../page/address.js";
import { el, empty, fill, icon, notice, outLink, refill } from "../page/dom.js";
import { count } from "../page/format.js";
import { connection, get, poll, token } from "./api.js";
import { approvalsView } from "./approvals.js";
import { jobView, runRedirect } from "./job.js";
import { jobsView } from "./jobs.js";
import { researchView } from "./research.js";
import { researchListView } from "./research_list.js";
import { setupView } from "./research_setup.js";
import { uploadView } from "./research_upload.js";
import { spendView } from "./spend.js";
import { form, heading, labelled, server, toasts } from "./widgets.js";

const VIEWS = [
  [/^\/?(?:jobs)?$/, jobsView],
  [/^\/jobs\/([^/]+)$/, jobView],
  [/^\/runs\/([^/]+)$/, runRedirect],
  [/^\/approvals$/, approvalsView],
  [/^\/spend$/, spendView],
  [/^\/research$/, researchListView],
  [/^\/research\/new$/, uploadView],
  [/^\/research\/([^/]+)\/setup$/, setupView],
  [/^\/research\/([^/]+)$/, researchView],
  [/^/, (main) => fill(main, heading({ title: "Not found" }), el("div.card", empty("The console has no such page")))],
];
const SECTIONS = [
  ["jobs", "Jobs", "tree"],
  ["approvals", "Approvals", "check"],
  ["spend", "Spend", "spend"],
  ["research", "Research", "grid"],
];
const PULSE_MS = 3000;
const SILENCE_MS = 10_000;

const [nav, main, banner] = [el("nav", { "aria-label": "Sections" }), el("main"), el("div.banner", { role: "alert" })];
const logo = () =>
  el("div.logo", el("img", { src: new URL("logo.svg", import.meta.url), alt: "" }), el("span", "Fleet"));
let [session, view] = [new AbortController(), new AbortController()];
let [shownPath, waiting] = [null, 0];

function drawNav() {
  const current = address().path.split("/")[1] || "jobs";
  const item = ([name, label, picture]) =>
    el(
      "a.item",
      { href: `#/${name}`, "aria-current": name === current && "page" },
      icon(picture),
      label,
      name === "approvals" && waiting > 0 && el("span.waiting", count(waiting)),
    );
  const elsewhere = [
    ["Flower", server.flower_url],
    ["Jaeger", server.jaeger_url],
  ].filter(([, url]) => url);
  const who = el("span.quiet", server.tenant ? `Tenant ${server.tenant}` : "Operator");
  const leave = el("button.bare", { type: "button", onclick: () => signIn() }, "Sign out");
  refill(
    nav,
    logo(),
    SECTIONS.map(item),
    el(
      "div.foot",
      elsewhere.map(([name, url]) => outLink(url, name)),
      el("div.who", who, leave),
    ),
  );
}

/** Unlike decodeURIComponent, it takes a stray % as it is. */
const decoded = (text) => new URLSearchParams(`=${text}`).get("");

function showView() {
  const { path } = address();
  if (path === shownPath) return;
  const isFirst = shownPath === null;
  view.abort();
  [view, shownPath] = [new AbortController(), path];
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  // A view that has been left may still be drawing, so each has an element of its own.
  const element = el("div.view", { tabindex: -1 });
  fill(main, element);
  drawNav();
  const [pattern, show] = VIEWS.find(([each]) => each.test(path));
  show(element, view.signal, ...path.match(pattern).slice(1).map(decoded));
  if (!isFirst) element.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function signIn(problem) {
  session.abort();
  view.abort();
  token.set(null);
  document.title = "Sign in · Fleet";
  const input = el("input", {
    name: "token",
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "off",
  });
  const submit = (values) => (token.set(values.token.trim()), start());
  const hint = "It is in the link that fleet serve printed, or in the server's FLEET_API_TOKEN.";
  const fields = [
    problem && notice("failed", problem),
    labelled("Token", input, hint),
    el("button.primary", "Sign in"),
  ];
  fill(document.body, el("main.sign-in.card", logo(), el("h1", "Sign in"), form(submit, ...fields)));
  input.focus();
}

function start() {
  // The token leaves the address at once, so that it is not copied along with a link.
  const given = location.hash.match(/^#token=([^&]+)/)?.[1];
  if (given) {
    token.set(decodeURIComponent(given));
    history.replaceState(null, "", "#/jobs");
  }
  if (!token.get()) return signIn();
  session.abort();
  [session, shownPath] = [new AbortController(), null];
  for (const name of Object.keys(server)) delete server[name];
  fill(document.body, el("div.shell", nav, main), banner, toasts);
  const { signal } = session;
  return poll(signal, async () => {
    const patience = AbortSignal.timeout(SILENCE_MS);
    if (!server.version) Object.assign(server, await get("about", {}, patience));
    if (!signal.aborted) showView();
    waiting = (await get("approvals", { limit: 1 }, patience)).total;
    drawNav();
    return PULSE_MS;
  });
}

connection.addEventListener("lost", ({ detail }) =>
  refill(banner, notice("failed", el("b", "Connection lost. "), `${detail} Trying again…`)),
);
connection.addEventListener("found", () => fill(banner));
connection.addEventListener("refused", ({ detail }) => token.get() && signIn(detail));
addEventListener("hashchange", () =>
  location.hash.startsWith("#token=") ? start() : token.get() && server.version && showView(),
);
start();
