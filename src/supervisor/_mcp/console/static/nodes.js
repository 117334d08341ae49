// A fleet and its nodes.

import { el } from "./dom.js";
import { use } from "./feeds.js";
import { badge, code, empty, facts, notice, panel, table } from "./parts.js";

const TONES = { ready: "good", starting: "plain", unreachable: "warn" };

export function nodes() {
  return [panel("Nodes", use("status"), fleet)];
}

function fleet({ fleet, nodes = [] }) {
  if (!fleet)
    return empty("This runtime reports no fleet. ", code("serve --ray"), " gives it one.");
  const columns = [
    ["Node", (node) => node.name],
    ["State", (node) => badge(TONES[node.state] ?? "bad", node.state)],
    ["Workers", workers],
    ["Problems", problems, "wide"],
  ];
  return [
    fleet.problem && notice("bad", fleet.problem),
    facts({ Address: code(fleet.address), Lease: `${fleet.lease} s` }),
    nodes.length ? table(columns, nodes, (node) => node.name) : empty("No node has joined."),
  ];
}

function workers(node) {
  const lines = Object.entries(node.workers).map(([name, pid]) =>
    el("div", {}, `${name}, pid ${pid}`),
  );
  if (node.state === "unreachable") {
    return [
      el("div", { class: "muted" }, lines.length ? "Not known. Last seen:" : "Not known"),
      lines,
    ];
  }
  return lines.length ? lines : null;
}

function problems(node) {
  const ofPackages = Object.entries(node.problems).map(([name, why]) => `${name}: ${why}`);
  const texts = [node.reason, ...ofPackages].filter(Boolean);
  return texts.length ? texts.map((text) => el("div", { class: "reason" }, text)) : null;
}
