// Cameras that follow a clock. Each plays a file with just this episode's frames, frame n at n / video_hz.
import { query, request } from "../api.js";
import { fill, h } from "../dom.js";
import { clamp, streamName } from "../format.js";
import { Times } from "./clock.js";

const TYPES = { h264: "avc1.640028", av1: "av01.0.08M.08", hevc: "hvc1.1.6.L120.90" };
const CODECS = Object.keys(TYPES).filter((name) =>
  document.createElement("video").canPlayType(`video/mp4; codecs="${TYPES[name]}"`),
);
// A file up to this size is fetched whole: it seeks at once, and holds none of the browser's few connections.
const MOST_WHOLE_BYTES = 64 << 20;
const MOST_DRIFT_S = 0.2,
  CATCH_UP = 5,
  LONGEST_WAIT_MS = 3000;

class Camera {
  /** How far its own time is ahead of the clock's. */
  offset_s = 0;
  #isConverted = false;
  #lastReady = performance.now();

  constructor(episode, number, description, signal, whose = "") {
    Object.assign(this, {
      description,
      signal,
      times: new Times(description),
      url: `/api/episodes/${episode}/cameras/${number}.mp4`,
    });
    this.video = h("video", {
      muted: true,
      playsInline: true,
      preload: "auto",
      disablePictureInPicture: true,
      "aria-label": description.name,
    });
    this.note = h("p", "Loading…");
    const caption = streamName(description.name) + whose;
    this.element = h("figure.camera", this.video, this.note, h("figcaption", { title: description.name }, caption));
    this.video.addEventListener("error", () =>
      this.#isConverted ? this.#fail("This browser cannot play it.") : this.#load(true),
    );
    this.video.addEventListener("loadeddata", () => fill(this.note));
    for (const name of ["loadeddata", "seeked"]) this.video.addEventListener(name, () => this.clock && this.follow());
    signal.addEventListener("abort", () => this.#release());
    this.bytes = this.#load(false);
  }

  /** One that is being converted holds the clock only briefly. */
  get isBehind() {
    const { seeking, readyState, ended } = this.video;
    if (this.hasFailed || ended || (!seeking && readyState >= HTMLMediaElement.HAVE_CURRENT_DATA))
      this.#lastReady = Infinity;
    else this.#lastReady = Math.min(this.#lastReady, performance.now());
    return this.#lastReady !== Infinity && performance.now() - this.#lastReady < LONGEST_WAIT_MS;
  }

  follow() {
    const {
      video,
      times,
      clock,
      description: { video_hz },
    } = this;
    if (!video.readyState || video.seeking) return;
    const isPaired = times.count === clock.frames.count && times.at(clock.frame) === clock.frames.at(clock.frame),
      time = clock.time + this.offset_s;
    const frame = isPaired && !this.offset_s ? clock.frame : times.before(time);
    const step = times.at(frame + 1) - times.at(frame),
      into = time - times.at(frame);
    if (!clock.isPlaying || frame >= times.count - 1 || into < -1e-6 || !step) {
      video.pause();
      const middle = (frame + 0.5) / video_hz;
      if (Math.abs(video.currentTime - middle) > 0.01 / video_hz) video.currentTime = middle;
      return;
    }
    // Frames that were not recorded at a steady rate are shown at their own times, by varying the speed.
    const wanted = (frame + into / step) / video_hz,
      drift = wanted - video.currentTime;
    if (Math.abs(drift) > Math.max(MOST_DRIFT_S * Math.max(clock.speed / 2, 1), 1.5 / video_hz))
      video.currentTime = wanted;
    const rate = clamp(clock.speed / (step * video_hz) + drift * CATCH_UP, 0.0625, 16);
    if (Math.abs(rate / video.playbackRate - 1) > 0.05) video.playbackRate = rate;
    if (video.paused && !video.ended) video.play().catch(() => {});
  }

  /** Gives the size of the file. */
  async #load(convert) {
    this.#isConverted = convert;
    if (convert) fill(this.note, "Converting…");
    try {
      const url = this.url + query({ codec: CODECS, convert: convert || null });
      const response = await request(url, { signal: this.signal });
      const bytes = Number(response.headers.get("Content-Length")),
        isLarge = bytes > MOST_WHOLE_BYTES;
      if (isLarge) response.body.cancel();
      const source = isLarge ? url : URL.createObjectURL(await response.blob());
      URL.revokeObjectURL(this.video.src);
      this.video.src = source;
      return bytes;
    } catch (error) {
      this.#fail(error.message);
      return 0;
    }
  }

  #fail(message) {
    this.hasFailed = true;
    fill(this.note, message);
  }

  #release() {
    URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load();
  }
}

/** The name of the camera that is shown large. It stays so from one episode to the next. */
let enlarged;

/** They start loading at once, and let go of their files when `signal` is aborted. */
export class Cameras {
  #large;
  #beside;

  constructor(episode, descriptions, signal) {
    this.all = descriptions.map((description, number) => new Camera(episode, number, description, signal));
    this.element = h(
      ".cameras",
      this.all.map((camera) => camera.element),
    );
    for (const camera of this.all)
      camera.element.addEventListener("click", () => this.#enlarge(this.#large ? undefined : camera));
    const observer = new ResizeObserver(() => this.#arrange());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  follow(clock) {
    for (const camera of this.all) camera.clock = clock;
    clock.on("tick", () => [...this.all, this.#beside].forEach((camera) => camera?.clock === clock && camera.follow()));
    this.#show(this.#named(enlarged));
  }

  /** Until `signal` is aborted, shows one camera alone, or beside that of an `other` episode. Gives it, if it exists. */
  single(name, signal, other = undefined) {
    const own = this.#named(name),
      number = other?.cameras.findIndex((one) => one.name === name);
    if (!own || signal.aborted) return own;
    if (number >= 0) {
      this.#beside = new Camera(other.id, number, other.cameras[number], signal, ` of ${other.title}`);
      Object.assign(this.#beside, { clock: own.clock, offset_s: other.offset_s });
      this.element.append(this.#beside.element);
    }
    signal.addEventListener("abort", () => {
      this.#beside?.element.remove();
      this.#beside = undefined;
      this.#show(this.#named(enlarged));
    });
    this.#show(own, false);
    return own;
  }

  #named = (name) => this.all.find(({ description }) => description.name === name);

  get areBehind() {
    return this.all.filter((camera) => camera.isBehind).length > 0;
  }

  /** After the last camera come all of them again. */
  enlargeNext() {
    this.#enlarge(this.all[this.all.indexOf(this.#large) + 1]);
  }

  #enlarge(camera) {
    enlarged = camera?.description.name;
    this.#show(camera);
  }

  #show(large, isTall = Boolean(large)) {
    this.#large = large;
    for (const camera of this.all) camera.element.hidden = Boolean(large) && camera !== large;
    this.element.classList.toggle("enlarged", isTall);
    this.#arrange();
  }

  /** The number of columns that makes the pictures largest. */
  #arrange() {
    const shown = [...(this.#large ? [this.#large] : this.all), this.#beside].filter(Boolean);
    const shapes = shown.map(({ description: { width, height } }) => (width && height ? width / height : 4 / 3));
    const rowHeight = (columns) => this.element.clientHeight / Math.ceil(shapes.length / columns);
    const widths = shapes.map((_, n) => Math.min(this.element.clientWidth / (n + 1), rowHeight(n + 1) * shapes[0]));
    const widest = Math.max(...widths, 0),
      columns = widths.lastIndexOf(widest) + 1;
    const sizes = { "--width": widest, "--height": Math.min(rowHeight(columns), widest / Math.min(...shapes)) };
    this.element.style.setProperty("--columns", columns);
    for (const [name, size] of Object.entries(sizes)) this.element.style.setProperty(name, `${Math.floor(size)}px`);
  }
}
