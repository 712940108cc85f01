// The cameras, and under them the timeline and the plots with their one cursor.
import { fill, h, problem } from "../dom.js";
import { bindKeys } from "../keys.js";
import { markBar } from "./deciding.js";
import { evidencePanel } from "./evidence.js";
import { curvePlots, showEvidence, signalPlots } from "./plots.js";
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
    [tracks, signals, curves] = [h(".tracks"), h("div"), h("div")];
  let plots = [],
    drawn;
  clock.mustWait = () => cameras?.areBehind;
  view.onceWatched(() => {
    plots = signalPlots(streams?.signals ?? [], clock, signal);
    const elements = plots.map(({ element }) => element);
    const firstKinds = new Set(plots.map((plot) => plot.signal.kind).filter((kind) => kind !== "other")).size;
    fill(
      signals,
      elements.toSpliced(firstKinds, 0, curves),
      streams?.more_signals > 0 && h("p.soft", `${streams.more_signals} more signals are not drawn.`),
      streams?.rate_is_assumed && h("p.soft", "The source has no times, so these seconds follow an assumed rate."),
    );
    view.on("change", () => {
      drawn?.abort();
      drawn = new AbortController();
      fill(curves, curvePlots(view.episode.curves, clock, AbortSignal.any([signal, drawn.signal])));
      tracks.style.setProperty("--plots", elements.filter(({ open }) => open).length + curves.children.length || 1);
    });
  });
  const evidence = evidencePanel(view, (finding) => {
    tracks.style.scrollPaddingTop = `${lanes.offsetHeight}px`;
    return showEvidence(plots, finding ?? { evidence: {} });
  });
  bindKeys("Watch", [["z", "Enlarge each camera in turn", () => cameras?.enlargeNext()]], signal);
  return [
    pictures(loaded, clock),
    h(".controls", transport(clock, signal), markBar(view)),
    evidence,
    fill(tracks, h(".tracks-content", lanes, signals, overlay, cursor(clock))),
  ];
}
