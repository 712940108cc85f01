// Showing the page that the address names. A page is given its element, and a signal for when it is left.
import { get, go, query, refreshSession, selectionIn, session } from "./api.js";
import { button, empty, fill, h } from "./dom.js";
import { browse } from "./pages/browse.js";
import { compare } from "./pages/compare.js";
import { examples } from "./pages/examples.js";
import { gate } from "./pages/gate.js";
import { releases } from "./pages/releases.js";
import { audit, takeovers } from "./pages/reports.js";
import { search } from "./pages/search.js";
import { sql } from "./pages/sql.js";
import { watch } from "./pages/watch.js";
import { saving } from "./saving.js";
import { countWaiting, drawShell, markPage } from "./shell.js";

const PAGES = new Map([
  ...Object.entries({ "": home, queue: watch, episodes: browse, compare, gate, audit, takeovers, releases, sql }),
  ...Object.entries({ examples, search }),
]);
const main = document.getElementById("page");
let leave = new AbortController();

async function home(page, { signal }) {
  const selection = selectionIn(location.search);
  const { total } = await get("queue", { ...selection, limit: 0 }, signal);
  go(`/${total ? "queue" : "episodes"}${query(selection)}`, { replace: true });
}

function nowhere(page) {
  fill(page, empty("No page is here", h("a", { href: "/episodes" }, "Browse the episodes")));
}

async function route() {
  leave.abort();
  const { signal } = (leave = new AbortController());
  const [, name, ...rest] = location.pathname.split("/"),
    page = h(".page");
  fill(main, page);
  try {
    if (!session.store) await refreshSession().then(drawShell);
    else if (!session.episodes) await refreshSession();
    else refreshSession().catch(() => {}); // For the vocabulary, which the page need not wait for.
    markPage(name);
    if (name && (name !== "queue" || location.search)) countWaiting();
    const id = rest.length ? decodeURIComponent(rest.join("/")) : "";
    const show = name === "episodes" && id ? watch : (PAGES.get(name) ?? nowhere);
    await show(page, { name, id, signal });
  } catch (error) {
    if (signal.aborted) return;
    if (!error.status) console.warn(error);
    const ways = h("span.row", button("Try again", route), h("a.button", { href: "/episodes" }, "Browse the episodes"));
    fill(main, h(".page", empty("This page could not be shown", error.message, ways)));
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']:not([target])");
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.getAttribute("href"));
});
saving.addEventListener("saved", () => location.pathname.startsWith("/queue") || countWaiting());
addEventListener("popstate", route);
route();
