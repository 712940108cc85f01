// Episodes that are loaded, or on their way. The next one is asked for before anyone turns to it.
import { get } from "../api.js";
import { Cameras } from "./cameras.js";

const MOST_KEPT = 4;

export class Shelf {
  #kept = new Map();

  constructor(signal) {
    signal.addEventListener("abort", () => [...this.#kept.keys()].forEach((id) => this.#drop(id)));
    this.signal = signal;
  }

  /** Gives {episode, streams, cameras}; or `failure` in place of the last two, if its data cannot be read. */
  load(id) {
    const entry = this.#kept.get(id) ?? this.#fetch(id);
    this.#kept.delete(id);
    this.#kept.set(id, entry);
    if (this.#kept.size > MOST_KEPT || this.signal.aborted) this.#drop(this.#kept.keys().next().value);
    return entry.loaded;
  }

  #fetch(id) {
    const stop = new AbortController(),
      path = `episodes/${encodeURIComponent(id)}`;
    const media = get(`${path}/streams`, {}, stop.signal).then(
      (streams) => ({ streams, cameras: new Cameras(encodeURIComponent(id), streams.cameras, stop.signal) }),
      (failure) => ({ failure }),
    );
    const loaded = Promise.all([get(path, {}, stop.signal), media]).then(([episode, rest]) => ({ episode, ...rest }));
    loaded.catch(() => this.#kept.get(id)?.stop === stop && this.#drop(id));
    return { stop, loaded };
  }

  #drop(id) {
    this.#kept.get(id).stop.abort();
    this.#kept.delete(id);
  }
}
