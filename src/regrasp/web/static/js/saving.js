// Every write goes to the server through one queue, in the order in which it was made. It names its episodes and the
// commit that was on the screen. Nothing is shown as saved until the server says that it is.
import { go, post, session } from "./api.js";
import { setting } from "./dom.js";
import { words } from "./format.js";
import { notify } from "./notices.js";

/**
 * Fires "state" with the number of writes on their way, "undoing" as soon as an undo is asked for, and "saved" or
 * "failed" with each answer. The last three give the write's `episode`, if it has just one.
 */
export const saving = new EventTarget();

const MOST_KEPT = 200,
  STALE = 409;
const tell = (name, detail) => saving.dispatchEvent(new CustomEvent(name, { detail }));
const isUnsaved = () => document.querySelector(".notice.unsaved") !== null;
const remembered = () => setting(`undo.${session.store}.${session.reviewer}`, [], sessionStorage);
/** The notice of each write that failed. */
const failures = new Map();
/** This tab's commits, each with the `number` of the act that made it. */
const commits = [];
let line = Promise.resolve(),
  waiting = 0,
  acts = 0,
  writes;

/** This tab's writes that have not been undone, whether they are saved, on their way or failed. The newest is last. */
const undoable = () => (writes ??= remembered().get());
const forget = (write) => (writes = undoable().filter((one) => one !== write));

addEventListener("beforeunload", (event) => (waiting || isUnsaved()) && event.preventDefault());

export const settled = () => line;
export const isSaving = () => waiting > 0;

function inTurn(work) {
  tell("state", { waiting: ++waiting });
  line = line.then(work).finally(() => {
    tell("state", { waiting: --waiting, hasFailed: isUnsaved() });
    remembered().set(undoable().filter((write) => write.commit));
  });
  return line;
}

function fail(write, what, error, again) {
  const { episode } = write,
    look = episode ? { "Look at it": () => go(`/episodes/${episode}`) } : {};
  const actions = error.status === STALE ? look : { "Try again": again };
  failures.set(write, notify(`Not saved: ${what}. ${error.message}`, { tone: "bad.unsaved", stays: true, actions }));
  tell("failed", { episode, isRefused: Boolean(error.status) });
}

function dropFailure(write) {
  failures.get(write)?.remove();
  failures.delete(write);
}

/** What a write is about, as texts that are the same where a later one replaces it. */
function subjectsOf({ episodes, values = {}, spans = [], first, second }) {
  if (first) return [[first, second].sort().join()];
  const keys = [
    ...Object.keys(values),
    ...spans.map((span) => ("trim" in span.values ? "trim" : [span.start_s, span.end_s, Object.keys(span.values)])),
  ];
  return [episodes].flat().flatMap((episode) => keys.map((key) => JSON.stringify([episode, key])));
}

/** A failed write cannot be tried again once a later one has said something else about any of it. */
function supersede(subjects, number) {
  for (const [failed, notice] of failures) {
    if (failed.number >= number || !failed.subjects?.some((one) => subjects.has(one))) continue;
    if (failed.subjects.every((one) => subjects.has(one))) dropFailure(failed);
    else notice.querySelector('[data-focus="Try again"]')?.remove();
  }
}

function send(write, path, body) {
  const { what, episode, number } = write,
    subjects = subjectsOf(body);
  writes = [...forget(write), write].slice(-MOST_KEPT);
  return inTurn(async () => {
    dropFailure(write);
    const known = commits.filter((one) => one.number < number && one.commit > body.seen).slice(-1000);
    try {
      const saved = await post(path, { ...body, own_commits: known.map((one) => one.commit) });
      if ((write.commit = saved.commit)) commits.push({ commit: saved.commit, number });
      write.subjects = episode && subjects; // A bulk decision's are too many to remember.
      supersede(new Set(subjects), number);
      const [other] = saved.disagreements;
      if (other)
        notify(`Saved: ${what}. ${other.reviewer} said ${words(other.value)}, and both are kept.`, {
          tone: "doubt",
          stays: true,
        });
      else if (saved.commit) notify(`Saved: ${what}`, { actions: { Undo: () => takeBack(write) } });
      else notify(`Already so: ${what}`);
      tell("saved", { episode });
    } catch (error) {
      write.subjects = subjects;
      fail(write, what, error, () => send(write, path, body));
    }
  });
}

/** `body.seen` is the commit that was on the screen, and `what` says in a few words what was decided. */
export function save(path, body, what) {
  const episode = body.episodes?.length === 1 ? body.episodes[0] : undefined;
  return send({ what, episode, number: ++acts }, path, body);
}

export const decide = (episodes, decision, what) => save("decisions", { episodes, ...decision }, what);

/** It is chosen when the key is pressed, so the write may still be on its way. With `only`, for that episode alone. */
function takeBack(write, only = undefined) {
  const { what, episode } = write,
    number = (write.number = ++acts);
  forget(write);
  tell("undoing", { episode });
  return inTurn(async () => {
    const hasFailed = failures.has(write);
    dropFailure(write);
    if (!write.commit)
      return void notify(hasFailed ? `Dropped what was not saved: ${what}` : `Nothing to undo, as it was so: ${what}`);
    try {
      const saved = await post("undo", { commit: write.commit, episode: only });
      if (saved.commit) commits.push({ commit: saved.commit, number });
      notify(saved.commit ? `Undone: ${what}` : `Nothing to undo, because it has changed since: ${what}`);
      tell("saved", { episode, isUndo: true });
    } catch (error) {
      // The next undo tries this one again, unless something newer has been decided.
      if (error.status !== 400 && !only && number === acts) undoable().push(write);
      fail(write, `the undoing of ${what}`, error, () => takeBack(write, only));
    }
  });
}

/** Takes back this reviewer's last decision in this tab. */
export function undo() {
  const last = undoable().at(-1);
  if (last) takeBack(last);
  else notify("Nothing is left to undo here. Older decisions can be undone in an episode's history.");
}

/** Takes back any commit of this reviewer's: all of it, or what it did to the episode `only`. */
export function undoCommit(commit, what, only = undefined) {
  takeBack((!only && undoable().find((one) => one.commit === commit)) || { commit, what }, only);
}
