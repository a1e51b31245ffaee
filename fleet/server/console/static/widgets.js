// The parts that several of the console's views have.

import { addressOf } from "../page/address.js";
import { el, empty, fill, notice, options } from "../page/dom.js";
import { ago, moment } from "../page/format.js";
import { Lost, Refusal } from "./api.js";

const TOAST_MS = 6000;
export const toasts = el("div.toasts", { role: "status" });

/** The token's tenant, and where Flower and Jaeger are: what `GET /v1/about` gives. */
export const server = {};

export function toast(message, status = "done") {
  const shown = notice(status, message);
  fill(toasts, shown);
  setTimeout(() => shown.remove(), TOAST_MS);
}

export function showFailure(error) {
  if (error.name === "AbortError") return;
  toast(error instanceof Lost ? `${error.message} Check whether this took effect.` : error.message, "failed");
  if (!(error instanceof Lost || error instanceof Refusal)) reportError(error);
}

/** A button that is not pressed twice while its action runs, and shows why the action failed. */
export function action(label, run, kind = "") {
  const onclick = async ({ currentTarget: button }) => {
    if (button.busy) return;
    button.busy = true;
    await Promise.resolve().then(run).catch(showFailure);
    button.busy = false;
  };
  return el("button", { type: "button", class: kind || null, "data-key": label, onclick }, label);
}

/** A form that keeps what was typed when `submit(values, button)` fails, and shows the cause above its last child. */
export function form(submit, ...children) {
  const problem = el("div.problem", { role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await submit(Object.fromEntries(new FormData(element)), event.submitter?.value);
    } catch (error) {
      fill(problem, notice("failed", error.message));
    }
    element.ariaBusy = null;
  };
  const element = el("form", { onsubmit }, children.slice(0, -1), problem, children.at(-1));
  return element;
}

/** A dialog. It gives what `submit(values)` gives, or undefined if the person thinks better of it. */
export function ask({ title, body, confirm, danger = false, submit }) {
  return new Promise((resolve) => {
    const back = el("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Go back");
    const buttons = el("div.buttons.last", back, el(danger ? "button.primary.danger" : "button.primary", confirm));
    const done = async (values) => {
      resolve((await submit(values)) ?? true);
      dialog.close();
    };
    const onclose = () => (dialog.remove(), resolve());
    const dialog = el("dialog", { "aria-label": title, onclose }, form(done, el("h2", title), body, buttons));
    document.body.append(dialog);
    dialog.showModal();
  });
}

export const labelled = (label, control, hint) =>
  el("label.field", el("span", label), control, hint && el("span.quiet", hint));

export const tick = (label, name, checked) => el("label.tick", el("input", { type: "checkbox", name, checked }), label);

export const choice = (name, label, choices, chosen) =>
  el("select", { name, "aria-label": label }, options(choices, chosen));

export const budgetInput = (value, more = {}) =>
  el("input", { name: "budget", type: "number", min: 0.000001, step: "any", value, ...more });

export const when = (time) => (time ? el("time", { datetime: time, title: moment(time) }, ago(time)) : "–");

export const uniqueId = () =>
  [...crypto.getRandomValues(new Uint8Array(10))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export const pathTo = (...parts) => `/${parts.map(encodeURIComponent).join("/")}`;

export const link = (parts, params, ...children) => el("a", { href: addressOf(pathTo(...parts), params) }, children);

export function heading({ title, above, beside, below, buttons }) {
  document.title = `${title} · Fleet`;
  const name = el("div", above && el("p.quiet", above), el("h1", title, beside), below && el("p.quiet", below));
  return el("header.title", name, el("div.buttons", buttons));
}

/** `columns` are `[name, cell(item), class]`. On a phone, each item becomes a card. */
export function table(label, columns, items) {
  const head = el(
    "tr",
    columns.map(([name, , kind]) => el("th", { scope: "col", class: kind }, name)),
  );
  const cells = (item) => columns.map(([name, cell, kind]) => el("td", { class: kind, "data-name": name }, cell(item)));
  const rows = items.map((item) => el("tr", { "data-key": item.id ?? item.name }, cells(item)));
  return el("table.list", { "aria-label": label }, el("thead", head), el("tbody", rows));
}

export function problemView(error) {
  if (!(error instanceof Refusal)) reportError(error);
  return el("div.card", empty(error.status === 404 ? "Not found" : "This could not be loaded", el("p", error.message)));
}

export const loadingView = () => el("div.card", el("div.empty", { role: "status" }, "Loading…"));
