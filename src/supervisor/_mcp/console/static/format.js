// Numbers and times as text. Times are in the reader's own zone.

const formatter = (options) => new Intl.DateTimeFormat("en-GB", options).format;
const MINUTE = { hour: "2-digit", minute: "2-digit" };
const DAY = { day: "numeric", month: "short" };

export const minuteOf = formatter(MINUTE);
export const dayOf = formatter(DAY);
const secondOf = formatter({ ...MINUTE, second: "2-digit" });
const dateOf = formatter({ ...DAY, year: "numeric" });

/** With its date, unless that is today. */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? secondOf(date) : `${dateOf(date)}, ${secondOf(date)}`;
}

export const number = (value) => value.toLocaleString("en-GB");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const mebibytes = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

/** Some never rounds to none, and most never rounds to all. */
export function share(part, whole) {
  if (part === 0 || part === whole) return part ? "100%" : "0%";
  const percent = (100 * part) / whole;
  if (percent < 0.1) return "<0.1%";
  return percent > 99.9 ? ">99.9%" : `${percent.toFixed(1)}%`;
}

export function duration(seconds) {
  if (seconds == null) return null;
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.1 ? 1 : 0)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
