// Keys. A binding is [keys, what it does, action], and the help lists whichever are in force.
import { h, kbd } from "./dom.js";
import { openDialog } from "./dialogs.js";

const groups = new Set();
const REPEATING = /Arrow|^[jk]$/;
const SHOWN = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };

/** They hold until `signal` is aborted. Several keys for one action are separated by spaces. */
export function bindKeys(title, bindings, signal) {
  const group = { title, bindings };
  if (!signal?.aborted) groups.add(group);
  signal?.addEventListener("abort", () => groups.delete(group));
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
  const binding = [...groups]
    .reverse()
    .flatMap((group) => group.bindings)
    .find(([keys]) => keys.split(" ").includes(name));
  if (!binding) return;
  event.preventDefault();
  // A key that is held down must not accept a whole queue.
  if (!event.repeat || REPEATING.test(name)) binding[2](event);
}

document.addEventListener("keydown", onKey);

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
