// The list of episodes. Its address holds its filters, order, page and view.
import { get, isNarrowed, query, selectionIn, session } from "../api.js";
import { FACET_VALUES, askFilter, chips, facetKeys, facets } from "../browse/filters.js";
import { episodeGrid, episodeTable } from "../browse/listing.js";
import { Ticks } from "../browse/ticking.js";
import { button, empty, emptyStore, fill, h, iconButton, problem } from "../dom.js";
import { clamp, count, countOf } from "../format.js";
import { bindKeys } from "../keys.js";
import { complain } from "../notices.js";
import { saving } from "../saving.js";
import { createRelease } from "./releases.js";

const TYPING_MS = 200;
const NOTHING = { f: [], q: "", where: "", like: "" };

export async function browse(page, { signal }) {
  const parameters = new URLSearchParams(location.search),
    ticks = new Ticks(signal);
  let selection = selectionIn(location.search),
    isGrid = parameters.get("view") === "grid";
  let number = Math.max(parseInt(parameters.get("page")) || 1, 1),
    pages = 1;
  let keys = await get("keys", {}, signal),
    loading = new AbortController(),
    typing;

  const side = h("aside.facets", { "aria-label": "Filters" }),
    results = h(".results"),
    applied = h(".row.applied"),
    tools = h(".row.end"),
    paging = h("footer.row");
  const search = h("input", {
    type: "search",
    placeholder: "Search tasks, sources, numbers and IDs",
    "aria-label": "Search",
    value: selection.q,
  });
  const where = h("input.code", {
    placeholder: "outcome = 'failure' AND duration_s > 20",
    "aria-label": "SQL condition",
    value: selection.where,
    spellcheck: false,
  });
  const whereForm = h(
    "form.row.where",
    { hidden: !selection.where, onsubmit: (event) => (event.preventDefault(), change({ where: where.value.trim() })) },
    h("code.soft", "WHERE"),
    where,
    h("button", "Apply"),
  );
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || change({ q: search.value.trim() }, { replace: true }), TYPING_MS);
  });

  function move({ replace = false, keepsFacets = true } = {}) {
    const address = `/episodes${query({ ...selection, view: isGrid ? "grid" : "", page: number > 1 ? number : "" })}`;
    history[replace ? "replaceState" : "pushState"](null, "", address);
    results.scrollTop = 0;
    return load(keepsFacets);
  }

  function change(changes, options = {}) {
    [selection, number] = [{ ...selection, ...changes }, 1];
    if (changes === NOTHING) search.value = where.value = "";
    ticks.changeTo(selection);
    move({ ...options, keepsFacets: "sort" in changes });
  }

  function turn(by) {
    if (number + by < 1 || number + by > pages) return;
    number += by;
    move();
  }

  function setView(asGrid) {
    [isGrid, number] = [asGrid, 1];
    move();
  }

  function showWhere() {
    whereForm.hidden = !whereForm.hidden && !selection.where;
    where.focus();
  }

  async function reload() {
    keys = await get("keys", {}, signal);
    await load();
  }

  async function addFilter(key) {
    const filter = await askFilter(selection, keys, key).catch((error) => void complain(error));
    if (filter && !selection.f.includes(filter)) change({ f: [...selection.f, filter] });
  }

  function nothingFound(total) {
    if (!session.episodes) return emptyStore();
    if (total)
      return empty(
        "This page is past the end",
        button("To the first page", () => change({})),
      );
    return empty(
      "No episode matches",
      "Take a filter away, or widen the search.",
      button("Clear all filters", () => change(NOTHING)),
    );
  }

  function draw(listed, size) {
    const { total, episodes } = listed;
    const link = ({ id }, ...content) =>
      h("a", { href: `/episodes/${id}${query(selection)}`, "data-focus": id }, content);
    ticks.start(selection, listed);
    const parts = { selection, keys, change, link, tick: (episode) => ticks.box(episode), tickAll: ticks.all },
      first = (number - 1) * size;
    pages = Math.max(Math.ceil(total / size), 1);
    fill(results, episodes.length ? (isGrid ? episodeGrid : episodeTable)(episodes, parts) : nothingFound(total));
    fill(
      paging,
      h("b.total", countOf(total, "episode")),
      pages > 1 &&
        h(
          ".row.end",
          h("span.time", `${count(first + 1)}–${count(first + episodes.length)}`),
          iconButton("left", "Previous page (P)", () => turn(-1), { disabled: number <= 1 }),
          iconButton("right", "Next page (N)", () => turn(1), { disabled: number >= pages }),
        ),
    );
    ticks.draw();
  }

  async function load(keepsFacets = false) {
    loading.abort();
    loading = new AbortController();
    const stop = AbortSignal.any([signal, loading.signal]),
      size = isGrid ? 60 : 100;
    fill(
      applied,
      chips(selection, change),
      isNarrowed(selection) && button("Clear", () => change(NOTHING), { kind: "link" }),
    );
    fill(
      tools,
      h(
        "a.button",
        { href: `/queue${query({ ...selection, sort: "" })}`, title: "Your queue, within these filters" },
        "Review these",
      ),
      button("Release…", () => createRelease(selection)),
      h(
        ".segments",
        iconButton("table", "Table (G)", () => setView(false), { "aria-pressed": String(!isGrid) }),
        iconButton("grid", "Grid (G)", () => setView(true), { "aria-pressed": String(isGrid) }),
      ),
    );
    results.ariaBusy = "true";
    try {
      draw(await get("episodes", { ...selection, limit: size, offset: (number - 1) * size }, stop), size);
      results.ariaBusy = null;
      if (keepsFacets && side.dataset.of === query({ ...selection, sort: "" })) return;
      const counted = await get("values", { ...selection, key: facetKeys(keys), limit: FACET_VALUES + 1 }, stop);
      fill(side, facets(counted, selection, change, addFilter)).dataset.of = query({ ...selection, sort: "" });
    } catch (error) {
      if (stop.aborted) return;
      ticks.stop();
      fill(results, problem(error)).ariaBusy = null;
      fill(paging);
    }
  }

  /** Up and down go by rows, which in the grid hold several episodes. */
  function focusBy(steps, byRows) {
    const links = [...results.querySelectorAll(".item a")],
      top = (link) => link.closest(".item").offsetTop;
    const current = links.findIndex((link) => link.closest(".item").contains(document.activeElement));
    const perRow = byRows ? links.filter((link) => top(link) === top(links[0])).length : 1;
    links[current < 0 ? 0 : clamp(current + steps * perRow, 0, links.length - 1)]?.focus();
  }

  bindKeys(
    "List",
    [
      ["j ArrowDown", "Down", () => focusBy(1, true)],
      ["k ArrowUp", "Up", () => focusBy(-1, true)],
      ["ArrowLeft ArrowRight", "Across the grid", ({ key }) => focusBy(key === "ArrowLeft" ? -1 : 1)],
      ["/", "Search", () => search.focus()],
      ["+ =", "Add a filter", () => addFilter()],
      ["q", "Filter with SQL", showWhere],
      ["g", "Table or grid", () => setView(!isGrid)],
      ["n", "Next page", () => turn(1)],
      ["p", "Previous page", () => turn(-1)],
    ],
    signal,
  );
  saving.addEventListener("saved", () => reload().catch(complain), { signal });
  saving.addEventListener("failed", ({ detail }) => detail.isRefused && reload().catch(complain), { signal });
  const toolbar = h(
    ".row.toolbar",
    search,
    button("Filter", () => addFilter(), { key: "+" }),
    button("SQL", showWhere, { key: "Q" }),
    tools,
  );
  fill(page, h(".browse", h(".list", toolbar, whereForm, applied, results, ticks.bar, paging), side));
  await load();
}
