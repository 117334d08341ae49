// Keyed calls whose outcome is unknown, and the commands that settle each.

import { el } from "./dom.js";
import { use } from "./feeds.js";
import { counted } from "./format.js";
import { code, empty, facts, note, panel, time, version } from "./parts.js";

let copied = null; // the command that the reader put on the clipboard last

export function outcomes() {
  return [panel("Unknown outcomes", use("operations"), operations)];
}

function operations({ unknown, left_out, running }) {
  return [
    unknown.length
      ? note(
          "Find out whether each call took effect. Then run one of its commands on the runtime's machine.",
        )
      : empty("No keyed call has an unknown outcome."),
    unknown.map(operation),
    left_out > 0 &&
      note(
        `Not shown: ${counted(left_out, "later call")}. `,
        code("supervisor operations"),
        " lists all.",
      ),
    running > 0 && note(`Still running: ${counted(running, "keyed call")}.`),
  ];
}

function operation(each) {
  return el(
    "article",
    { class: "operation", "data-key": each.key },
    el("h3", {}, code(each.key)),
    facts({
      Tool: each.tool,
      Version: version(each.digest),
      Since: time(each.at),
      "Unknown because": each.reason,
      Arguments: code(each.arguments),
    }),
    command(
      "If it took effect, with the value that a repeat is to give in place of null",
      each.if_done,
    ),
    command("If it had no effect, so that a repeat runs the tool", each.if_not_done),
  );
}

function command(when, line) {
  const button = el(
    "button",
    { type: "button", name: "copy" },
    line === copied ? "Copied" : "Copy",
  );
  return el(
    "div",
    { class: "command", role: "group", "aria-label": when },
    el("p", { class: "muted" }, when),
    el("pre", {}, line),
    button,
  );
}

export async function copyCommand(button) {
  const pre = button.parentNode.querySelector("pre");
  const line = pre.textContent;
  try {
    await navigator.clipboard.writeText(line);
    copied = line;
  } catch {
    // Browsers keep the clipboard from some pages. The reader can still copy a selection.
    getSelection().selectAllChildren(pre);
  }
}
