// The packages, their canaries, and the history of the one that is selected.

import { el } from "./dom.js";
import { use } from "./feeds.js";
import { counted, duration, number, share } from "./format.js";
import { badge, code, empty, link, note, panel, table, time, version } from "./parts.js";
import { activityPanel } from "./plot.js";
import { linkTo } from "./route.js";

const STATE_TONES = { running: "good", unavailable: "bad" };
const BAD_EVENTS = /rejected|crashed|unavailable|withdrawn|failed|untrusted/;

export function overview(route) {
  const status = use("status");
  const everything = route.package && link(linkTo({ package: null }), "Select none");
  const onTrial = Object.entries(status.data?.packages ?? {}).filter(([, each]) => each.canary);
  return [
    activityPanel(route),
    onTrial.length > 0 && panel("Canaries", status, () => onTrial.map(canary)),
    panel("Packages", status, (data) => packages(data, route.package), everything),
    route.package &&
      panel(`History of ${route.package}`, use("history", { package: route.package }), events),
  ];
}

function packages(status, selected) {
  const items = Object.entries(status.packages).map(([name, each]) => ({ name, ...each }));
  if (!items.length)
    return empty("There are no packages. Write one with ", code("supervisor new"), ".");
  const name = (each) => link(linkTo({ package: each.name }), each.name, each.name === selected);
  const failures = ({ recent }) =>
    el("span", { class: recent.failures > 0 && "bad" }, number(recent.failures));
  const columns = [
    ["Package", name],
    ["State", (each) => state(each, status.holds)],
    ["Active version", (each) => version(each.digest)],
    ["Calls", (each) => number(each.recent.calls), "number"],
    ["Failed", failures, "number"],
    ["Median", (each) => duration(each.recent.median), "number"],
    ["P95", (each) => duration(each.recent.p95), "number"],
  ];
  return [
    table(columns, items, (each) => each.name),
    note("The figures cover each package's calls of the last hour, up to the latest 1,000."),
  ];
}

function state(each, holds) {
  const hold = holds.find((hold) => hold.state === "held" && hold.packages.includes(each.name));
  return [
    badge(STATE_TONES[each.state] ?? "plain", each.state),
    each.canary && badge("accent", "canary"),
    hold && badge("warn", `held by ${hold.holder}`),
    each.reason && el("div", { class: "reason" }, each.reason),
  ];
}

function canary([name, { digest, canary }]) {
  const good = canary.calls - canary.failures;
  const record = (role, digest, calls, failures) => ({ role, digest, calls, failures });
  const columns = [
    ["Role", (each) => each.role],
    ["Version", (each) => version(each.digest)],
    ["Counted", (each) => number(each.calls), "number"],
    ["Failed", (each) => number(each.failures), "number"],
    ["Rate", (each) => (each.calls ? share(each.failures, each.calls) : null), "number"],
  ];
  return el(
    "article",
    { class: "canary", "data-key": name },
    el(
      "div",
      {},
      el("h3", {}, name, badge("accent", `${canary.percent}% share`)),
      el("progress", {
        value: good,
        max: canary.canary_calls,
        "aria-label": `Good calls of ${name}`,
      }),
      el(
        "p",
        { class: "muted" },
        `${number(good)} of the ${counted(canary.canary_calls, "good call")} that it needs.`,
        good >= canary.canary_calls && " It is not promoted yet, and the log of serve says why.",
      ),
    ),
    table(columns, [
      record("Canary", canary.digest, canary.calls, canary.failures),
      record("Incumbent", digest, canary.incumbent_calls, canary.incumbent_failures),
    ]),
  );
}

function events({ events, clipped }) {
  const tone = (kind) => (BAD_EVENTS.test(kind) ? "bad" : kind === "promoted" ? "good" : "plain");
  const columns = [
    ["At", (each) => time(each.at)],
    ["Event", (each) => badge(tone(each.kind), each.kind)],
    ["Version", (each) => version(each.digest)],
    ["Previous", (each) => version(each.previous)],
    ["By", (each) => each.actor],
    ["Reason", (each) => each.reason && el("div", { class: "reason" }, each.reason), "wide"],
  ];
  return [
    events.length > 0 && table(columns, events, (each) => each.id),
    !events.length && !clipped && empty("Nothing has happened to it yet."),
    clipped && note("Only the latest events are shown. ", code("supervisor history"), " has all."),
  ];
}
