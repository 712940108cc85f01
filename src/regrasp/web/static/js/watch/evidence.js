// Showing a finding: its channel or its camera, beside the episode that it is compared with, and its plots and frames.
import { get } from "../api.js";
import { fill, h, iconButton } from "../dom.js";
import { tag, toneOf } from "../format.js";
import { complain } from "../notices.js";
import { framed } from "../pages/reports.js";

/** `showPlot` is given each finding, or null, and says whether the episode's own plots show it. */
export function evidencePanel(view, showPlot) {
  const element = h("section.evidence", { hidden: true, "aria-label": "Evidence" }),
    { cameras, streams } = view.loaded;
  let shown = new AbortController();

  /** Someone who has gone elsewhere in the meantime stays there. */
  async function seekTellingMoment(path, signal) {
    const { clock } = view,
      time = await get(`${path}/moment`, {}, signal);
    if (!clock.time && !clock.isPlaying) clock.seek(clock.nearestEdge(time));
  }

  async function show(finding, signal) {
    const path = `episodes/${view.episode.id}/findings/${view.episode.findings.indexOf(finding)}`;
    const isPlotted = showPlot(finding),
      isCamera = cameras?.single(finding.stream, signal);
    const [other] = await Promise.all([
      get(`${path}/compared`, {}, signal),
      finding.start_s || seekTellingMoment(path, signal),
    ]);
    if (isPlotted && !other) return;
    const link = other && h("a", { href: `/episodes/${other.id}` }, other.title);
    const frame = framed(`/api/${path}.html`, "Plots and frames", signal);
    // It takes only the height that it needs, and leaves the rest to the episode's own plots.
    frame.addEventListener("load", () => {
      const main = frame.contentDocument.querySelector("main");
      const observer = new ResizeObserver(() => (frame.style.height = `${main.offsetHeight + 1}px`));
      if (main) observer.observe(main);
      signal.addEventListener("abort", () => observer.disconnect());
    });
    fill(
      element,
      h(
        ".row",
        tag(finding.check, toneOf(finding.severity)),
        other && h("span.clip", other.is_named ? "Beside " : "Beside a usual episode, ", link),
        iconButton("close", "Close the evidence (Esc)", () => view.showFinding(null), { kind: "icon.end" }),
      ),
      frame,
    ).hidden = false;
    if (!other || !streams?.cameras.length || !(isCamera || other.is_named || !finding.stream)) return;
    const theirs = await get(`episodes/${other.id}/streams`, {}, signal);
    const { offset_s = 0 } = finding.evidence;
    cameras.single(isCamera ? finding.stream : streams.cameras[0].name, signal, { ...other, ...theirs, offset_s });
  }

  view.addEventListener("finding", ({ detail }) => {
    shown.abort();
    shown = new AbortController();
    fill(element).hidden = true;
    if (detail) show(detail, AbortSignal.any([view.signal, shown.signal])).catch(complain);
    else showPlot(null);
  });
  return element;
}
