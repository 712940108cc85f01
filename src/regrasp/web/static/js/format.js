// Values as people read them.
import { session } from "./api.js";
import { h } from "./dom.js";

export const count = (number) => number.toLocaleString("en-US");
export const countOf = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (term) => String(term).replaceAll("_", " ");
export const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
export const lastPart = (path) =>
  path
    .replace(/[/\\]+$/, "")
    .split(/[/\\]/)
    .pop();
export const streamName = (name) => name.replace(/^observations?[./](images?[./])?/, "");
export const spanText = ({ start_s, end_s }) => `${start_s.toFixed(2)}–${end_s.toFixed(2)} s`;
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export function moment(iso) {
  const date = new Date(iso),
    year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}

export function length(seconds) {
  const whole = Math.round(seconds);
  return seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

export function shown(value) {
  if (value === null || value === undefined) return "";
  if (Array.isArray(value)) return value.slice(0, 12).map(shown).join(", ") + (value.length > 12 ? " …" : "");
  if (typeof value === "number" && !Number.isInteger(value)) {
    return String(Math.abs(value) < 1000 ? +value.toPrecision(4) : Math.round(value));
  }
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** A source that was given no name goes by the last part of its path, or by more where another ends alike. */
export function valueText(key, value) {
  if (key !== "source") return shown(value);
  return Object.hasOwn(session.namesakes, value) ? session.namesakes[value] : lastPart(String(value));
}

/** An episode's name. A long one loses the end of its source, and never its number. */
export function named(spec, title, properties = {}) {
  const colon = title.lastIndexOf(":"),
    parts = [h("span.clip", title.slice(0, colon)), title.slice(colon)];
  return h(`${spec}.named`, { title, ...properties }, parts);
}

const TONES = new Map(
  Object.entries({
    pass: "good",
    success: "good",
    review: "doubt",
    warning: "doubt",
    partial: "doubt",
    reject: "bad",
    error: "bad",
    failure: "bad",
  }),
);
export const toneOf = (value) => TONES.get(value) ?? "plain";
export const tag = (text, tone = toneOf(text), title = undefined) => h(`span.tag.${tone}`, { title }, words(text));

export function verdictTag({ verdict, gate_verdict }) {
  if (!verdict) return tag("not checked");
  const isOverruled = gate_verdict && verdict !== gate_verdict;
  return tag(
    verdict,
    toneOf(verdict) + (isOverruled ? ".solid" : ""),
    isOverruled ? `A person's; the gate's is ${gate_verdict}` : null,
  );
}
