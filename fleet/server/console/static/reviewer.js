// Approving, correcting and asking again: the buttons and keys that the console adds to the grid.

import { el, options } from "../page/dom.js";
import { post, route } from "./api.js";
import { form, labelled, showFailure, toast } from "./widgets.js";

const HINTS = {
  date: "As YYYY-MM-DD, YYYY-MM or YYYY.",
  list: "One on each line. Shift+Enter starts a line.",
  number: "A plain number.",
};

const canApprove = (cell) =>
  !["failed", "not attempted"].includes(cell.status) && (cell.review === "unreviewed" || cell.sources_changed);

function editorFor({ type, choices }, cell) {
  const listed = type === "yes/no" ? ["yes", "no"] : choices;
  if (listed.length)
    return el(
      "select",
      { name: "value" },
      options([["", "(blank)"], ...listed.map((each) => [each, each])], cell.text),
    );
  return el(
    "textarea",
    { name: "value", rows: type === "list" ? 3 : 1 },
    Array.isArray(cell.value) ? cell.value.join("\n") : cell.text,
  );
}

/** `standing()` gives the research job as it stands, and `onChange` is called after each review. */
export function reviewerOf(standing, onChange) {
  async function review(sheet, row, cell, action, value) {
    sheet.put(
      await post(route`research/${standing().id}/rows/${row.position}/review`, { field: cell.name, action, value }),
    );
    onChange();
  }

  function correct(sheet, row, cell) {
    const buttons = sheet.pane.querySelector(".review");
    if (!buttons) return sheet.pane.querySelector("[name=value]")?.focus();
    // In a form, columns of one name may differ in their choices, so any value is let through to the server.
    const [field, ...namesakes] = standing().fields.filter((each) => each.name === cell.name);
    const editor = editorFor(namesakes.length ? { type: "text", choices: [] } : field, cell);
    const close = () => (element.replaceWith(buttons), sheet.grid.element.focus({ preventScroll: true }), sheet.draw());
    const save = async ({ value }) => {
      const lines = value
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
      await review(sheet, row, cell, "correct", !lines.length ? null : field.type === "list" ? lines : value.trim());
      close();
    };
    const element = form(
      save,
      labelled("Your value", editor, HINTS[field.type]),
      el(
        "div.buttons",
        el("button.primary", "Save", el("kbd", "Enter")),
        el("button", { type: "button", onclick: close }, "Cancel"),
      ),
    );
    editor.onkeydown = (event) => {
      if (event.key === "Escape") (event.stopPropagation(), close());
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing)
        (event.preventDefault(), element.requestSubmit());
    };
    buttons.replaceWith(element);
    editor.focus();
    return editor.select?.();
  }

  async function askAgain(sheet, row, cell) {
    await review(sheet, row, cell, "ask_again");
    toast(
      ["paused", "cancelled"].includes(standing().status)
        ? "It will be asked when the job next runs."
        : "Asking again.",
    );
  }

  const commands = [
    { key: "A", label: "Approve", fits: canApprove, run: (...where) => review(...where, "approve") },
    { key: "C", label: "Correct", fits: () => true, run: correct },
    {
      key: "R",
      label: "Ask again",
      fits: (cell) => cell.review === "unreviewed" && cell.status !== "not attempted",
      run: askAgain,
    },
    {
      key: "U",
      label: "Undo review",
      fits: (cell) => cell.review !== "unreviewed",
      run: (...where) => review(...where, "withdraw"),
    },
  ];
  const press =
    ({ fits, run }) =>
    (sheet, row, cell) =>
      fits(cell) && run(sheet, row, cell);
  return {
    failed: showFailure,
    hints: commands.map(({ key, label }) => [key, label.toLowerCase()]),
    keys: Object.fromEntries(commands.map((command) => [command.key.toLowerCase(), press(command)])),
    actions(sheet, row, cell) {
      const button = ({ key, label }) =>
        el(
          key === "A" ? "button.primary" : "button",
          { type: "button", "aria-keyshortcuts": key, onclick: () => sheet.review(key.toLowerCase()) },
          label,
          el("kbd", key),
        );
      return el("div.buttons.review", commands.filter(({ fits }) => fits(cell)).map(button));
    },
  };
}
