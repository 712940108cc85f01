// Play, step and speed: the buttons and their keys.
import { button, fill, h, iconButton, setting } from "../dom.js";
import { clamp } from "../format.js";
import { bindKeys } from "../keys.js";
import { SPEEDS } from "./clock.js";

const speed = setting("speed", 1);
export const autoplay = setting("autoplay", true);

export function transport(clock, signal) {
  const setSpeed = (value) => (speed.set(value), clock.setSpeed(value));
  const changeSpeed = (by) => setSpeed(SPEEDS[clamp(SPEEDS.indexOf(clock.speed) + by, 0, SPEEDS.length - 1)]);
  const toggle = h("span"),
    speeds = h(".segments", { role: "group", "aria-label": "Speed" });
  const time = h("span.time"),
    frame = h("span.frame.soft");
  clock.setSpeed(speed.get());
  clock.on("state", () => {
    fill(
      toggle,
      iconButton(clock.isPlaying ? "pause" : "play", clock.isPlaying ? "Pause" : "Play", () => clock.toggle(), {
        "data-focus": "play",
      }),
    );
    fill(
      speeds,
      SPEEDS.map((value) =>
        button(`${value}×`, () => setSpeed(value), { "aria-pressed": String(value === clock.speed) }),
      ),
    );
  });
  clock.on("tick", () => {
    time.textContent = `${clock.time.toFixed(2)} / ${clock.duration.toFixed(2)} s`;
    frame.textContent = `frame ${clock.frame} of ${clock.frames.count}`;
  });
  bindKeys(
    "Watch",
    [
      ["Space", "Play or pause", () => clock.toggle()],
      ["ArrowLeft ,", "One frame back", () => clock.step(-1)],
      ["ArrowRight .", "One frame on", () => clock.step(1)],
      ["Shift+ArrowLeft", "One second back", () => clock.seek(clock.time - 1)],
      ["Shift+ArrowRight", "One second on", () => clock.seek(clock.time + 1)],
      ["Home", "To the first frame", () => clock.step(-Infinity)],
      ["End", "To the last frame", () => clock.step(Infinity)],
      ["[ -", "Slower", () => changeSpeed(-1)],
      ["] + =", "Faster", () => changeSpeed(1)],
    ],
    signal,
  );
  signal.addEventListener("abort", () => clock.pause());
  return h(
    ".transport",
    iconButton("back", "One frame back", () => clock.step(-1)),
    toggle,
    iconButton("forward", "One frame on", () => clock.step(1)),
    time,
    frame,
    speeds,
    h(
      "label.soft",
      { title: "Play each episode as it opens" },
      h("input", {
        type: "checkbox",
        checked: autoplay.get(),
        onchange: (event) => autoplay.set(event.target.checked),
      }),
      "Autoplay",
    ),
  );
}

/** Calls `move` with the time under the pointer, from this press until its release. */
export function drag(event, area, clock, move, done = () => {}) {
  if (event.button) return;
  const { left, width } = area.getBoundingClientRect(),
    stop = new AbortController();
  const timeOf = ({ clientX }) => clamp((clientX - left) / width, 0, 1) * clock.duration;
  event.preventDefault();
  event.stopPropagation();
  addEventListener("pointermove", (moved) => move(timeOf(moved)), stop);
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (stop.abort(), done()), stop);
  move(timeOf(event));
}

export function scrub(event, area, clock) {
  drag(event, area, clock, (time) => (clock.pause(), clock.seek(time)));
}
