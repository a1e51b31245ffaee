// The first step of a research job: its table and its documents.

import { el, fill, icon } from "../page/dom.js";
import { count } from "../page/format.js";
import { route } from "./api.js";
import { dropZone, sendFiles } from "./files.js";
import { form, heading, link, pathTo } from "./widgets.js";

const MOST_LISTED = 6;
const STEPS = ["Add files", "Define the columns", "Try a pilot, then run"];

export const stepsBar = (current) =>
  el(
    "ol.wizard",
    STEPS.map((name, index) => el("li", { "aria-current": index === current && "step" }, name)),
  );

/** With `drop`, each has a button that takes it off the list. */
export function fileList(names, drop) {
  const button = (name) =>
    el("button.bare", { type: "button", "aria-label": `Remove ${name}`, onclick: () => drop(name) }, icon("close"));
  const item = (name) => el("li", icon("file"), el("span.one-line", name), drop && button(name));
  const rest = names.length > MOST_LISTED && el("li.quiet", `and ${count(names.length - MOST_LISTED)} more`);
  return names.length > 0 && el("ul.files", names.slice(0, MOST_LISTED).map(item), rest);
}

function picker(part, zone) {
  const [chosen, list] = [new Map(), el("div")];
  const draw = () =>
    fill(
      list,
      fileList([...chosen.keys()], (name) => (chosen.delete(name), draw())),
    );
  const take = (files) => {
    if (!zone.multiple) chosen.clear();
    for (const each of zone.multiple ? files : files.slice(0, 1)) chosen.set(each.name, { ...each, part });
    draw();
  };
  return { element: el("div.stack", dropZone({ ...zone, take }), list), files: () => [...chosen.values()] };
}

export function uploadView(view) {
  const table = picker("table", {
    label: "Drop a table, or choose one",
    hint: "CSV, Excel or JSON Lines: questions, things to look up, or a form to fill. With no table, each document is a row.",
    accept: ".csv,.tsv,.txt,.xlsx,.xlsm,.jsonl,.ndjson,.json",
  });
  const documents = picker("documents", {
    label: "Drop documents or a folder, or choose some",
    hint: "PDF, Word, PowerPoint, Excel, email, HTML or text. With none, answers can come from the web.",
    multiple: true,
  });
  const progress = el("span.quiet", { role: "status" });
  const submit = async () => {
    const files = [...table.files(), ...documents.files()];
    if (!files.length) throw new Error("Add a table, documents or both.");
    const onProgress = (done, all) => fill(progress, `Uploading: ${count(done)} of ${count(all)} files…`);
    const sent = sendFiles(files, "research", ({ id }) => route`research/${id}/files`, onProgress);
    location.hash = pathTo("research", (await sent.finally(() => fill(progress))).id, "setup");
  };
  const card = (title, { element }) => el("section.card.padded.stack", el("h2", title), element);
  view.classList.add("narrow");
  fill(
    view,
    heading({ title: "New research", above: link(["research"], {}, "Research") }),
    stepsBar(0),
    form(
      submit,
      el("div.halves", card("Table", table), card("Documents", documents)),
      el("div.buttons.last", progress, el("button.primary", "Continue")),
    ),
  );
}
