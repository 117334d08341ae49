// What is alive now: a tree for each generation.

import { el } from "./dom.js";
import { use } from "./feeds.js";
import { duration, mebibytes } from "./format.js";
import { badge, code, empty, note, notice, panel, table, version } from "./parts.js";

const DEEPEST = 12; // deeper rows say their depth, since more indenting would leave no room
const STATE_TONES = { active: "good", canary: "accent", unknown: "warn" };
const KIND_TONES = { worker: "accent", call: "accent", job: "accent", waiting: "warn" };

export function processes() {
  return [
    panel("Processes", use("processes"), ({ generations }) =>
      generations.length
        ? generations.map(generation)
        : empty("No worker is running. A package's worker starts with its first call."),
    ),
  ];
}

function generation(each) {
  const columns = [
    ["What", what, "wide"],
    ["PID", (row) => row.pid, "number"],
    ["Age", (row) => duration(row.age), "number"],
    ["CPU time", (row) => duration(row.cpu_time), "number"],
    ["Memory", (row) => row.rss && mebibytes(row.rss), "number"],
  ];
  const state = badge(STATE_TONES[each.state] ?? "plain", each.state);
  return el(
    "article",
    { class: "generation" },
    el("h3", {}, each.package, version(each.digest), state, each.node && `on ${each.node}`),
    each.rows.length > 0 && table(columns, each.rows),
    each.clipped && note("The rest is left out. ", code("supervisor ps"), " lists all."),
    each.node !== null && onNode(each),
  );
}

function onNode({ state, worker_pid }) {
  if (state === "unknown")
    return notice("warn", "The node did not answer, so what runs there is not known.");
  const worker = worker_pid ? `Its worker has the pid ${worker_pid} there. ` : "";
  return note(
    worker,
    "A node's processes cannot be seen from here, only its calls, commands and jobs.",
  );
}

function what({ kind, depth, text }) {
  return el(
    "div",
    { class: "branch" },
    Array.from({ length: Math.min(depth, DEEPEST) }, () => el("i", {})),
    depth > DEEPEST && badge("plain", `depth ${depth}`),
    kind !== "process" && badge(KIND_TONES[kind] ?? "plain", kind),
    code(text),
  );
}
