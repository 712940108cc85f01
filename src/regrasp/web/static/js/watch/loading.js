// Episodes that are loaded, or on their way. The next ones are asked for before anyone turns to them.
import { get } from "../api.js";
import { Cameras } from "./cameras.js";

/** So many are loaded ahead, as long as their videos are small. A few that were just seen stay too. */
export const MOST_AHEAD = 10;
const MOST_KEPT = MOST_AHEAD + 3,
  MOST_BYTES_AHEAD = 96 << 20;

export class Shelf {
  #kept = new Map();
  #wanted = [];
  #urgent = 0;
  #isFilling = false;

  constructor(signal) {
    signal.addEventListener("abort", () => [...this.#kept.keys()].forEach((id) => this.#drop(id)));
    this.signal = signal;
  }

  /** Gives {episode, streams, cameras}; or `failure` in place of the last two, if its data cannot be read. */
  load(id) {
    const entry = this.#kept.get(id) ?? this.#fetch(id);
    this.#kept.delete(id);
    this.#kept.set(id, entry);
    const spare = [...this.#kept.keys()].filter((one) => this.signal.aborted || !this.#wanted.includes(one));
    if (this.signal.aborted || this.#kept.size > MOST_KEPT || spare.length > MOST_KEPT - MOST_AHEAD) this.#drop(spare[0]);
    return entry.loaded;
  }

  /**
   * `ids` are the episode on the screen and those after it. The first `urgent` of them are loaded now, one by one, so
   * that a save never waits long.
   */
  async keep(ids, urgent = ids.length) {
    [this.#wanted, this.#urgent] = [ids, Math.min(urgent, ids.length)];
    if (this.#isFilling) return;
    this.#isFilling = true;
    for (let n = 0, bytes = 0, list = ids; n < this.#urgent && (n < 2 || bytes < MOST_BYTES_AHEAD); n++) {
      const { cameras } = await (this.#kept.get(list[n])?.loaded ?? this.load(list[n])).catch(() => ({}));
      for (const camera of cameras?.all ?? []) bytes += await camera.bytes;
      if (this.signal.aborted) break;
      if (list !== this.#wanted) [n, bytes, list] = [-1, 0, this.#wanted];
    }
    this.#isFilling = false;
  }

  #fetch(id) {
    const stop = new AbortController(),
      path = `episodes/${encodeURIComponent(id)}`;
    const media = get(`${path}/streams`, {}, stop.signal).then(
      (streams) => ({ streams, cameras: new Cameras(encodeURIComponent(id), streams.cameras, stop.signal) }),
      (failure) => ({ failure }),
    );
    const loaded = Promise.all([get(path, {}, stop.signal), media]).then(([episode, rest]) => {
      // It may have been asked for by its number, and is kept under its ID.
      if (this.#kept.has(id) && !this.#kept.has(episode.id)) this.#kept.set(episode.id, this.#kept.get(id)).delete(id);
      return { episode, ...rest };
    });
    loaded.catch(() => this.#kept.get(id)?.stop === stop && this.#drop(id));
    return { stop, loaded };
  }

  #drop(id) {
    this.#kept.get(id).stop.abort();
    this.#kept.delete(id);
  }
}
