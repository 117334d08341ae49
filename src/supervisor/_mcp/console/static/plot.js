// Calls and failures over time. Positions are percentages, so the plot fits any width and its text
// keeps its size.

import { el, svg } from "./dom.js";
import { use } from "./feeds.js";
import { counted, dayOf, minuteOf, moment, number, share } from "./format.js";
import { empty, link, note, notice, panel, table } from "./parts.js";
import { linkTo } from "./route.js";

// For each span, the minutes between the labels of its axis.
const SPANS = { "1h": 15, "6h": 120, "24h": 360, "7d": 2880 };
const DAY_MINUTES = 1440;
const THINNEST = 1.5; // percent, so that one failure among thousands of calls can be seen

export function activityPanel(route) {
  const span = Object.hasOwn(SPANS, route.span) ? route.span : "1h";
  const choices = Object.keys(SPANS).map((each) =>
    link(linkTo({ span: each }), each, each === span),
  );
  return panel(
    "Calls over time",
    use("activity", { package: route.package, span }),
    (data) => [dropped(data.dropped), activity(data, span, route.package)],
    el("nav", { class: "choices", "aria-label": "Time span" }, choices),
  );
}

function dropped(count) {
  const text =
    "could not be recorded, of any package and at any time, so some may be missing here.";
  return count > 0 && notice("warn", `${counted(count, "call")} ${text}`);
}

function activity(data, span, name) {
  if (data.kept_since === null) return empty("No calls are on record yet.");
  const bars = data.calls.map((calls, index) => {
    const start = data.start + index * data.step;
    return { start, calls, failures: data.failures[index], isWhole: start >= data.kept_since };
  });
  const calls = bars.reduce((sum, bar) => sum + bar.calls, 0);
  const failures = bars.reduce((sum, bar) => sum + bar.failures, 0);
  const key = (kind, ...text) => el("span", { class: `key ${kind}` }, text);
  const figure = (value) => el("b", {}, number(value));
  return [
    el(
      "p",
      { class: "legend" },
      key("calls", figure(calls), calls === 1 ? " call" : " calls", name && ` of ${name}`),
      key("failures", figure(failures), " failed", calls > 0 && ` (${share(failures, calls)})`),
      !bars[0].isWhole && key("unknown", `The record begins at ${moment(data.kept_since * 1000)}`),
    ),
    chart(bars, data, SPANS[span]),
    el(
      "details",
      {},
      el("summary", {}, "Show as a table"),
      note(
        `Calls that have ended, by the ${counted(data.step / 60, "minute")} in which they began.`,
      ),
      calls > 0 && barTable(bars),
    ),
  ];
}

function barTable(bars) {
  const atLeast = (bar, count) => `${bar.isWhole ? "" : "at least "}${number(count)}`;
  const columns = [
    ["From", (bar) => moment(bar.start * 1000)],
    ["Calls", (bar) => atLeast(bar, bar.calls), "number"],
    ["Failed", (bar) => atLeast(bar, bar.failures), "number"],
  ];
  return table(columns, bars.filter((bar) => bar.calls).reverse(), (bar) => bar.start);
}

function chart(bars, { start, step, kept_since }, labelMinutes) {
  const top = roundedUp(Math.max(...bars.map((bar) => bar.calls)));
  const across = (time) => (100 * (time - start)) / (step * bars.length);
  const width = 100 / bars.length;
  const level = (count) => {
    const y = `${100 - (100 * count) / top}%`;
    return [
      svg("line", { x1: 0, x2: "100%", y1: y, y2: y }),
      svg("text", { class: "count", x: -8, y }, count < 1e4 ? number(count) : `${count / 1000}k`),
    ];
  };
  const column = (bar) => {
    const place = { x: `${across(bar.start) + width * 0.12}%`, width: `${width * 0.76}%` };
    const rect = (kind, count) => {
      const height = count && Math.max((100 * count) / top, THINNEST);
      return svg("rect", { class: kind, ...place, y: `${100 - height}%`, height: `${height}%` });
    };
    const counts = `${counted(bar.calls, "call")} on record, ${number(bar.failures)} failed`;
    return svg(
      "g",
      {},
      svg("title", {}, `From ${moment(bar.start * 1000)}: ${counts}`),
      rect("target", top),
      rect("calls", bar.calls),
      rect("failures", bar.failures),
    );
  };
  const label = (time) => {
    const text = (labelMinutes < DAY_MINUTES ? minuteOf : dayOf)(time * 1000);
    return svg("text", { class: "time", x: `${across(time)}%`, y: "100%", dy: 18 }, text);
  };
  const unknown = Math.min(Math.max(across(kept_since), 0), 100);
  return el(
    "div",
    { class: "plot" },
    svg(
      "svg",
      {
        role: "img",
        "aria-label": "Calls and failures over time. The table below has the figures.",
      },
      svg("rect", { class: "unknown", width: `${unknown}%`, height: "100%" }),
      [0, top / 2, top].map(level),
      bars.map(column),
      roundTimes(start, start + step * bars.length, labelMinutes * 60).map(label),
    ),
  );
}

/** The top of the axis: a round number whose half is whole too. */
function roundedUp(count) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(count, 1)));
  const tops = [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((each) => each * unit);
  return tops.find((top) => top >= count && top % 2 === 0);
}

/** The multiples of `step` in the reader's time zone, from `start` to `end`. */
function roundTimes(start, end, step) {
  const offset = new Date().getTimezoneOffset() * 60;
  const times = [];
  for (let time = Math.ceil((start - offset) / step) * step + offset; time < end; time += step) {
    times.push(time);
  }
  return times;
}
