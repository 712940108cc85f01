// Keys. A binding is [keys, what it does, action], and the help lists whichever are in force.
import { h, kbd } from "./dom.js";
import { openDialog } from "./dialogs.js";
import { notify } from "./notices.js";

/** The title of the keys that work on any page, also while it is busy. */
export const EVERYWHERE = "Everywhere";
const groups = new Set();
const REPEATING = /Arrow|^[jk]$/;
const SHOWN = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };

/** They hold until `signal` is aborted. Several keys for one action are separated by spaces. */
export function bindKeys(title, bindings, signal) {
  const group = { title, bindings };
  if (!signal?.aborted) groups.add(group);
  signal?.addEventListener("abort", () => groups.delete(group));
}

const isBusy = () => document.querySelector(".page[aria-busy]") !== null;
let newestWork;

/**
 * While `work` replaces what a page shows, that page takes no key or click, since it would land on what is leaving.
 * `work` is given a function that tells whether later work has taken its place.
 */
export async function whileBusy(page, work) {
  const own = (newestWork = {});
  page.ariaBusy = "true";
  try {
    await work(() => newestWork !== own);
  } finally {
    if (newestWork === own) page.ariaBusy = null;
  }
}

function nameOf(event) {
  // A layout with another alphabet goes by the Latin letter that is printed on the same key.
  const typed = (/^(?!\p{Script=Latin})\p{L}$/u.test(event.key) && event.code.match(/^Key(.)$/)?.[1]) || event.key;
  const isLetter = /^[a-z]$/i.test(typed);
  const key = typed === " " ? "Space" : isLetter ? typed.toLowerCase() : typed;
  const isShifted = event.shiftKey && (isLetter || key.length > 1);
  const hasControl = (event.ctrlKey && !event.getModifierState("AltGraph")) || event.metaKey;
  return `${hasControl ? "Ctrl+" : ""}${event.altKey && (isLetter || key.length > 1) ? "Alt+" : ""}${isShifted ? "Shift+" : ""}${key}`;
}

export function onKey(event) {
  const name = nameOf(event),
    { target } = event;
  if (document.querySelector("dialog[open]")) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) {
    if (name === "Escape") target.blur();
    return;
  }
  if (name === "Space" && target.matches("button, summary, input")) return;
  const { title, binding } =
    [...groups]
      .reverse()
      .flatMap((group) => group.bindings.map((one) => ({ title: group.title, binding: one })))
      .find((one) => one.binding[0].split(" ").includes(name)) ?? {};
  if (!binding) return;
  event.preventDefault();
  if (isBusy() && title !== EVERYWHERE) return void notify(`Still loading, so this was not done: ${binding[1]}`);
  // A key that is held down must not accept a whole queue.
  if (!event.repeat || REPEATING.test(name)) binding[2](event);
}

document.addEventListener("keydown", onKey);

document.addEventListener(
  "click",
  (event) => event.target.closest(".page[aria-busy] :is(button, .handle)") && event.stopPropagation(),
  true,
);

// After a click, Space should play and not press that button again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), true);

export function showKeys() {
  const keyText = (key) =>
    key
      .split(/(?<=.)\+/)
      .map((part) => SHOWN[part] ?? (part.length === 1 ? part.toUpperCase() : part))
      .join(" ");
  const row = ([keys, meaning]) =>
    h(
      "li",
      h("span", meaning),
      h(
        "span",
        keys.split(" ").map((key) => h("kbd", keyText(key))),
      ),
    );
  const sections = [...Map.groupBy([...groups].reverse(), ({ title }) => title)].map(([title, own]) =>
    h("section", h("h3", title), h("ul", own.flatMap(({ bindings }) => bindings).map(row))),
  );
  openDialog("Keys", () => [h(".keys", sections), h("p.soft", kbd("Esc"), " closes this.")], "wide");
}
