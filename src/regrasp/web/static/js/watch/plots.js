// Signals over time, each with its channels' values at the cursor. A click on a channel shows it alone.
import { button, fill, h, setting } from "../dom.js";
import { clamp, countOf, shown } from "../format.js";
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
  if (size && (size < 0.001 || size >= 1e6)) return value.toExponential(1);
  return String(+value.toFixed(clamp(3 - Math.floor(Math.log10(size || 1)), 0, 4)));
}

function stroke(context, clock, { times_s, values, colour, range: [low, high], isDashed }) {
  const { clientWidth: width, clientHeight: height } = context.canvas;
  const x = (n) => (times_s[n] / clock.duration) * width;
  const y = (n) => MARGIN + (height - 2 * MARGIN) * (high > low ? (high - values[n]) / (high - low) : 0.5);
  Object.assign(context, {
    strokeStyle: colour,
    fillStyle: "#e5484d",
    lineWidth: 1.3,
    lineJoin: "round",
    lineCap: "round",
  });
  context.setLineDash(isDashed ? [4, 4] : []);
  context.beginPath();
  values.forEach((value, n) => {
    if (value === null) return context.fillRect(x(n) - 1, 0, 2, height);
    if (!n || values[n - 1] === null) context.moveTo(x(n), y(n));
    context.lineTo(x(n), y(n));
  });
  context.stroke();
}

/** `twin` is the action of a state, or the state of an action. It is drawn dashed beside a channel that is alone. */
function plot(signal, twin, clock, stop) {
  const times = new Times({ times_s: signal.times_s });
  const all = signal.channels.map((channel, number) => ({
    ...channel,
    number,
    times_s: signal.times_s,
    range: rangeOf(channel.values),
  }));
  const changing = all.filter(({ range, values }) => range[1] > range[0] || values.includes(null));
  const lines = (changing.length ? changing : all).map((line, n) => ({
    ...line,
    colour: COLOURS[n % COLOURS.length],
    value: h("span.value"),
  }));
  const spreads = lines.map(({ range }) => range[1] - range[0]).sort((a, b) => a - b);
  const whole = rangeOf(lines.flatMap(({ range }) => range));
  const canvas = h("canvas", {
    role: "img",
    "aria-label": `Plot of ${signal.name}`,
    onpointerdown: (event) => scrub(event, canvas, clock),
  });
  const legend = h(".legend"),
    axis = h(".axis");
  let alone = null,
    showsAll = false,
    hasOwnScales = whole[1] - whole[0] > UNLIKE_RANGES * spreads[spreads.length >> 1] && lines.length > 1;

  function paint() {
    const context = canvas.getContext("2d");
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    const other = alone && twin?.channels[alone.number];
    const drawn = alone
      ? [alone, ...(other ? [{ ...alone, values: other.values, times_s: twin.times_s, isDashed: true }] : [])]
      : lines;
    const range = alone ? rangeOf(drawn.flatMap(({ values }) => rangeOf(values))) : hasOwnScales ? null : whole;
    if (canvas.width) for (const line of drawn) stroke(context, clock, { ...line, range: range ?? line.range });
    fill(
      axis,
      (range ? range.map(shown) : ["lowest", "highest"]).reverse().map((text) => h("span", text)),
    );
  }

  function draw() {
    const unseen = all.length - lines.length + signal.more_channels,
      named = showsAll ? lines : lines.slice(0, MOST_NAMED);
    const chip = (line) =>
      button(
        [lines.length > 1 || line.name !== "[0]" ? h("span", line.name) : "", line.value],
        redrawn(() => (alone = alone === line ? null : line)),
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
      lines.length > 1 &&
        !alone &&
        button(
          hasOwnScales ? "one scale" : "own scales",
          redrawn(() => (hasOwnScales = !hasOwnScales)),
          { kind: "link" },
        ),
      alone && twin && h("span.soft", `dashed: ${twin.name}`),
      unseen > 0 &&
        h("span.soft", `${countOf(unseen, signal.more_channels ? "channel" : "constant channel")} left out`),
    );
  }

  const redrawn = (change) => () => {
    change();
    draw();
    paint();
  };

  const isOpen = opened.get()[signal.name] ?? signal.kind !== "other";
  const remember = () => opened.set({ ...opened.get(), [signal.name]: !element.open });
  const element = h(
    "details.plot",
    { open: isOpen },
    h("summary", { onclick: remember }, signal.name),
    legend,
    h(".lane", axis, canvas),
  );
  const readOut = () => {
    const sample = times.before(clock.time);
    if (element.open) for (const { value, values, range } of lines) value.textContent = reading(values[sample], range);
  };
  const observer = new ResizeObserver(() => (paint(), readOut()));
  observer.observe(canvas);
  stop.addEventListener("abort", () => observer.disconnect());
  clock.addEventListener("tick", readOut, { signal: stop });
  draw();
  return element;
}

export function signalPlots(signals, clock, stop) {
  const twinOf = ({ kind, channels }) => {
    const fitting = signals.filter(
      (other) => other.kind === { state: "action", action: "state" }[kind] && other.channels.length === channels.length,
    );
    return fitting.length === 1 ? fitting[0] : null;
  };
  return signals.map((signal) => plot(signal, twinOf(signal), clock, stop));
}

/** Numbers that were given to frames, such as a reward or a model's progress. Each set has one plot. */
export function curvePlots(curves, clock, stop) {
  const sampled = (curve) => curve.times_s ?? curve.frames.map((frame) => clock.edge(frame));
  return [...Map.groupBy(curves, (curve) => `${curve.set} ${sampled(curve)}`).values()].map((own) => {
    const channels = own.map(({ name, values }) => ({ name, values }));
    return plot(
      { name: own[0].set, kind: "reward", times_s: sampled(own[0]), channels, more_channels: 0 },
      null,
      clock,
      stop,
    );
  });
}
