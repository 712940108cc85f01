// Findings, phases, takeovers and other spans along the episode, with the trim and the marked span over them.
import { button, fill, h } from "../dom.js";
import { shown, spanText, toneOf, words } from "../format.js";
import { labelText } from "../labels.js";
import { drag, scrub } from "./transport.js";

const TICKS_S = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 14400];
const MOST_TICKS = 14,
  WINDOW_PX_PER_TICK = 70,
  MOST_ROWS = 3;
const DERIVED = ["lead_up", "hand_back"];

const longestFirst = (a, b) => b.end_s - b.start_s - (a.end_s - a.start_s);

const laneOf = ({ values }) => {
  const has = (...keys) => keys.some((key) => key in values);
  return has("takeover", "takeover_reason", ...DERIVED)
    ? "Takeovers"
    : has("phase", "phase_number", "recorded_phase")
      ? "Phases"
      : "Spans";
};

export function spanName({ values }) {
  const named = values.phase ?? values.takeover_reason ?? values.failure_mode ?? values.recorded_phase;
  if (named) return words(named);
  if ("phase_number" in values) return String(values.phase_number);
  const [key, value] = Object.entries(values).find(([one]) => one === "takeover") ?? Object.entries(values)[0];
  return value === true || ["takeover", ...DERIVED].includes(key) ? words(key) : `${words(key)} ${shown(value)}`;
}

function toneFor(span) {
  const { values } = span,
    lane = laneOf(span);
  if (DERIVED.some((key) => key in values) || values.phase === "idle") return "plain";
  return lane === "Takeovers" ? "human" : lane === "Phases" ? "phase" : "failure_mode" in values ? "bad" : "plain";
}

/** `annotate` repeats the recorded takeovers with more about them, and the fuller one is enough. */
function withoutRepeats(spans) {
  const place = (span) => (span.kind === "rule" && "takeover" in span.values ? `${span.start_s} ${span.end_s}` : span);
  return [...Map.groupBy(spans, place).values()].map((same) => same.at(-1));
}

export function timeline(view) {
  const { clock, marking } = view;
  const across = ({ start_s, end_s }) => ({
    left: `${(100 * start_s) / clock.duration}%`,
    width: `${(100 * (end_s - start_s)) / clock.duration}%`,
  });
  const mostTicks = Math.min(MOST_TICKS, innerWidth / WINDOW_PX_PER_TICK);
  const step = TICKS_S.find((one) => clock.duration / one <= mostTicks) ?? clock.duration;
  const ticks = Array.from({ length: Math.ceil(clock.duration / step - 0.3) }, (_, n) => +(n * step).toFixed(1));
  const ruler = h(
    ".area.ruler",
    { onpointerdown: (event) => (event.shiftKey ? drawMark(event) : scrub(event, ruler, clock)) },
    ticks.map((time) => h("span", { style: across({ start_s: time, end_s: time }) }, `${time} s`)),
  );
  const lanes = h("div"),
    overlay = h(".overlay");

  function drawMark(event) {
    let first;
    drag(event, ruler, clock, (time) => {
      const edge = clock.nearestEdge(time);
      first ??= edge;
      clock.pause();
      clock.seek(edge);
      marking.set(edge === first ? null : { start_s: Math.min(first, edge), end_s: Math.max(first, edge) });
    });
  }

  const handle = (edge) =>
    h(`.handle.${edge}`, {
      onpointerdown: (event) =>
        drag(
          event,
          ruler,
          clock,
          (time) => {
            const mark = { ...marking.mark, [edge]: clock.nearestEdge(time) };
            clock.pause();
            clock.seek(mark[edge]);
            if (mark.start_s < mark.end_s) marking.set(mark);
          },
          () => marking.move({}),
        ),
    });

  /** The first of `blocks` get rows of their own. In the last row, the short ones lie on the long. */
  function lane(title, blocks, hint) {
    const rows = [],
      endOf = (block) => Math.max(block.end_s, block.start_s + clock.duration / 200) - 1e-6;
    for (const block of blocks) {
      const isApart = (other) => endOf(other) <= block.start_s || endOf(block) <= other.start_s;
      const free = rows.findIndex((row) => row.every(isApart));
      block.row = free >= 0 ? free : Math.min(rows.length, MOST_ROWS - 1);
      (rows[block.row] ??= []).push(block);
    }
    return h(
      ".lane",
      h("span.soft", title),
      h(
        ".area",
        { style: { "--rows": rows.length || 1 }, onpointerdown: drawMark },
        !blocks.length && h("span.hint", hint),
        blocks.toSorted(longestFirst).map((block) =>
          button(block.text, block.act, {
            kind: `block.${block.tone}`,
            title: `${block.title}, ${spanText(block)}`,
            tabIndex: -1,
            style: { ...across(block), "--row": block.row },
            onpointerdown: (event) => event.stopPropagation(),
          }),
        ),
      ),
    );
  }

  function draw() {
    const findings = view.episode.findings
      .filter((finding) => finding.start_s !== null)
      .map((one) => ({
        ...one,
        end_s: one.end_s ?? one.start_s,
        text: words(one.check),
        title: one.message,
        tone: toneOf(one.severity),
        act: () => view.showFinding(one),
      }));
    const blocks = Map.groupBy(
      withoutRepeats(marking.spans.filter((span) => !span.values.trim)).map((span) => ({
        ...span,
        text: spanName(span),
        title: `${labelText(span.values)}, by ${span.author}`,
        tone: `${toneFor(span)}.${span.kind}`,
        act: () => marking.choose(span),
      })),
      laneOf,
    );
    fill(
      lanes,
      findings.length > 0 && lane("Findings", findings),
      ["Phases", "Takeovers"].map((title) => blocks.has(title) && lane(title, blocks.get(title))),
      lane("Spans", blocks.get("Spans") ?? [], "Drag here, or press I and O, to mark a span"),
    );
    drawOverlay();
  }

  function drawOverlay() {
    const { mark } = marking,
      { trim } = view.episode;
    const cuts = trim
      ? [
          { start_s: 0, end_s: trim.start_s },
          { start_s: trim.end_s, end_s: clock.duration },
        ]
      : [];
    fill(
      overlay,
      cuts.map((cut) => h(".cut", { style: across(cut) })),
      mark && h(".mark", { style: across(mark) }, handle("start_s"), handle("end_s")),
    );
  }

  marking.addEventListener("change", drawOverlay);
  view.on("change", draw);
  return { overlay, element: h(".timeline", h(".lane", h("span"), ruler), lanes) };
}
