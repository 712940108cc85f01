// The cameras, and under them the timeline and the plots with their one cursor.
import { fill, h, problem } from "../dom.js";
import { markBar } from "./deciding.js";
import { curvePlots, signalPlots } from "./plots.js";
import { timeline } from "./timeline.js";
import { transport } from "./transport.js";

export function pictures({ cameras, failure }, clock) {
  if (failure) return h(".no-camera", problem(failure));
  if (!cameras.all.length) return h(".no-camera.soft", "This episode has no pictures.");
  cameras.follow(clock);
  return cameras.element;
}

export function cursor(clock) {
  const line = h(".cursor");
  clock.on("tick", () => (line.style.transform = `translateX(${(100 * clock.time) / clock.duration}%)`));
  return h(".overlay.top", line);
}

export function stage(view) {
  const { clock, loaded, signal } = view,
    { streams, cameras } = loaded;
  const { element: lanes, overlay } = timeline(view),
    curves = h("div");
  const [main, others] = [true, false].map((isMain) =>
    (streams?.signals ?? []).filter((one) => (one.kind !== "other") === isMain),
  );
  const tracks = h(".tracks");
  let drawn;
  clock.mustWait = () => cameras?.areBehind;
  view.on("change", () => {
    drawn?.abort();
    drawn = new AbortController();
    fill(curves, curvePlots(view.episode.curves, clock, AbortSignal.any([signal, drawn.signal])));
    tracks.style.setProperty("--plots", main.length + curves.children.length || 1);
  });
  return [
    pictures(loaded, clock),
    h(".controls", transport(clock, signal), markBar(view)),
    fill(
      tracks,
      h(
        ".tracks-content",
        lanes,
        signalPlots(main, clock, signal),
        curves,
        signalPlots(others, clock, signal),
        streams?.more_signals > 0 && h("p.soft", `${streams.more_signals} more signals are not drawn.`),
        streams?.rate_is_assumed && h("p.soft", "The source has no times, so these seconds follow an assumed rate."),
        overlay,
        cursor(clock),
      ),
    ),
  ];
}
