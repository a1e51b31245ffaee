"use strict";
// Every piece of a table or a model's text reaches the page as a text node, never as markup.
// Only a page of rows is built, and a row's detail only when it is opened, so size costs little.
const PAGE = 100;
const STATUSES = ["answered", "partial", "not found", "unsupported", "failed", "not attempted"];
const byId = (id) => document.getElementById(id);
const { about, rows } = JSON.parse(byId("data").textContent);
const view = { status: "", matches: [], shown: 0 };

function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const count = (n) => n.toLocaleString("en-US");
const dollars = (n) => (n === null ? "–" : `$${n.toFixed(n > 0 && n < 1 ? 4 : 2)}`);
const sum = (items, key) => items.reduce((total, item) => total + (item[key] || 0), 0);
const badge = (status) => el("span", { class: "status", "data-status": status }, status);
const anchor = (href, text) => el("a", { href, rel: "noreferrer", target: "_blank" }, text);
const isWeb = (url) => /^https?:\/\//i.test(url);

// Opens a web page at the quote, and a PDF at its page.
function sourceLink({ source, place, quote }) {
  const text = place ? `${source}, ${place}` : source;
  const page = place.match(/^page (\d+)$/);
  const words = encodeURIComponent(quote.split(/\s+/, 8).join(" ")).replaceAll("-", "%2D");
  if (isWeb(source)) return anchor(source.split("#")[0] + (page ? `#page=${page[1]}` : `#:~:text=${words}`), text);
  const path = source.split("/").map(encodeURIComponent).join("/");
  return about.corpus ? anchor(`./${about.corpus}/${path}${page ? `#page=${page[1]}` : ""}`, text) : text;
}

function quote(citation) {
  if (citation.problem) {
    return el("blockquote", { "data-status": "unsupported" },
      el("cite", {}, `Rejected: ${citation.problem}`), `${citation.source}: `, el("s", {}, citation.quote));
  }
  return el("blockquote", { "data-status": "answered" },
    el("cite", {}, sourceLink(citation), citation.columns && ` · columns: ${citation.columns}`),
    citation.before && `…${citation.before}`, el("mark", {}, citation.quote), citation.after && `${citation.after}…`);
}

function receipt(row) {
  const figures = { calls: "Calls", input_tokens: "Input", cached_tokens: "Cached", output_tokens: "Output", searches: "Web searches" };
  const cell = (text) => el("td", { class: "number" }, text);
  const lines = row.runs.map((run) => {
    const bar = el("div", {});
    bar.style.marginLeft = `${(100 * run.start) / (row.seconds || 1)}%`;
    bar.style.width = `${(100 * (run.end - run.start)) / (row.seconds || 1)}%`;
    const name = el("td", {}, el("b", {}, run.agent), ` ${run.model} · ${run.status}`, el("div", { class: "quiet clip" }, run.task));
    name.style.paddingLeft = `${run.depth * 18}px`;
    return el("tr", { class: "run" }, name, el("td", { class: "timeline" }, bar), cell(`${(run.end - run.start).toFixed(2)} s`),
      Object.keys(figures).map((key) => cell(count(run[key]))), cell(dollars(run.cost)));
  });
  const head = el("tr", {}, el("th", {}, "Agent"), el("th", {}, "Timeline"),
    ["Time", ...Object.values(figures), "Cost"].map((name) => el("th", { class: "number" }, name)));
  const total = el("tr", { class: "total" }, el("th", { colspan: 2 }, "Total (input, cached and output are tokens)"), cell(`${row.seconds.toFixed(2)} s`),
    Object.keys(figures).map((key) => cell(count(sum(row.runs, key)))), cell(dollars(row.cost)));
  return el("div", { class: "scroll" }, el("table", { class: "runs" }, head, lines, total));
}

function detail(row) {
  const origin = row.repeat ? " · same question as an earlier row, which carries the cost" : row.reused ? " · reused from an earlier job" : "";
  const label = row.trace_id && `trace ${row.trace_id}`;
  const trace = label && isWeb(about.trace_url) ? anchor(about.trace_url + row.trace_id, label) : label;
  return el("div", { class: "detail" },
    row.question && [el("h2", {}, "Question"), el("p", { class: "value" }, row.question)],
    row.reason && [el("h2", {}, row.status), el("p", { class: "value" }, row.reason)],
    row.values.map((value) => el("section", {}, el("h2", {}, value.name),
      el("p", { class: "value" }, value.status !== "answered" && [badge(value.status), " "], value.value),
      el("p", { class: value.sources_changed ? "notice" : "quiet" }, value.about),
      value.citations.map(quote))),
    row.runs.length > 0 && [el("h2", {}, "Agents and receipt"), receipt(row)],
    row.run_id && el("p", { class: "quiet" }, `run ${row.run_id}`, trace && [" · ", trace], origin),
    el("h2", {}, "Your columns"),
    el("table", { class: "cells" }, about.columns.map((name, i) => row.cells[i] && el("tr", {}, el("th", {}, name), el("td", { class: "value" }, row.cells[i])))));
}

function gist(row) {
  const shown = (value) => (row.values.length > 1 ? `${value.name}: ` : "") + (["unsupported", "partial"].includes(value.status) ? `[${value.status}] ` : "") + (value.sources_changed ? "[sources changed] " : "") + value.value;
  return row.reason || row.values.filter((value) => value.value).map(shown).join(" · ");
}

function rowElement(row) {
  const node = el("details", { class: "row" }, el("summary", {},
    el("span", { class: "quiet number" }, String(row.number)), el("span", { class: "clip" }, row.question || row.cells.join(" ")),
    el("span", { class: row.reason ? "clip quiet" : "clip" }, gist(row)), badge(row.status), el("span", { class: "quiet number" }, dollars(row.paid))));
  node.addEventListener("toggle", () => node.append(detail(row)), { once: true });
  return node;
}

function showMore() {
  const page = view.matches.slice(view.shown, view.shown + PAGE);
  byId("rows").append(...page.map(rowElement));
  view.shown += page.length;
  byId("shown").textContent = view.shown ? `${count(view.shown)} of ${count(view.matches.length)} rows` : "No row matches.";
  byId("more").hidden = view.shown === view.matches.length;
}

function haystack(row) {
  const cited = row.values.flatMap((value) => value.citations.flatMap((citation) => [citation.source, citation.quote]));
  return (row.haystack ??= [row.question, gist(row), row.run_id, ...row.cells, ...cited].join("\n").toLowerCase());
}

function refresh() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const order = byId("order").value;
  view.matches = rows.filter((row) => (!view.status || row.status === view.status) && words.every((word) => haystack(row).includes(word)));
  if (order !== "number") view.matches.sort((a, b) => b[order] - a[order]);
  view.shown = 0;
  byId("rows").replaceChildren();
  for (const button of byId("filters").children) button.setAttribute("aria-pressed", button.dataset.status === view.status);
  showMore();
}

function summarise() {
  const tally = Object.fromEntries(STATUSES.map((status) => [status, rows.filter((row) => row.status === status).length]));
  const finished = rows.length - tally["not attempted"];
  const cost = rows.some((row) => row.cost !== null) ? sum(rows, "paid") : null;
  document.title = `${about.title} · Fleet research`;
  byId("title").textContent = about.title;
  byId("about").textContent = [about.id && `Job ${about.id} (${about.status})`, about.model, `written ${about.written}`].filter(Boolean).join(" · ");
  byId("offline").hidden = about.model !== "offline";
  if (!about.checked) byId("caveat").textContent = "These answers come from your own agent. Fleet checked no citations.";
  const figures = [
    ["Rows finished", `${count(finished)} of ${count(rows.length)}`],
    ["Cost of these answers", dollars(cost)],
    ["Cost per row", dollars(cost !== null && finished ? cost / finished : null)],
    ["Spent by this job", dollars(about.spent) + (about.budget ? ` of ${dollars(about.budget)}` : "")],
    ["Rows reused", count(sum(rows, "reused"))],
  ];
  byId("figures").append(...figures.map(([name, value]) => el("div", {}, el("dt", { class: "quiet" }, name), el("dd", {}, value))));
  for (const status of ["", ...STATUSES]) {
    const size = status ? tally[status] : rows.length;
    const button = el("button", { type: "button", "data-status": status }, `${status || "all"} ${count(size)}`);
    button.disabled = !size;
    button.addEventListener("click", () => { view.status = status; refresh(); });
    byId("filters").append(button);
    if (status) byId("bar").appendChild(el("div", { "data-status": status })).style.flex = size;
  }
  const unread = Object.entries(about.unread);
  byId("unread").hidden = !unread.length;
  byId("unread").firstChild.textContent = `${count(unread.length)} of the corpus's files could not be read in full`;
  for (const [name, why] of unread) byId("unread").lastChild.append(el("li", {}, `${name}: ${why}`));
}

rows.forEach((row, index) => {
  row.number = index + 1;
  row.paid = row.repeat ? 0 : row.cost;
  row.seconds = row.runs.reduce((longest, run) => Math.max(longest, run.end), 0);
});
summarise();
refresh();
byId("search").addEventListener("input", refresh);
byId("order").addEventListener("change", refresh);
byId("more").addEventListener("click", showMore);
