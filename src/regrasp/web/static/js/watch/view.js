// One episode on the screen: its data, its clock, and the decisions that can be made on it.
import { get } from "../api.js";
import { ask } from "../dialogs.js";
import { words } from "../format.js";
import { VERDICTS, keysBut, labelText, pickLabel } from "../labels.js";
import { complain, notify } from "../notices.js";
import { decide } from "../saving.js";
import { Clock } from "./clock.js";
import { Marking } from "./marking.js";

const GLANCE_MS = 80;

/** Fires "change" when the episode has been read again, and "finding" with one that is being shown. */
export class View extends EventTarget {
  #stop = -1;
  #waiting = [];

  constructor(loaded, { isSpotCheck, next, signal }) {
    super();
    const { frames: count, duration_s } = loaded.episode.facts;
    Object.assign(this, { loaded, isSpotCheck, next, signal });
    this.clock = new Clock(loaded.streams?.frames ?? { count, start_s: 0, step_s: duration_s / count }, duration_s);
    this.marking = new Marking(this);
    requestAnimationFrame(() => setTimeout(() => signal.aborted || this.#watch(), GLANCE_MS));
  }

  /** Puts off work until the first frame is up, and skips it for an episode that is left at once. */
  onceWatched(work) {
    if (this.#waiting) this.#waiting.push(work);
    else work();
  }

  #watch() {
    const waiting = this.#waiting ?? [];
    this.#waiting = null;
    for (const work of waiting) work();
  }

  get episode() {
    return this.loaded.episode;
  }

  /** What this reviewer has said. */
  get own() {
    return this.episode.opinions.find((opinion) => opinion.is_own)?.values ?? {};
  }

  on(name, listener) {
    this.addEventListener(name, listener);
    listener();
  }

  async refresh() {
    const episode = await get(`episodes/${this.episode.id}`, {}, this.signal).catch((error) => void complain(error));
    const content = (one) => JSON.stringify({ ...one, commit: 0 });
    if (!episode || episode.commit < this.episode.commit) return;
    const isSame = content(episode) === content(this.episode);
    if (isSame) return void (this.episode.commit = episode.commit);
    this.loaded.episode = episode;
    this.dispatchEvent(new Event("change"));
  }

  /** `what` is followed by the episode's name. A dialog gives as `seen` the commit at which it was opened. */
  decide(decision, what) {
    return decide([this.episode.id], { seen: this.episode.commit, ...decision }, `${what} ${this.episode.title}`);
  }

  judge(verdict) {
    this.decide({ values: { verdict }, spot_check: this.isSpotCheck }, VERDICTS[verdict]);
    this.next();
  }

  setOutcome(outcome) {
    this.decide({ values: { outcome } }, `${outcome} for`);
  }

  async giveReason() {
    const { commit: seen, facts } = this.episode;
    const title = facts.outcome === "success" ? "Why did it fail? It is then no success" : "Why did it fail?";
    const values = await pickLabel(title, ["failure_mode"]);
    if (values) this.decide({ values, seen }, `${labelText(values)} for`);
  }

  async label() {
    if (this.marking.mark) return this.marking.label();
    const seen = this.episode.commit;
    const values = await pickLabel("Label the whole episode", keysBut("phase", "takeover_reason"));
    if (values) this.decide({ values, seen }, `${labelText(values)} for`);
  }

  async edit(key, title) {
    const fields = [
      { name: "text", label: title, value: this.episode.facts[key] ?? "", required: key === "task", maxLength: 10000 },
    ];
    const seen = this.episode.commit;
    const answer = await ask(`${title} for ${this.episode.title}`, fields);
    if (answer) this.decide({ values: { [key]: answer.text || null }, seen }, `${title.toLowerCase()} for`);
  }

  acceptSuggestion() {
    if (this.marking.mark?.span?.kind === "model") return this.marking.adopt();
    const open = this.episode.suggestions.filter((one) => !one.is_accepted);
    if (!open.length) return notify("No model has a suggestion here.");
    const values = Object.fromEntries(open.map(({ key, value }) => [key, value]));
    if (values.outcome === "success") delete values.failure_mode;
    this.decide(
      { values, inputs: [...new Set(open.map((one) => one.source))], message: "accepted a suggestion" },
      `${labelText(values)} for`,
    );
  }

  withdraw(key) {
    this.decide({ values: { [key]: null } }, `${words(key)} withdrawn from`);
  }

  /** With null, none is shown. */
  showFinding(finding) {
    this.#watch();
    if (finding) this.clock.pause();
    if (finding) this.clock.seek(finding.start_s ?? 0);
    this.marking.set(null);
    this.finding = finding;
    this.dispatchEvent(new CustomEvent("finding", { detail: finding }));
  }

  /** Goes round the findings, and then the spans. */
  jump(by) {
    const stops = [
      ...this.episode.findings.map((one) => () => this.showFinding(one)),
      ...this.marking.spans.map((one) => () => (this.showFinding(null), this.marking.choose(one))),
    ];
    if (!stops.length) return notify("It has no finding or span to go to.");
    this.#stop = (Math.max(this.#stop, by < 0 ? 0 : -1) + by + stops.length) % stops.length;
    stops[this.#stop]();
  }
}
