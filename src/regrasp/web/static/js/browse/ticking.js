// Choosing several episodes, and deciding on them together.
import { go, query } from "../api.js";
import { ask } from "../dialogs.js";
import { button, fill, h, iconButton } from "../dom.js";
import { count, countOf } from "../format.js";
import { bindKeys } from "../keys.js";
import { VERDICTS, keysBut, labelText, pickLabel } from "../labels.js";
import { notify } from "../notices.js";
import { decide } from "../saving.js";

const nameOf = (selection) => query({ ...selection, sort: "" });
/** With `isInverted`, all of the list but `ids` are ticked. `fingerprint` and `seen` say what the list then was. */
const noTicks = () => ({ ids: new Set(), isInverted: false });
/** The ticks of each list, so that sorting it or coming back to it keeps them. */
const kept = new Map();

export class Ticks {
  bar = h(".ticked", { role: "toolbar", "aria-label": "The selection", hidden: true });
  /** The list that is on the screen, or null while another loads or after an error. */
  #list = null;
  #ticks = noTicks();
  #last = null;
  #boxes = new Map();

  constructor(signal) {
    const focused = () => document.activeElement.closest(".item")?.dataset.id;
    bindKeys(
      "Selection",
      [
        ["x", "Tick this episode", () => focused() && this.#toggle(focused())],
        ["Shift+x", "Tick this page, then all that match", () => this.#widen()],
        ["a", "Accept", () => this.#apply({ verdict: "pass" })],
        ["r", "Reject", () => this.#apply({ verdict: "reject" })],
        ["s", "Success", () => this.#apply({ outcome: "success" })],
        ["f", "Failure", () => this.#apply({ outcome: "failure" })],
        ["l", "Label", () => this.#label()],
        ["e", "Correct the instruction", () => this.#write("task", "Instruction")],
        ["v", "Rank the two", () => this.#rank()],
        ["Escape", "Clear", () => this.clear()],
      ],
      signal,
    );
  }

  /** Nothing can be ticked or decided until the next `start`. */
  stop() {
    for (const box of this.#boxes.values()) box.disabled = true;
    this.#boxes.clear();
    [this.#list, this.#ticks] = [null, noTicks()];
    this.draw();
  }

  /** A list that was narrowed or widened starts with no ticks. */
  changeTo(selection) {
    if (this.#list && nameOf(selection) === nameOf(this.#list.selection)) return;
    kept.delete(nameOf(selection));
    this.stop();
  }

  /** Call it before making a page's boxes. If the list has other episodes now, only the ticks that are in view stay. */
  start(selection, { total, fingerprint, commit, episodes }) {
    let ticks = kept.get(nameOf(selection)) ?? noTicks();
    if (ticks.fingerprint !== fingerprint) {
      const ids = new Set(episodes.map(({ id }) => id).filter((id) => !ticks.isInverted && ticks.ids.has(id)));
      if (ticks.isInverted || ids.size < ticks.ids.size)
        notify("The list has other episodes now, so some ticks were cleared.", { tone: "doubt", stays: true });
      ticks = { ...ticks, ids, isInverted: false, fingerprint };
    }
    kept.set(nameOf(selection), ticks);
    // Ticks that are out of view still rest on what was shown when they were made.
    const inView = episodes.filter(({ id }) => ticks.ids.has(id)).length;
    if (!ticks.isInverted && inView === ticks.ids.size) ticks.seen = commit;
    [this.#list, this.#ticks] = [{ selection, total, commit }, ticks];
    this.#boxes.clear();
    this.all = h("input", {
      type: "checkbox",
      "aria-label": "Tick this page",
      onchange: ({ target }) => (target.checked ? this.#widen() : this.clear()),
    });
  }

  box({ id, title }) {
    const input = h("input", {
      type: "checkbox",
      tabIndex: -1,
      "aria-label": `Tick ${title}`,
      onclick: (event) => this.#toggle(id, event.shiftKey),
    });
    this.#boxes.set(id, input);
    return h("label", input);
  }

  clear() {
    Object.assign(this.#ticks, noTicks(), { seen: this.#list?.commit });
    this.draw();
  }

  get size() {
    const { ids, isInverted } = this.#ticks;
    return isInverted ? this.#list.total - ids.size : ids.size;
  }

  #has = (id) => this.#ticks.ids.has(id) !== this.#ticks.isInverted;
  #set = (id, isTicked) => this.#ticks.ids[isTicked === this.#ticks.isInverted ? "delete" : "add"](id);

  draw() {
    const total = this.#list?.total ?? 0;
    for (const [id, box] of this.#boxes) box.checked = this.#has(id);
    if (this.all) this.all.checked = this.#boxes.size > 0 && [...this.#boxes.values()].every((box) => box.checked);
    this.bar.hidden = !this.size;
    fill(
      this.bar,
      h("b", `${count(this.size)} ticked`),
      this.size < total && button(`All ${count(total)}`, () => this.#widen(true), { kind: "link" }),
      button("Accept", () => this.#apply({ verdict: "pass" }), { key: "A" }),
      button("Reject", () => this.#apply({ verdict: "reject" }), { key: "R" }),
      button("Success", () => this.#apply({ outcome: "success" }), { key: "S" }),
      button("Failure", () => this.#apply({ outcome: "failure" }), { key: "F" }),
      button("Label", () => this.#label(), { key: "L" }),
      button("Instruction", () => this.#write("task", "Instruction"), { key: "E" }),
      button("Assign", () => this.#write("assigned_to", "Reviewer")),
      this.#pair && button("Rank", () => this.#rank(), { key: "V" }),
      iconButton("close", "Clear the selection", () => this.clear()),
    );
  }

  #toggle(id, isRange = false) {
    const ids = [...this.#boxes.keys()];
    if (!this.#boxes.has(id)) return;
    const [from, to] = [id, isRange && ids.includes(this.#last) ? this.#last : id]
      .map((one) => ids.indexOf(one))
      .sort((a, b) => a - b);
    const isTicked = !this.#has(id);
    for (const one of ids.slice(from, to + 1)) this.#set(one, isTicked);
    this.#last = id;
    this.draw();
  }

  #widen(isEverything = [...this.#boxes.keys()].every(this.#has)) {
    if (!this.#list) return;
    if (isEverything) Object.assign(this.#ticks, { ids: new Set(), isInverted: true });
    else for (const id of this.#boxes.keys()) this.#set(id, true);
    this.draw();
  }

  /** Gives a function that decides on the episodes which are ticked now, whatever the list does meanwhile. */
  #target() {
    if (!this.size) return void notify("Tick some episodes first: X ticks the one in focus.");
    const { ids, isInverted, fingerprint, seen } = this.#ticks,
      amount = countOf(this.size, "episode");
    const [episodes, scope] = isInverted ? [this.#list.selection, { fingerprint, without: [...ids] }] : [[...ids], {}];
    return (values) => {
      decide(episodes, { values, seen, ...scope }, `${VERDICTS[values.verdict] ?? `${labelText(values)} for`} ${amount}`);
      this.clear();
    };
  }

  #apply(values) {
    this.#target()?.(values);
  }

  async #label() {
    const apply = this.#target();
    const values =
      apply && (await pickLabel(`Label ${countOf(this.size, "episode")}`, keysBut("phase", "takeover_reason")));
    if (values) apply(values);
  }

  async #write(key, label) {
    const apply = this.#target();
    const answer =
      apply &&
      (await ask(`${label} for ${countOf(this.size, "episode")}`, [{ name: "text", label, required: key === "task" }]));
    if (answer) apply({ [key]: answer.text || null });
  }

  get #pair() {
    const ids = this.#ticks.isInverted ? [...this.#boxes.keys()].filter(this.#has) : [...this.#ticks.ids];
    return this.size === 2 && ids.length === 2 && ids;
  }

  #rank() {
    const [a, b] = this.#pair || [];
    if (a) go(`/compare${query({ a, b })}`);
    else notify("Tick exactly two episodes to rank them.");
  }
}
