// Choosing several episodes, and deciding on them together.
import { go, query } from "../api.js";
import { ask } from "../dialogs.js";
import { button, fill, h, iconButton } from "../dom.js";
import { count, countOf } from "../format.js";
import { bindKeys } from "../keys.js";
import { VERDICTS, keysBut, labelText, pickLabel } from "../labels.js";
import { notify } from "../notices.js";
import { decide } from "../saving.js";

export class Ticks {
  bar = h(".ticked", { role: "toolbar", "aria-label": "The selection", hidden: true });
  #ids = new Set();
  #isEverything = false;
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

  /** Call it before making a page's boxes. */
  start(selection, total) {
    Object.assign(this, { selection, total });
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
    this.#ids.clear();
    this.#isEverything = false;
    this.draw();
  }

  get size() {
    return this.#isEverything ? this.total : this.#ids.size;
  }

  draw() {
    for (const [id, box] of this.#boxes) box.checked = this.#isEverything || this.#ids.has(id);
    if (this.all) this.all.checked = this.#boxes.size > 0 && [...this.#boxes.values()].every((box) => box.checked);
    this.bar.hidden = !this.size;
    fill(
      this.bar,
      h("b", `${count(this.size)} ticked`),
      this.size < this.total && button(`All ${count(this.total)}`, () => this.#widen(true), { kind: "link" }),
      button("Accept", () => this.#apply({ verdict: "pass" }), { key: "A" }),
      button("Reject", () => this.#apply({ verdict: "reject" }), { key: "R" }),
      button("Success", () => this.#apply({ outcome: "success" }), { key: "S" }),
      button("Failure", () => this.#apply({ outcome: "failure" }), { key: "F" }),
      button("Label", () => this.#label(), { key: "L" }),
      button("Instruction", () => this.#write("task", "Instruction"), { key: "E" }),
      button("Assign", () => this.#write("assigned_to", "Reviewer")),
      this.#ids.size === 2 && button("Rank", () => this.#rank(), { key: "V" }),
      iconButton("close", "Clear the selection", () => this.clear()),
    );
  }

  #toggle(id, isRange = false) {
    const ids = [...this.#boxes.keys()];
    if (this.#isEverything) [this.#ids, this.#isEverything] = [new Set(ids), false];
    const [from, to] = [id, isRange && ids.includes(this.#last) ? this.#last : id]
      .map((one) => ids.indexOf(one))
      .sort((a, b) => a - b);
    const change = this.#ids.has(id) ? "delete" : "add";
    for (const one of ids.slice(from, to + 1)) this.#ids[change](one);
    this.#last = id;
    this.draw();
  }

  #widen(isEverything = [...this.#boxes.keys()].every((id) => this.#ids.has(id))) {
    for (const id of this.#boxes.keys()) this.#ids.add(id);
    this.#isEverything = isEverything;
    this.draw();
  }

  #isEmpty() {
    return !this.size && notify("Tick some episodes first: X ticks the one in focus.");
  }

  #apply(values) {
    if (this.#isEmpty()) return;
    const what = `${VERDICTS[values.verdict] ?? `${labelText(values)} for`} ${countOf(this.size, "episode")}`;
    decide(this.#isEverything ? this.selection : [...this.#ids], { values, count: this.size }, what);
    this.clear();
  }

  async #label() {
    const values =
      !this.#isEmpty() &&
      (await pickLabel(`Label ${countOf(this.size, "episode")}`, keysBut("phase", "takeover_reason")));
    if (values) this.#apply(values);
  }

  async #write(key, label) {
    const answer =
      !this.#isEmpty() &&
      (await ask(`${label} for ${countOf(this.size, "episode")}`, [{ name: "text", label, required: key === "task" }]));
    if (answer) this.#apply({ [key]: answer.text || null });
  }

  #rank() {
    const [a, b] = this.#ids;
    if (this.size === 2) go(`/compare${query({ a, b })}`);
    else notify("Tick exactly two episodes to rank them.");
  }
}
