// The dialog that stands before every change.

import { explain } from "./api.js";
import { html, patch } from "./dom.js";
import { button, notice, toolbar } from "./parts.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} [subject] What the change is made to.
 * @property {string[]} effects What will happen.
 * @property {string} verb On the button that makes the change.
 * @property {boolean} [isFinal] It cannot be undone.
 * @property {(signature: {by: string, reason: string}) => Promise<void>} act
 */

const NAME = "onceflow.name";

/** @param {Question} question */
export function confirm({ title, subject, effects, verb, isFinal, act }) {
  const [by, reason] = [field("Your name", 100), field("Reason", 500)];
  by.input.value = sessionStorage.getItem(NAME) ?? "";
  const failure = html("div", { role: "alert" });
  const submit = html("button", { type: "submit", class: isFinal ? "danger" : "primary" }, verb);
  const dialog = document.createElement("dialog");

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    submit.toggleAttribute("disabled", true);
    sessionStorage.setItem(NAME, by.input.value);
    try {
      await act({ by: by.input.value, reason: reason.input.value });
      dialog.close();
    } catch (error) {
      patch(failure, html("div", {}, notice("bad", "That did not work.", explain(error))));
      submit.toggleAttribute("disabled", false);
      // It may have been closed meanwhile, and a failure must be seen.
      if (!dialog.open) open();
    }
  };
  const open = () => document.body.appendChild(dialog).showModal();

  dialog.setAttribute("aria-labelledby", "question");
  dialog.onclose = () => dialog.remove();
  dialog.append(
    html(
      "form",
      { onsubmit },
      html("h2", { id: "question" }, title),
      subject && html("blockquote", {}, subject),
      html("ul", {}, ...effects.map((effect) => html("li", {}, effect))),
      by.label,
      reason.label,
      failure,
      toolbar(
        button("Cancel", () => dialog.close()),
        submit,
      ),
    ),
  );
  open();
  (by.input.value ? reason : by).input.focus();
}

/**
 * @param {string} name
 * @param {number} maxLength
 */
function field(name, maxLength) {
  const input = Object.assign(document.createElement("input"), { required: true, pattern: ".*\\S.*", maxLength });
  return { input, label: html("label", {}, name, input) };
}
