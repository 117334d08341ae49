// Keeps the data on the page fresh.
//
// A feed follows one URL, and a reply goes only to the feed that asked for it. A new selection has
// a new URL, and so a new feed. That is why a late reply cannot overwrite a newer selection.

import { get } from "./api.js";

const REST_MS = 2500; // the page looks once a second, so a quick feed is refreshed every 3 s
const STALE_AFTER_MS = 10_000;

class Feed {
  data = null;
  error = null; // of the latest request
  askedAt = 0; // for `data`, which is at least that recent
  isBusy = false;
  #endedAt = -Infinity;
  #stopper = new AbortController();

  constructor(path, isFixed) {
    this.path = path;
    this.isFixed = isFixed;
  }

  get isStale() {
    // By the wall clock, since the other one stands still while the machine sleeps.
    const isOld = !this.isFixed && Date.now() - this.askedAt > STALE_AFTER_MS;
    return this.data !== null && (this.error !== null || isOld);
  }

  isDue(isPaused) {
    if (this.isBusy || (this.data && (this.isFixed || isPaused))) return false;
    return performance.now() - this.#endedAt >= REST_MS;
  }

  async refresh() {
    const askedAt = Date.now();
    this.isBusy = true;
    try {
      this.data = await get(this.path, this.#stopper.signal);
      this.askedAt = askedAt;
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.isBusy = false;
    this.#endedAt = performance.now();
  }

  stop() {
    this.#stopper.abort();
  }
}

let feeds = new Map();
let used = new Map();

/** The feed of `/api/NAME`, for a view that is being drawn. One that `isFixed` is read once. */
export function use(name, query = {}, { isFixed = false } = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const path = `api/${name}?${new URLSearchParams(given)}`;
  used.set(path, used.get(path) ?? feeds.get(path) ?? new Feed(path, isFixed));
  return used.get(path);
}

/** Stops the feeds that have not been used since the last time, and returns the others. */
export function keepUsed() {
  for (const [path, feed] of feeds) {
    if (!used.has(path)) feed.stop();
  }
  [feeds, used] = [used, new Map()];
  return [...feeds.values()];
}
