// The one time that cameras, plots and the timeline all follow.
import { clamp } from "../format.js";

const SAME_S = 1e-6;
const LONGEST_TICK_S = 0.25;
export const SPEEDS = [0.25, 0.5, 1, 2, 4, 8];

/** The times of a stream's samples: listed, or steady from `start_s`. */
export class Times {
  constructor({ count, times_s, start_s, step_s }) {
    this.count = count ?? times_s.length;
    this.at = (number) => (times_s ? times_s[number] : +(start_s + number * step_s).toFixed(6));
  }

  /** The last sample at or before a time; the first if there is none. */
  before(time) {
    let low = 0,
      high = this.count - 1;
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (this.at(middle) <= time + SAME_S) low = middle;
      else high = middle - 1;
    }
    return low;
  }
}

/** Fires "tick" whenever its time changes, and "state" when it starts, stops or changes speed. */
export class Clock extends EventTarget {
  time = 0;
  frame = 0;
  speed = 1;
  isPlaying = false;
  /** While this holds, time stands still, so that a slow camera is never left behind. */
  mustWait = () => false;
  #request = 0;

  constructor(frames, duration) {
    super();
    this.frames = new Times(frames);
    this.duration = duration || 1;
  }

  on(name, listener) {
    this.addEventListener(name, listener);
    listener();
  }

  seek(time, frame = undefined) {
    this.time = clamp(time, 0, this.duration);
    this.frame = frame ?? this.frames.before(this.time);
    this.dispatchEvent(new Event("tick"));
  }

  step(frames) {
    const frame = clamp(this.frame + frames, 0, this.frames.count - 1);
    this.pause();
    this.seek(this.frames.at(frame), frame);
  }

  /** Where a frame starts. One beyond the last starts at the episode's end. */
  edge(frame) {
    return frame < this.frames.count ? clamp(this.frames.at(frame), 0, this.duration) : this.duration;
  }

  nearestEdge(time) {
    const frame = this.frames.before(time),
      [before, after] = [this.edge(frame), this.edge(frame + 1)];
    return time - before <= after - time ? before : after;
  }

  play() {
    if (this.isPlaying) return;
    if (this.time >= this.duration) this.seek(0);
    let last;
    const advance = (now) => {
      const passed = this.mustWait() ? 0 : Math.min((now - (last ?? now)) / 1000, LONGEST_TICK_S);
      last = now;
      this.#request = requestAnimationFrame(advance);
      this.seek(this.time + passed * this.speed);
      if (this.time >= this.duration) this.pause();
    };
    this.#request = requestAnimationFrame(advance);
    this.#become({ isPlaying: true });
  }

  pause() {
    cancelAnimationFrame(this.#request);
    if (this.isPlaying) this.#become({ isPlaying: false });
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  setSpeed(speed) {
    this.#become({ speed });
  }

  #become(state) {
    Object.assign(this, state);
    this.dispatchEvent(new Event("state"));
    this.dispatchEvent(new Event("tick"));
  }
}
