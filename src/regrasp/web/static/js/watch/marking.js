// The marked span: one that is being drawn, or one that was chosen. Changes to a saved one are saved at once.
import { runJob } from "../api.js";
import { pick } from "../dialogs.js";
import { spanText, words } from "../format.js";
import { keysBut, labelText, pickLabel } from "../labels.js";
import { notify, withProgress } from "../notices.js";
import { isSaving } from "../saving.js";

const placeOf = ({ start_s, end_s }) => ({ start_s, end_s });
const blanks = (values) => Object.fromEntries(Object.keys(values).map((key) => [key, null]));

/** Fires "change". `mark` is null, or {start_s, end_s} with the `span` that it came from, if any. */
export class Marking extends EventTarget {
  mark = null;

  constructor(view) {
    super();
    this.view = view;
    view.addEventListener("change", () => {
      const { span } = this.mark ?? {};
      const isThere = (one) => one.start_s === span.start_s && Math.abs(one.end_s - span.end_s) < 1e-6;
      if (span && !isSaving() && !this.spans.some(isThere)) this.release();
    });
  }

  /** The episode's spans and its trim, each with a start and an end. */
  get spans() {
    const {
      episode: { spans, trim },
      clock,
    } = this.view;
    const timed = spans.map((span) =>
      span.frame === null ? span : { ...span, start_s: clock.edge(span.frame), end_s: clock.edge(span.frame + 1) },
    );
    return [...timed, ...(trim ? [{ ...trim, values: { trim: true }, kind: "person", is_editable: true }] : [])].sort(
      (a, b) => a.start_s - b.start_s,
    );
  }

  set(mark) {
    this.mark = mark;
    this.dispatchEvent(new Event("change"));
  }

  /** Drops the mark of a saved span, which may no longer be at that place. */
  release() {
    if (this.mark?.span) this.set(null);
  }

  choose(span) {
    this.view.clock.pause();
    this.view.clock.seek(span.start_s);
    this.set({ ...placeOf(span), span });
  }

  markIn() {
    const { clock } = this.view,
      start_s = clock.edge(clock.frame);
    if (this.mark?.end_s > start_s) this.move({ start_s });
    else this.set({ start_s, end_s: clock.duration });
  }

  /** The frame that is showing is the span's last. */
  markOut() {
    const { clock } = this.view,
      end_s = clock.edge(clock.frame + 1);
    if (this.mark?.start_s < end_s) this.move({ end_s });
    else this.set({ start_s: 0, end_s });
  }

  move(edges) {
    const mark = { ...this.mark, ...edges },
      { span } = mark;
    if (!span?.is_editable || (span.start_s === mark.start_s && span.end_s === mark.end_s)) return this.set(mark);
    const moved = { ...span, ...placeOf(mark) };
    this.set({ ...mark, span: moved });
    const spans = [
      { ...placeOf(span), values: blanks(span.values) },
      { ...placeOf(moved), values: span.values },
    ];
    this.view.decide({ spans }, `${labelText(span.values)} moved to ${spanText(moved)} in`);
  }

  async label() {
    const { mark } = this;
    if (!mark) return this.#explain();
    // A term such as "collision" is under several keys, and the first is taken: that must be the span's own.
    const own = mark.span?.values.takeover ? ["takeover_reason"] : Object.keys(mark.span?.values ?? {});
    const values = await pickLabel(`Label ${spanText(mark)}`, [...new Set([...own, "phase", ...keysBut("outcome")])]);
    if (!values) return;
    const number = mark.span?.values.phase_number;
    if (number && values.phase) {
      const reach = await pick(`Name it ${words(values.phase)}`, [
        { label: "In this episode", value: "here" },
        {
          label: "In every episode of this task",
          hint: `Names phase ${number}, also for later episodes`,
          value: "task",
        },
      ]);
      if (reach !== "here") return reach && this.findPhases({ [number]: values.phase });
    }
    this.#save(values, [], mark);
  }

  /** Makes a model's span the reviewer's own. */
  adopt() {
    const { values, source } = this.mark.span;
    this.#save(values, [source]);
  }

  trim() {
    if (this.mark) this.#save({ trim: true });
    else this.#explain();
  }

  remove(span = this.mark?.span) {
    if (!span?.is_editable)
      return notify(
        span ? `That span is ${span.author}'s, and stays. Label it to give your own.` : "Choose a span first.",
      );
    this.set(null);
    this.view.decide(
      { spans: [{ ...placeOf(span), values: blanks(span.values) }] },
      `${labelText(span.values)} removed from`,
    );
  }

  async findPhases(names = {}) {
    this.set(null);
    const done = await withProgress("Finding this task's phases", (report) =>
      runJob(`episodes/${this.view.episode.id}/phases`, { names }, report),
    );
    if (done) this.view.refresh();
  }

  #save(values, inputs = [], mark = this.mark) {
    const place = placeOf(mark);
    this.set(null);
    this.view.decide({ spans: [{ ...place, values }], inputs }, `${labelText(values)} at ${spanText(place)} in`);
  }

  #explain() {
    notify("Mark a span first: I and O set its ends at the cursor, or drag along the timeline.");
  }
}
