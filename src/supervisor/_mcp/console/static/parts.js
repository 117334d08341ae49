// The pieces that the views are made of.

import { el } from "./dom.js";
import { moment } from "./format.js";

/** A titled section that shows `draw(feed.data)`, or else why it cannot, and marks stale data. */
export function panel(title, feed, draw, tools = null) {
  const { data, error, isStale } = feed;
  const attributes = { "data-key": title, "aria-label": title };
  return el(
    "section",
    { ...attributes, class: isStale ? "panel stale" : "panel" },
    el("header", {}, el("h2", {}, title), tools),
    isStale &&
      notice("warn", el("b", {}, "Stale."), ` As of ${moment(feed.askedAt)}. `, error?.message),
    !data && (error ? notice("bad", error.message) : empty("Loading…")),
    data && el("div", { class: "body" }, draw(data)),
  );
}

export const notice = (tone, ...text) => el("p", { class: `notice ${tone}` }, text);
export const empty = (...text) => el("p", { class: "empty" }, text);
export const note = (...text) => el("p", { class: "note" }, text);
export const badge = (tone, text) => el("span", { class: `badge ${tone}` }, text);
export const code = (text) => el("code", {}, text);
export const version = (digest) => digest && el("code", { title: digest }, digest.slice(0, 12));
export const time = (at) => el("time", { datetime: at, title: at }, moment(at));

export function link(href, text, isCurrent = false) {
  return el("a", { href, "aria-current": isCurrent && "true" }, text);
}

/** A column is [heading, the cell of an item, its class]. A cell with nothing in it gets a dash. */
export function table(columns, items, keyOf = () => null) {
  const shown = columns.filter(Boolean);
  const heading = ([text, , kind]) => el("th", { scope: "col", class: kind }, text);
  const dash = () => el("span", { class: "muted" }, "–");
  const row = (item) =>
    el(
      "tr",
      { "data-key": keyOf(item) },
      shown.map(([, cell, kind]) => el("td", { class: kind }, cell(item) ?? dash())),
    );
  const head = el("thead", {}, el("tr", {}, shown.map(heading)));
  return el("div", { class: "scroll" }, el("table", {}, head, el("tbody", {}, items.map(row))));
}

/** A list of names and values, without those that have no value. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value != null);
  const pair = ([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value));
  return el("dl", { class: "facts" }, given.map(pair));
}
