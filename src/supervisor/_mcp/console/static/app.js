// The page's frame, and its one loop: at every event, and once a second, the whole page is drawn
// from the route and the feeds. A view is a function of those, and asks for its data with `use`.

import { TokenRefused, forgetToken, hasToken, keepToken } from "./api.js";
import { calls } from "./calls.js";
import { el, patch } from "./dom.js";
import { keepUsed, use } from "./feeds.js";
import { nodes } from "./nodes.js";
import { copyCommand, outcomes } from "./outcomes.js";
import { overview } from "./overview.js";
import { badge, code, notice } from "./parts.js";
import { processes } from "./processes.js";
import { currentRoute, linkTo, takeToken } from "./route.js";

const VIEWS = {
  overview: ["Overview", overview],
  calls: ["Calls", calls],
  processes: ["Processes", processes],
  nodes: ["Nodes", nodes],
  outcomes: ["Outcomes", outcomes],
};

let feeds = [];
let isPaused = false;
let wasRefused = false;

function draw() {
  if (feeds.some((feed) => feed.error instanceof TokenRefused)) {
    forgetToken();
    wasRefused = true;
  }
  patch(document.body, hasToken() ? page() : [tokenForm()]);
  feeds = keepUsed();
  for (const feed of feeds) {
    if (!document.hidden && feed.isDue(isPaused)) feed.refresh().then(draw);
  }
  document.body.toggleAttribute(
    "data-busy",
    feeds.some((feed) => feed.isBusy),
  );
}

function page() {
  const route = currentRoute();
  const name = Object.hasOwn(VIEWS, route.view) ? route.view : "overview";
  const [title, view] = VIEWS[name];
  document.title = `${title} · supervisor`;
  return [header(name), el("main", { "data-key": name }, view(route))];
}

function header(current) {
  const status = use("status");
  const { workspace, unknown, nodes = [] } = status.data ?? {};
  const alerts = {
    nodes: [nodes.filter((node) => node.state !== "ready").length, "not ready"],
    outcomes: [unknown, "unknown"],
  };
  const tab = ([name, [title]]) => {
    const [count, what] = alerts[name] ?? [];
    const attributes = {
      href: linkTo({ view: name, call: null }),
      "aria-current": name === current && "page",
    };
    return el(
      "a",
      attributes,
      title,
      count > 0 && badge("warn", [count, el("span", { class: "meaning" }, ` ${what}`)]),
    );
  };
  const button = (name, text) => el("button", { type: "button", name }, text);
  return el(
    "header",
    { class: "top" },
    el(
      "div",
      { class: "bar" },
      brand(),
      el("span", { class: "workspace", title: workspace }, workspace?.split("/").pop()),
      el("span", { role: "status" }, freshness(status)),
      button("pause", isPaused ? "Resume" : "Pause"),
      button("forget", "Sign out"),
    ),
    el("nav", { class: "tabs", "aria-label": "Views" }, Object.entries(VIEWS).map(tab)),
  );
}

function freshness(status) {
  if (status.error) return badge("bad", "No answer");
  if (!status.data) return badge("plain", "Connecting");
  if (isPaused) return badge("warn", "Paused");
  return status.isStale ? badge("warn", "Stale") : badge("good", "Live");
}

function brand() {
  return el("h1", {}, el("img", { src: "console/icon.svg", alt: "" }), "supervisor");
}

function tokenForm() {
  // The field has no name, so that no submission could put the token into a URL.
  const field = { id: "token", type: "password", autocomplete: "off", required: "", autofocus: "" };
  return el(
    "main",
    { class: "entrance", "data-key": "token" },
    el(
      "form",
      { class: "panel" },
      brand(),
      el("label", { for: "token" }, "Token"),
      el("input", field),
      el(
        "p",
        { class: "muted" },
        "It is in the file ",
        code("http.token"),
        " in the state folder.",
      ),
      el("div", { role: "alert" }, wasRefused && notice("bad", "The runtime refused that token.")),
      el("button", {}, "Open the console"),
    ),
  );
}

function signIn(token) {
  keepToken(token);
  wasRefused = false;
  feeds = keepUsed(); // none is in use, so all stop: a refusal of the old token may be on its way
}

function followAddress() {
  const token = takeToken();
  if (token) signIn(token);
  draw();
}

// The listeners are on the document, because `patch` does not carry any over.
document.addEventListener("click", async ({ target }) => {
  if (target.name === "pause") isPaused = !isPaused;
  else if (target.name === "forget") forgetToken();
  else if (target.name === "copy") await copyCommand(target);
  else return;
  draw();
});
document.addEventListener("change", ({ target }) => {
  if (target.name === "package") location.hash = linkTo({ package: target.value });
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(document.getElementById("token").value);
  draw();
});
document.addEventListener("visibilitychange", draw);
window.addEventListener("hashchange", followAddress);
setInterval(draw, 1000);
followAddress();
