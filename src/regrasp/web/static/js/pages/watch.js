// Watching and deciding, through the queue or through a list.
import { go, isNarrowed, query, refreshSession, selectionIn, session } from "../api.js";
import { button, empty, emptyStore, fill, h, iconButton } from "../dom.js";
import { countOf, length, named, tag, verdictTag } from "../format.js";
import { bindKeys, whileBusy } from "../keys.js";
import { complain, notify } from "../notices.js";
import { saving } from "../saving.js";
import { decisionPanel } from "../watch/deciding.js";
import { details } from "../watch/details.js";
import { MOST_AHEAD, Shelf } from "../watch/loading.js";
import { List, Queue } from "../watch/playlists.js";
import { stage } from "../watch/stage.js";
import { autoplay } from "../watch/transport.js";
import { View } from "../watch/view.js";

const REFRESH_MS = 5000,
  MOST_URGENT = 3;
const REASONS = {
  assigned: ["assigned to you", "phase", "Someone put it in your queue"],
  disputed: ["reviewers disagree", "human", "Your word can settle it"],
  model: ["a model asks", "model", "A model wants a person to look at it"],
  spot_check: ["spot check", "phase", "One of a sample of passed episodes, to measure what the gate misses"],
};

async function copyLink({ episode, clock }) {
  const link = `${location.origin}/episodes/${episode.id}${query({ t: clock.time ? clock.edge(clock.frame) : null })}`;
  const isCopied = await navigator.clipboard?.writeText(link).then(
    () => true,
    () => false,
  );
  notify(isCopied ? "Copied a link to this moment" : link, { stays: !isCopied });
}

function heading(view, playlist, stepper) {
  const element = h("header.heading"),
    { id } = view.episode;
  const similar = `/episodes${query({ like: id, view: "grid" })}`,
    pair = `/compare${query({ a: id })}`;
  view.on("change", () => {
    const { title, facts } = view.episode,
      reason = REASONS[playlist.reason(id)];
    fill(
      element,
      h(
        ".row",
        named("h1", title, { "aria-label": title }),
        verdictTag(facts),
        facts.outcome && tag(facts.outcome),
        reason && tag(...reason),
        h("span.soft.time", length(facts.duration_s)),
      ),
      h(
        ".row.end",
        h("a.button.quiet", { href: similar }, "More like this"),
        h("a.button.quiet", { href: pair }, "Rank"),
        button("Copy link", () => copyLink(view), { kind: "quiet" }),
        stepper,
      ),
      button(h("span.clip", facts.task ?? h("i.soft", "No instruction")), () => view.edit("task", "Instruction"), {
        kind: "task",
        key: "E",
        title: facts.task ?? "Give the instruction",
      }),
    );
  });
  bindKeys(
    "This episode",
    [
      ["w", "More like this", () => go(similar)],
      ["v", "Rank it against another", () => go(pair)],
    ],
    view.signal,
  );
  return element;
}

function queueEnd({ state, selection }, back) {
  const again = h("a.button", { href: `/queue${query(selection)}` }, "Go through them again");
  const ways = h(
    "span.row",
    state.total > 0 && again,
    back && button("Back", back, { key: "P" }),
    h("a.button", { href: "/episodes" }, "Browse the episodes"),
    h("a.button", { href: "/gate" }, "See what the gate missed"),
  );
  if (!session.episodes) return emptyStore();
  if (state.total) return empty("That was the last", `You skipped ${countOf(state.total, "episode")}.`, ways);
  const work = state.decided ? `You have decided on ${countOf(state.decided, "episode")}. ` : "";
  return empty(
    "Your queue is clear",
    `${work}Nothing ${isNarrowed(selection) ? "that matches the filters " : ""}awaits you.`,
    ways,
  );
}

export async function watch(page, { name, id: first, signal }) {
  const playlist = new (name === "queue" ? Queue : List)(selectionIn(location.search), signal),
    shelf = new Shelf(signal);
  const stepper = h(".stepper");
  let view = null,
    closing = new AbortController();

  function drawStepper() {
    const id = view?.episode.id,
      list = `/episodes${query(playlist.selection)}`;
    fill(
      stepper,
      playlist.isQueue
        ? h("span.time", playlist.text)
        : h("a.time", { href: list, title: "Back to the list" }, playlist.text),
      playlist.isQueue &&
        isNarrowed(playlist.selection) &&
        h("a.tag.phase", { href: list, title: "See the filters" }, "filtered"),
      iconButton("left", "Previous (P)", () => turn("previous"), { disabled: !playlist.previous(id) }),
      button("Next", () => turn("next"), { key: "N", disabled: !playlist.isQueue && !playlist.next(id) }),
    );
  }

  const preload = (urgent) =>
    view && shelf.keep([view.episode.id, ...playlist.ahead(view.episode.id).slice(0, MOST_AHEAD)], urgent);

  async function lookAhead() {
    await playlist.update().catch(complain);
    drawStepper();
    preload();
  }

  function clear(address, replace) {
    closing.abort();
    closing = new AbortController();
    history[replace ? "replaceState" : "pushState"](null, "", address);
  }

  async function open(wanted, { replace = false, time = null, isOvertaken = () => false } = {}) {
    const loaded = await shelf.load(wanted),
      { id, title } = loaded.episode;
    if (signal.aborted || isOvertaken()) return;
    clear(playlist.address(id), replace);
    playlist.visit(id);
    const next = () => playlist.isQueue && turn("next");
    view = new View(loaded, {
      isSpotCheck: playlist.reason(id) === "spot_check",
      next,
      signal: AbortSignal.any([signal, closing.signal]),
    });
    document.title = `${title} · Regrasp`;
    drawStepper();
    const side = h("aside", decisionPanel(view), details(view));
    fill(page, h(".watch", { "data-episode": id }, h(".stage", heading(view, playlist, stepper), stage(view)), side));
    if (time !== null) view.clock.seek(time);
    preload(MOST_URGENT);
    view.onceWatched(() => {
      if (time === null && autoplay.get() && !view.clock.time) view.clock.play();
      if (!replace) view.refresh();
      preload();
      lookAhead();
    });
  }

  function finish(replace = false) {
    clear(playlist.address(), replace);
    view = null;
    fill(page, queueEnd(playlist, playlist.previous() && (() => turn("previous"))));
  }

  function turn(way) {
    if (page.ariaBusy) return;
    const id = view?.episode.id;
    return whileBusy(page, async (isOvertaken) => {
      if (!playlist[way](id)) await playlist.update();
      if (isOvertaken() || signal.aborted) return;
      if (playlist[way](id)) await open(playlist[way](id), { isOvertaken });
      else if (playlist.isQueue && way === "next") finish();
    }).catch(complain);
  }

  /** At once, and not when the undo is saved, because the next key is meant for that episode. */
  function goBack({ detail: { episode } }) {
    view?.marking.release();
    if (!episode) return;
    const show = (isOvertaken) => episode !== view?.episode.id && open(episode, { isOvertaken });
    whileBusy(page, show).catch(complain);
  }

  const isShown = (episode) => !episode || episode === view?.episode.id;
  const listeners = {
    undoing: goBack,
    saved({ detail: { episode, isUndo } }) {
      if (isShown(episode)) view?.refresh();
      if (isUndo) lookAhead();
    },
    failed({ detail: { episode, isRefused } }) {
      if (isShown(episode)) view?.marking.release();
      if (isShown(episode) && isRefused) view?.refresh();
    },
  };
  for (const [event, listener] of Object.entries(listeners)) saving.addEventListener(event, listener, { signal });
  const timer = setInterval(async () => {
    const { commit } = document.hidden ? {} : await refreshSession().catch(() => ({}));
    if (commit > view?.episode.commit) view.refresh();
    if (view || !commit || !playlist.isQueue) return;
    await playlist.update().catch(() => {});
    if (!view && playlist.next()) turn("next");
  }, REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  bindKeys(
    "Move",
    [
      ["n", "Next episode", () => turn("next")],
      ["p", "Previous episode", () => turn("previous")],
    ],
    signal,
  );

  if (playlist.isQueue) await playlist.update();
  const start = first || playlist.next(),
    time = parseFloat(new URLSearchParams(location.search).get("t"));
  if (start)
    await whileBusy(page, (isOvertaken) =>
      open(start, { replace: true, time: Number.isFinite(time) ? time : null, isOvertaken }),
    );
  else finish(true);
}
