// Signals over time, each with its channels' values at the cursor. A click on a channel shows it alone.
import { button, fill, h, setting } from "../dom.js";
import { clamp, countOf, shown, streamName } from "../format.js";
import { Times } from "./clock.js";
import { scrub } from "./transport.js";

const COLOURS = ["#3b82f6", "#e8823a", "#2fa872", "#d95c7e", "#9a6ee0", "#1fa6bd", "#c2a01c", "#8b95a5"];
const MOST_NAMED = 8,
  UNLIKE_RANGES = 20,
  MARGIN = 5;
const opened = setting("plots", {});

function rangeOf(values) {
  const known = values.filter((value) => value !== null);
  return known.length ? [Math.min(...known), Math.max(...known)] : [0, 0];
}

/** With the digits that tell at this channel's size, so that it keeps its width. */
function reading(value, range) {
  const size = Math.max(...range.map(Math.abs));
  if (value === null) return "NaN";
  if (value && (size < 0.001 || size >= 1e6)) return value.toExponential(1);
  return String(+value.toFixed(clamp(3 - Math.floor(Math.log10(size || 1)), 0, 4)));
}

function stroke(context, clock, { times_s, gaps_after, values, colour, range: [low, high], isDashed, isFaint }) {
  const { clientWidth: width, clientHeight: height } = context.canvas;
  const x = (n) => (times_s[n] / clock.duration) * width;
  const y = (n) => MARGIN + (height - 2 * MARGIN) * (high > low ? (high - values[n]) / (high - low) : 0.5);
  Object.assign(context, {
    strokeStyle: colour,
    fillStyle: "#e5484d",
    globalAlpha: isFaint ? 0.16 : 1,
    lineWidth: 1.3,
    lineJoin: "round",
    lineCap: "round",
  });
  context.setLineDash(isDashed ? [4, 4] : []);
  context.beginPath();
  const gaps = new Set(gaps_after);
  values.forEach((value, n) => {
    if (value === null) return context.fillRect(x(n) - 1, 0, 2, height);
    const isFirst = !n || values[n - 1] === null || gaps.has(n - 1);
    if (isFirst) context.moveTo(x(n), y(n));
    if (isFirst && gaps.has(n)) context.rect(x(n) - 1, y(n) - 1, 2, 2);
    context.lineTo(x(n), y(n));
  });
  context.stroke();
}

const linesOf = ({ name: stream, channels, times_s, gaps_after }) =>
  channels.map((channel) => ({ ...channel, stream, times_s, gaps_after }));
const lineIn = (signal, number) => signal && linesOf(signal).find((line) => line.number === number);

/**
 * `twin` is the action of a state, or the state of an action. It is drawn dashed beside a channel that is alone.
 * Gives its `element`, and `single`, which shows one channel alone or, with none, all again.
 */
function plot(signal, { twin, isMain }, clock, stop) {
  const times = new Times({ times_s: signal.times_s });
  const all = linesOf(signal).map((line) => ({
    ...line,
    range: rangeOf(line.values),
    colour: COLOURS[0],
    value: h("span.value"),
  }));
  const changing = all.filter(({ range, values }) => range[1] > range[0] || values.includes(null));
  const lines = changing.length ? changing : all;
  lines.forEach((line, n) => (line.colour = COLOURS[n % COLOURS.length]));
  const spreads = lines.map(({ range }) => range[1] - range[0]).sort((a, b) => a - b);
  const whole = rangeOf(lines.flatMap(({ range }) => range));
  const canvas = h("canvas", {
    role: "img",
    "aria-label": `Plot of ${signal.name}`,
    onpointerdown: (event) => scrub(event, canvas, clock),
  });
  const legend = h(".legend"),
    axis = h(".axis");
  const areUnlike = whole[1] - whole[0] > UNLIKE_RANGES * spreads[spreads.length >> 1] && lines.length > 1;
  let alone = null,
    partner = null,
    showsAll = false,
    hasOwnScales = areUnlike;

  function paint() {
    const context = canvas.getContext("2d");
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    const dashed = partner && { ...partner, range: rangeOf(partner.values), colour: alone.colour, isDashed: true };
    const drawn = alone
      ? [alone, dashed].filter(Boolean)
      : lines.map((line, n) => ({ ...line, isFaint: hasOwnScales && !showsAll && n >= MOST_NAMED })).reverse();
    const range = hasOwnScales && drawn.length > 1 ? null : rangeOf(drawn.flatMap((line) => line.range));
    if (canvas.width) for (const line of drawn) stroke(context, clock, { ...line, range: range ?? line.range });
    fill(
      axis,
      (range ? range.map(shown) : ["lowest", "highest"]).reverse().map((text) => h("span", text)),
    );
  }

  function single(number, other = lineIn(twin, number)) {
    alone = all.find((line) => line.number === number);
    partner = alone && other;
    hasOwnScales = areUnlike && !alone;
  }

  function draw() {
    const unseen = all.length - lines.length + signal.more_channels,
      named = [...new Set([...(showsAll ? lines : lines.slice(0, MOST_NAMED)), ...(alone ? [alone] : [])])];
    const chip = (line) =>
      button(
        [lines.length > 1 || line.name !== "[0]" ? h("span", line.name) : "", line.value],
        redrawn(() => single(alone === line ? undefined : line.number)),
        {
          kind: `channel.${alone && alone !== line ? "faded" : ""}`,
          title: `${line.name}${line.unit ? `, in ${line.unit}` : ""}`,
          style: { "--colour": line.colour },
          "aria-pressed": String(alone === line),
        },
      );
    fill(
      legend,
      named.map(chip),
      lines.length > MOST_NAMED &&
        button(
          showsAll ? "fewer" : `${lines.length - MOST_NAMED} more`,
          redrawn(() => (showsAll = !showsAll)),
          { kind: "link" },
        ),
      (alone ? partner : lines.length > 1) &&
        button(
          hasOwnScales ? "one scale" : "own scales",
          redrawn(() => (hasOwnScales = !hasOwnScales)),
          { kind: "link" },
        ),
      partner && h("span.soft", `dashed: ${streamName(partner.stream)} ${partner.name}`),
      unseen > 0 &&
        h("span.soft", `${countOf(unseen, signal.more_channels ? "channel" : "constant channel")} left out`),
    );
  }

  const redrawn = (change) => (number, other) => {
    change(number, other);
    draw();
    paint();
    readOut();
  };

  const isOpen = opened.get()[signal.name] ?? (isMain || (signal.kind !== "other" && changing.length > 0));
  const remember = () => opened.set({ ...opened.get(), [signal.name]: !element.open });
  const element = h(
    "details.plot",
    { open: isOpen },
    h(
      "summary",
      { onclick: remember, title: signal.name },
      streamName(signal.name),
      !changing.length && h("span.soft", " constant"),
    ),
    legend,
    h(".lane", axis, canvas),
  );
  const readOut = () => {
    const sample = times.before(clock.time);
    for (const { value, values, range } of element.open ? all : [])
      if (value.isConnected) value.textContent = reading(values[sample], range);
  };
  const observer = new ResizeObserver(() => (paint(), readOut()));
  observer.observe(canvas);
  stop.addEventListener("abort", () => observer.disconnect());
  clock.addEventListener("tick", readOut, { signal: stop });
  draw();
  return { element, signal, single: redrawn(single) };
}

export function signalPlots(signals, clock, stop) {
  const width = ({ channels, more_channels }) => channels.length + more_channels;
  const twinOf = (signal) => {
    const kind = { state: "action", action: "state" }[signal.kind];
    const fitting = signals.filter((other) => other.kind === kind && width(other) === width(signal));
    return fitting.length === 1 ? fitting[0] : undefined;
  };
  const isMain = (signal) => signal.kind !== "other" && signals.find(({ kind }) => kind === signal.kind) === signal;
  return signals.map((signal) => plot(signal, { twin: twinOf(signal), isMain: isMain(signal) }, clock, stop));
}

/** Opens the plot that a finding is about, with its channel alone, and says whether that shows it all. */
export function showEvidence(plots, { stream, evidence: { channel, channels, state, command, curve } }) {
  const named = (name) => plots.find(({ signal }) => signal.name === name);
  const [name, number] = state && command ? state : [stream, channel ?? channels?.[0]];
  for (const { single } of plots) single();
  const { element, single } = named(name) ?? {};
  if (!element) return false;
  element.open = true;
  single(number, state && command ? lineIn(named(command[0])?.signal, command[1]) : undefined);
  element.scrollIntoView({ block: "nearest" });
  return !curve?.length;
}

/** Numbers that were given to frames, such as a reward or a model's progress. Each set has one plot. */
export function curvePlots(curves, clock, stop) {
  const sampled = (curve) => curve.times_s ?? curve.frames.map((frame) => clock.edge(frame));
  return [...Map.groupBy(curves, (curve) => `${curve.set} ${sampled(curve)}`).values()].map((own) => {
    const channels = own.map(({ name, values }, number) => ({ number, name, values }));
    const signal = { name: own[0].set, times_s: sampled(own[0]), channels, more_channels: 0 };
    return plot(signal, { isMain: true }, clock, stop).element;
  });
}
