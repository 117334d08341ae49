// The latest calls, and the commands of the one that is selected.

import { el } from "./dom.js";
import { use } from "./feeds.js";
import { counted, duration, number } from "./format.js";
import { badge, code, empty, facts, link, note, panel, table, time, version } from "./parts.js";
import { activityPanel } from "./plot.js";
import { linkTo } from "./route.js";

export function calls(route) {
  const feed = use("calls", { package: route.package, failed: route.failed && "1" });
  return [
    activityPanel(route),
    el(
      "div",
      { class: "split" },
      panel("Latest calls", feed, (data) => list(data, route), filters(route)),
      route.call &&
        panel(
          "Selected call",
          use("call", { id: route.call }, { isFixed: true }),
          details,
          link(linkTo({ call: null }), "Close"),
        ),
    ),
  ];
}

function filters(route) {
  // The selected one may have been removed since.
  const names = new Set([...Object.keys(use("status").data?.packages ?? {}), route.package ?? ""]);
  const option = (name, text) =>
    el("option", { value: name, "data-key": name, selected: name === route.package && "" }, text);
  return el(
    "div",
    { class: "tools" },
    el(
      "select",
      { name: "package", "aria-label": "Package" },
      option("", "All packages"),
      [...names].filter(Boolean).map((name) => option(name, name)),
    ),
    el(
      "nav",
      { class: "choices", "aria-label": "Outcome" },
      link(linkTo({ failed: null }), "All", !route.failed),
      link(linkTo({ failed: "1" }), "Failed", Boolean(route.failed)),
    ),
  );
}

function list({ calls, clipped }, route) {
  if (!calls.length) return empty(`No ${route.failed ? "failed " : ""}calls are on record.`);
  const tool = (call) =>
    link(linkTo({ call: call.id }), call.tool || "(no name)", call.id === route.call);
  const columns = [
    ["Began", (call) => time(call.at)],
    ["Tool", tool],
    ["Outcome", outcome],
    ["Took", (call) => duration(call.duration), "number"],
    !route.call && ["Version", (call) => version(call.digest)],
    !route.call && calls.some((call) => call.node) && ["Node", (call) => call.node],
    !route.call && ["Commands", programs, "wide"],
  ];
  return [
    table(columns, calls, (call) => call.id),
    clipped &&
      note(`Only the latest ${calls.length} are shown. `, code("supervisor calls"), " lists more."),
  ];
}

function outcome(call) {
  return [
    call.error === null ? badge("good", "ok") : badge("bad", failure(call.error)),
    call.replayed && badge("plain", "replayed"),
  ];
}

/** A tool can raise any code, and none may pass for a success. */
const failure = (error) => (/^[A-Z_]{3,}$/.test(error) ? error : `failed: ${error}`);

function programs(call) {
  const more = call.command_count - call.programs.length;
  if (!call.command_count) return null;
  return [code(call.programs.join(", ")), more > 0 && ` and ${number(more)} more`];
}

function details(call) {
  const leftOut = call.commands_left_out;
  const columns = [
    ["Command", (command) => code(command.line), "wide"],
    ["Ended", ending],
    ["Took", (command) => duration(command.duration), "number"],
  ];
  return [
    facts({
      Tool: call.tool,
      Outcome: outcome(call),
      Began: time(call.at),
      Took: duration(call.duration),
      Version: version(call.digest) ?? "It reached none.",
      Caller: call.caller,
      Node: call.node,
      ID: code(call.id),
      Arguments: call.arguments && code(call.arguments),
    }),
    call.commands.length ? table(columns, call.commands) : empty("It asked for no command."),
    leftOut > 0 && note(`The record leaves out ${counted(leftOut, "more command")}.`),
    !call.arguments &&
      note("Arguments are recorded only under ", code("serve --record-arguments"), "."),
  ];
}

function ending({ ended, code }) {
  if (ended === null) return badge("plain", "outlived the call");
  const text = code === null ? ended : `${ended} ${code}`;
  return badge(ended === "exited" && code === 0 ? "good" : "bad", text);
}
