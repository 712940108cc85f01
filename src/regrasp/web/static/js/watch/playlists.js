// What comes before and after an episode: in a reviewer's queue, or in a list.
import { get, isNarrowed, query } from "../api.js";
import { count } from "../format.js";
import { settled } from "../saving.js";
import { showWaiting } from "../shell.js";

const AHEAD = 20;

export class Queue {
  isQueue = true;
  #trail = [];
  #upcoming = [];
  #reasons = new Map();
  #asked = 0;

  constructor(selection, signal) {
    Object.assign(this, { selection, signal, state: { total: 0, episodes: [] } });
  }

  address = (id) => `/queue${id ? `/${id}` : ""}${query(this.selection)}`;
  reason = (id) => this.#reasons.get(id);
  previous = (id) => (id ? this.#trail[this.#trail.indexOf(id) - 1] : this.#trail.at(-1));
  next = (id) =>
    (id && this.#trail[this.#trail.indexOf(id) + 1]) || this.#upcoming.find((one) => !this.#trail.includes(one));

  ahead(id) {
    const seen = new Set(this.#trail),
      from = this.#trail.lastIndexOf(id) + 1;
    return [...new Set([...this.#trail.slice(from), ...this.#upcoming.filter((one) => !seen.has(one))])];
  }

  get text() {
    return `${count(this.state.total)} to review`;
  }

  visit(id) {
    if (!this.#trail.includes(id)) this.#trail.push(id);
  }

  /** The episode that has been loaded ahead stays next, unless someone else has dealt with it. */
  async update() {
    const asked = ++this.#asked;
    await settled();
    if (asked !== this.#asked && this.next()) return;
    const skipped = this.state.episodes.filter(({ id }) => this.#trail.includes(id)).length;
    const state = await get("queue", { ...this.selection, limit: Math.min(2 * AHEAD + skipped, 5000) }, this.signal);
    const ids = state.episodes.map(({ id }) => id),
      ahead = this.next();
    for (const { id, reason } of state.episodes) this.#reasons.set(id, reason);
    this.#upcoming = ids.includes(ahead) ? [ahead, ...ids] : ids;
    this.state = state;
    if (!isNarrowed(this.selection)) showWaiting(state.total);
  }
}

export class List {
  #places = new Map();
  #current;

  constructor(selection, signal) {
    Object.assign(this, { selection, signal });
  }

  address = (id) => `/episodes${id ? `/${id}` : ""}${query(this.selection)}`;
  reason = () => undefined;
  previous = (id) => this.#places.get(id)?.previous;
  next = (id) => this.#places.get(id)?.next;
  ahead = (id) => [this.next(id)].filter(Boolean);

  get text() {
    const place = this.#places.get(this.#current);
    return place ? `${count(place.position)} of ${count(place.total)}` : "";
  }

  visit(id) {
    this.#current = id;
  }

  /** An episode keeps its first neighbours, so that labelling it does not lose the place. */
  async update() {
    const id = this.#current;
    if (!this.#places.has(id)) this.#places.set(id, await get(`episodes/${id}/place`, this.selection, this.signal));
  }
}
