// What a research job asks: its question, its columns, where it looks, and with which model and budget.

import { addressOf } from "../page/address.js";
import { el, fill, icon, options } from "../page/dom.js";
import { counted } from "../page/format.js";
import { get, poll, post, remove, route } from "./api.js";
import { dropZone, sendFiles } from "./files.js";
import { fileList, stepsBar } from "./research_upload.js";
import {
  action,
  ask,
  budgetInput,
  form,
  heading,
  labelled,
  link,
  loadingView,
  pathTo,
  problemView,
  tick,
} from "./widgets.js";

const TYPES = [
  ["text", "Text"],
  ["number", "Number"],
  ["yes/no", "Yes or no"],
  ["date", "Date"],
  ["choice", "Choice"],
  ["list", "List"],
];
const PILOT_ROWS = 10;

const card = (title, hint, ...children) =>
  el("section.card.padded.stack", el("div", el("h2", title), hint && el("p.quiet", hint)), children);

function columnEditor(fields) {
  const list = el("div.stack");
  function add({ name = "", type = "text", description = "", choices = [] } = {}) {
    const input = (label, value, more) => el("input", { value, placeholder: label, "aria-label": label, ...more });
    const picks = input("Choices, separated by |", choices.join(" | "), {
      class: "choices",
      hidden: type !== "choice",
    });
    const kind = el(
      "select",
      { "aria-label": "Type", onchange: () => (picks.hidden = kind.value !== "choice") },
      options(TYPES, type),
    );
    const [title, about] = [
      input("Name", name, { required: true, maxlength: 200 }),
      input("What to find", description),
    ];
    const drop = el(
      "button.bare",
      { type: "button", "aria-label": "Remove the column", onclick: () => row.remove() },
      icon("close"),
    );
    const row = list.appendChild(
      el("div.column", { role: "group", "aria-label": "Column" }, title, kind, about, drop, picks),
    );
    row.read = () => {
      const listed = picks.hidden
        ? []
        : picks.value.split(picks.value.includes("|") ? "|" : ",").map((each) => each.trim());
      return { name: title.value, type: kind.value, description: about.value, choices: listed.filter(Boolean) };
    };
    return title;
  }
  fields.forEach(add);
  const element = [
    list,
    el(
      "div",
      action("Add a column", () => add().focus()),
    ),
  ];
  return { element, read: () => [...list.children].map((row) => row.read()) };
}

function preview({ columns, first_rows: rows }, insert) {
  const head = (name) =>
    el(
      "th",
      { scope: "col" },
      name.trim() ? el("button.bare", { type: "button", onclick: () => insert(`{${name}}`) }, name) : "–",
    );
  const line = (cells) =>
    el(
      "tr",
      columns.map((_, index) => el("td", el("span.one-line", cells[index]))),
    );
  return (
    columns.length > 0 &&
    el(
      "div.preview",
      el("table", { "aria-label": "The table's first rows" }, el("tr", columns.map(head)), rows.map(line)),
    )
  );
}

function questionCard(files, settings, hasTable) {
  const hasQuestions = files.columns.some((name) => name.trim().toLowerCase() === "question");
  const placeholder = !hasTable
    ? "Optional: what to ask of each document"
    : hasQuestions
      ? "{question}"
      : `What does {${files.columns[0] ?? "company"}} do?`;
  const box = el("textarea", { name: "ask", rows: 2, placeholder }, settings.ask);
  const insert = (text) => (box.setRangeText(text, box.selectionStart, box.selectionEnd, "end"), box.focus());
  const isWorkbook = /\.xls[xm]$/i.test(files.table ?? "");
  return card(
    "Question",
    hasTable
      ? "A column's name in braces stands for each row's own value. Click a name to put it in."
      : "Each document is a row.",
    preview(files, insert),
    labelled("What each row asks", box, hasQuestions && "Left empty, it is the column named question."),
    isWorkbook &&
      tick(
        "This workbook is a form: write the answers into a copy of it",
        "fill",
        settings.fill ?? files.looks_like_a_form,
      ),
  );
}

function sourcesCard(standing, files, settings) {
  const list = el("div");
  const draw = ({ documents }) => fill(list, el("p.quiet", counted(documents.length, "document")), fileList(documents));
  const path = route`research/${standing.id}/files`;
  const take = async (added) => added.length && (await sendFiles(added, path), draw(await get(path)));
  draw(files);
  const own = [
    ["", "All the documents"],
    ...files.columns.map((name) => [name, `Only those named in its column ${name}`]),
  ];
  if (settings.document && !files.columns.includes(settings.document)) own.push([settings.document, settings.document]);
  return card(
    "Sources",
    !standing.uploaded && "The documents are those of its fleet research command.",
    standing.uploaded &&
      el(
        "div.halves",
        list,
        dropZone({ label: "Add documents", hint: "One of the same name is replaced.", multiple: true, take }),
      ),
    own.length > 1 &&
      labelled("Each row may use", el("select", { name: "document" }, options(own, settings.document ?? ""))),
    tick("Search the web too", "web", settings.web ?? !files.documents.length),
  );
}

function modelCard(files, settings) {
  const text = (name, value, placeholder) => el("input", { name, value, placeholder, spellcheck: "false" });
  return card(
    "Model and money",
    null,
    el(
      "div.halves",
      labelled(
        "Model",
        text("model", settings.model, files.default_model),
        "“offline” is a stand-in that needs no key.",
      ),
      labelled(
        "Budget in dollars",
        budgetInput(settings.budget ?? files.default_budget, { required: true }),
        "The job pauses when it is spent.",
      ),
    ),
    el(
      "details",
      el("summary.quiet", "More settings"),
      el(
        "div.stack",
        labelled(
          "Instructions for every row",
          el("textarea", { name: "instructions", rows: 2 }, settings.instructions),
        ),
        el(
          "div.halves",
          labelled("A stronger model for what is not answered", text("escalate", settings.escalate)),
          labelled("Sheet of the workbook", text("sheet", settings.sheet)),
        ),
        tick("Have a second model check each value against its quotes", "verify", settings.verify ?? true),
        tick("Search by meaning too, and across languages", "semantic", settings.semantic),
        tick("Use the provider's batch API: half the price, and slower", "economy", settings.economy),
      ),
    ),
  );
}

async function deleteResearch({ id, name }) {
  const body = el("p", `${name}, its documents, its answers and your reviews are removed from the server for good.`);
  const submit = () => remove(route`research/${id}`);
  if (await ask({ title: "Delete this research?", body, confirm: "Delete it", danger: true, submit }))
    location.hash = "/research";
}

function setupForm(standing, files) {
  const settings = standing.settings ?? {};
  const columns = columnEditor(settings.fields ?? []);
  const submit = async (values, button) => {
    const sample = button === "pilot" ? Number(values.sample) : null;
    const body = { fields: columns.read(), instructions: values.instructions, budget: Number(values.budget), sample };
    for (const name of ["ask", "document", "model", "escalate", "sheet"])
      if (name in values) body[name] = values[name].trim() || null;
    for (const name of ["fill", "web", "verify", "semantic", "economy"])
      if (element.elements[name]) body[name] = name in values;
    await post(route`research/${standing.id}/run`, body);
    // A pilot's rows are scattered over the table, so they are shown by themselves.
    location.hash = addressOf(pathTo("research", standing.id), { show: sample && "unreviewed" });
  };
  const size = el(
    "label.tick",
    "Pilot of",
    el("input.short", { name: "sample", type: "number", min: 1, value: settings.sample ?? PILOT_ROWS, required: true }),
    "rows",
  );
  const element = form(
    submit,
    questionCard(files, settings, files.table || !standing.uploaded),
    card(
      "Columns to fill",
      "With none, each row gets one short answer. Adding a column later pays only for that column.",
      columns.element,
    ),
    sourcesCard(standing, files, settings),
    modelCard(files, settings),
    el(
      "div.buttons.last",
      size,
      el("button.primary", { value: "pilot" }, "Run a pilot"),
      el("button", { value: "all" }, "Run every row"),
    ),
  );
  return element;
}

export function setupView(view, signal, id) {
  const loaded = new AbortController();
  const above = link(["research"], {}, "Research");
  const load = async () => {
    const [standing, files] = await Promise.all([
      get(route`research/${id}`, {}, signal),
      get(route`research/${id}/files`, {}, signal),
    ]);
    const buttons = [
      standing.rows > 0 && el("a.button", { href: addressOf(pathTo("research", id)) }, "Back to the answers"),
      standing.uploaded && action("Delete…", () => deleteResearch(standing), "danger"),
    ];
    fill(
      view,
      heading({ title: standing.name, above, buttons }),
      !standing.rows && stepsBar(1),
      setupForm(standing, files),
    );
    loaded.abort();
  };
  view.classList.add("narrow");
  fill(view, loadingView());
  poll(AbortSignal.any([signal, loaded.signal]), load, (error) =>
    fill(view, heading({ title: "Research", above }), problemView(error)),
  );
}
