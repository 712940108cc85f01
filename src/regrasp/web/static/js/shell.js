// The bar at the top: pages, the state of saving, the reviewer's name and the theme.
import { chosenName, get, go, request, session } from "./api.js";
import { ask } from "./dialogs.js";
import { button, fill, h, iconButton, setting } from "./dom.js";
import { count, lastPart } from "./format.js";
import { EVERYWHERE, bindKeys, showKeys } from "./keys.js";
import { complain } from "./notices.js";
import { saving, settled, undo } from "./saving.js";

const PAGES = {
  queue: "Queue",
  episodes: "Episodes",
  gate: "Gate",
  audit: "Audit",
  takeovers: "Takeovers",
  releases: "Releases",
  sql: "SQL",
  examples: "Examples",
  search: "Search",
};
export const theme = setting("theme", "");
const waiting = h("span.count"),
  status = h("span.status", { role: "status" });

document.documentElement.style.colorScheme = theme.get();

function switchTheme() {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  theme.set(theme.get() && theme.get() !== usual ? "" : usual === "dark" ? "light" : "dark");
  document.documentElement.style.colorScheme = theme.get();
  dispatchEvent(new Event("themechange"));
}

async function rename() {
  const fields = [{ name: "name", label: "Name", value: session.reviewer, required: true, maxLength: 60 }];
  const answer = await ask("Who is reviewing?", fields, {
    note: "Your decisions are saved under this name, and it has a queue of its own.",
  });
  if (!answer?.name) return;
  await settled();
  const headers = { "X-Reviewer": encodeURIComponent(answer.name), "X-Shown-As": "" };
  await request("/api/session", { headers }).then(() => (chosenName.set(answer.name), location.reload()), complain);
}

export const showWaiting = (total) => (waiting.textContent = total ? count(total) : "");
export const countWaiting = () =>
  get("queue", { limit: 0 }).then(
    ({ total }) => showWaiting(total),
    () => {},
  );

export function markPage(name) {
  for (const link of document.querySelectorAll("#top nav a"))
    link.ariaCurrent = link.pathname === `/${name}` ? "page" : null;
  document.title = `${Object.hasOwn(PAGES, name) ? PAGES[name] : "Review"} · Regrasp`;
}

export function drawShell() {
  fill(
    document.getElementById("top"),
    h("a.brand", { href: "/", title: session.store }, h("img", { src: "/static/icon.svg", alt: "" }), "Regrasp"),
    h(
      "nav",
      Object.entries(PAGES).map(([name, title]) => h("a", { href: `/${name}` }, title, name === "queue" && waiting)),
    ),
    status,
    h("span.soft.store", { title: session.store }, lastPart(session.store)),
    button(session.reviewer, rename, {
      kind: "quiet.name",
      disabled: session.has_token,
      title: session.has_token ? "Your token's name" : "Change who is reviewing",
    }),
    iconButton("theme", "Light or dark", switchTheme),
    button("Keys", showKeys, { kind: "quiet", key: "?" }),
  );
  saving.addEventListener("state", ({ detail }) => {
    status.textContent = detail.waiting ? "Saving…" : detail.hasFailed ? "Not saved" : "Saved";
    status.className = `status ${detail.waiting ? "plain" : detail.hasFailed ? "bad" : "good"}`;
  });
  bindKeys(EVERYWHERE, [
    ["u Ctrl+z", "Undo your last decision", () => undo()],
    ...Object.entries(PAGES).map(([name, title], number) => [String(number + 1), title, () => go(`/${name}`)]),
    ["?", "These keys", showKeys],
  ]);
}
