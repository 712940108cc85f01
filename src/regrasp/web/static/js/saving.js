// Decisions go to the server one at a time, in order. Nothing is shown as saved until the server says that it is.
import { post, session } from "./api.js";
import { setting } from "./dom.js";
import { words } from "./format.js";
import { notify } from "./notices.js";

/** Fires "state" with the number of decisions on their way, "saved" with each one that arrived, and "refused". */
export const saving = new EventTarget();

const MOST_UNDOABLE = 200;
const undoable = () => setting(`undo.${session.store}.${session.reviewer}`, [], sessionStorage);
const tell = (name, detail) => saving.dispatchEvent(new CustomEvent(name, { detail }));
const isUnsaved = () => document.querySelector(".notice.unsaved") !== null;
let line = Promise.resolve(),
  waiting = 0;

addEventListener("beforeunload", (event) => (waiting || isUnsaved()) && event.preventDefault());

export const settled = () => line;

function inTurn(work) {
  tell("state", { waiting: ++waiting });
  line = line.then(work).finally(() => tell("state", { waiting: --waiting, hasFailed: isUnsaved() }));
  return line;
}

function fail(what, error, again) {
  notify(`Not saved: ${what}. ${error.message}`, { tone: "bad.unsaved", stays: true, actions: { "Try again": again } });
}

/** `what` says in a few words what was decided. Gives the server's answer, or undefined after a failure. */
export function save(path, body, what) {
  const episode = body.episodes?.length === 1 ? body.episodes[0] : undefined;
  return inTurn(async () => {
    try {
      const saved = await post(path, body);
      if (saved.commit)
        undoable().set([...undoable().get(), { commit: saved.commit, what, episode }].slice(-MOST_UNDOABLE));
      const [other] = saved.disagreements;
      if (other)
        notify(`Saved: ${what}. ${other.reviewer} said ${words(other.value)}, and both are kept.`, {
          tone: "doubt",
          stays: true,
        });
      else if (saved.commit) notify(`Saved: ${what}`, { actions: { Undo: () => undo(saved.commit) } });
      else notify(`Already so: ${what}`);
      tell("saved", { episode });
      return saved;
    } catch (error) {
      fail(what, error, () => save(path, body, what));
      if (error.status === 400) tell("refused");
    }
  });
}

export const decide = (episodes, decision, what) => save("decisions", { episodes, ...decision }, what);

/** Takes back a commit, by default this reviewer's last in this tab. */
export function undo(commit) {
  return inTurn(async () => {
    const known = undoable().get();
    const last = commit
      ? (known.find((one) => one.commit === commit) ?? { commit, what: `commit ${commit}` })
      : known.at(-1);
    if (!last)
      return void notify("Nothing is left to undo here. Older decisions can be undone in an episode's history.");
    try {
      const saved = await post("undo", { commit: last.commit });
      undoable().set(known.filter((one) => one !== last));
      notify(saved.commit ? `Undone: ${last.what}` : `Nothing to undo, because it has changed since: ${last.what}`);
      tell("saved", { episode: last.episode, isUndo: true });
    } catch (error) {
      if (error.status === 400) undoable().set(known.filter((one) => one !== last));
      fail(`the undoing of ${last.what}`, error, () => undo(last.commit));
    }
  });
}
