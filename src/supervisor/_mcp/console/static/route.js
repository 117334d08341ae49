// What is selected lives in the URL's fragment, so links, reloading and the Back button work.

const NAMES = ["view", "package", "span", "failed", "call"];

export function currentRoute() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(NAMES.map((name) => [name, given.get(name)]));
}

/** The link to the current route, with these changes. A null removes a part. */
export function linkTo(changes) {
  const parts = Object.entries({ ...currentRoute(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(parts)}`;
}

/** A token in the fragment, which is then removed from the address bar. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", linkTo({}).replace(/^#$/, location.pathname));
  return token;
}
