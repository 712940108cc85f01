// Narrowing a list: the chips of its filters, the dialog that adds one, and the counts at the side.
import { get } from "../api.js";
import { pick } from "../dialogs.js";
import { button, h, iconButton } from "../dom.js";
import { count, countOf, toneOf, valueText, words } from "../format.js";

const RELATIONS = {
  "=": "is",
  "!=": "is not",
  "~": "contains",
  ">": "is over",
  ">=": "is at least",
  "<": "is under",
  "<=": "is at most",
};
const FIRST_FACETS = ["verdict", "finding", "outcome", "disputed", "source", "task"];
const MOST_FACETS = 14,
  MOST_FACET_VALUES = 200;
export const FACET_VALUES = 6;

export const parseFilter = (text) =>
  text.match(/^([\p{L}\p{N}_.]+)\s*(!=|>=|<=|[=<>~])\s*(.*)$/su)?.slice(1) ?? [text, "", ""];
const keyText = (key) => words(key).replace(/^span\./, "span: ");
const toggled = (filters, filter) =>
  filters.includes(filter) ? filters.filter((one) => one !== filter) : [...filters, filter];

export function chips(selection, change) {
  const chip = (content, title, without) =>
    h(
      "span.chip",
      { title },
      h("span.clip", content),
      iconButton("close", `Remove ${title}`, () => change(without)),
    );
  return [
    selection.like &&
      chip(
        [
          "most like ",
          h("a", { href: `/episodes/${encodeURIComponent(selection.like)}` }, selection.like.slice(0, 11)),
        ],
        "the likeness",
        { like: "" },
      ),
    selection.f.map((filter) => {
      const [key, relation, value] = parseFilter(filter);
      const test = value
        ? [` ${RELATIONS[relation]} `, h("b", valueText(key, value))]
        : [": ", h("b", relation === "=" ? "none" : "any")];
      return chip([keyText(key), test], filter, { f: toggled(selection.f, filter) });
    }),
  ];
}

/** Gives a filter on `key`, or on one that it asks for. */
export async function askFilter(selection, keys, key = undefined) {
  const whole = (text) =>
    parseFilter(text)[1] ? [{ label: text, hint: "Use this filter", value: { filter: text } }] : [];
  const known = keys.filter(({ values }) => values !== 0).map((one) => ({ label: keyText(one.key), value: one }));
  const chosen = key
    ? keys.find((one) => one.key === key)
    : await pick("Filter by", known, { typed: whole, placeholder: "A key, or a filter such as duration_s>20" });
  if (!chosen || chosen.filter) return chosen?.filter;
  const counted = (await get("values", { ...selection, key: chosen.key, limit: 1000 }))[chosen.key];
  const choices = counted.map(({ value, episodes }) => ({
    label: valueText(chosen.key, value) || "unknown",
    group: countOf(episodes, "episode"),
    value: `${chosen.key}=${value}`,
  }));
  const typed = (text) =>
    (chosen.is_number ? [">", "<", "=", "!="] : ["~", "=", "!="]).map((relation) => ({
      label: `${RELATIONS[relation]} ${text}`,
      value: chosen.key + relation + text,
    }));
  return pick(`Filter by ${keyText(chosen.key)}`, choices, {
    typed,
    placeholder: chosen.is_number ? "A number" : "A value, or part of one",
  });
}

/** The keys that tell episodes apart without naming each. */
export function facetKeys(keys) {
  const telling = keys.filter(
    (one) => !one.computed && !one.is_number && one.values > 1 && one.values <= MOST_FACET_VALUES,
  );
  return [...new Set([...FIRST_FACETS, ...telling.map((one) => one.key), "reviewed_by"])].slice(0, MOST_FACETS);
}

export function facets(counted, selection, change, showAll) {
  const row = (key, { value, episodes }) => {
    const filter = `${key}=${value}`,
      tone = ["verdict", "outcome"].includes(key) ? `dot.${toneOf(value)}` : "";
    const text =
      key === "finding" ? words(value) : valueText(key, value) || (key === "verdict" ? "not checked" : "unknown");
    return h(
      "li",
      button(
        [h(`span.clip.${tone}.${value ? "" : "soft"}`, text), h("span.time", count(episodes))],
        () => change({ f: toggled(selection.f, filter) }),
        { kind: "entry.row", title: filter, "aria-pressed": String(selection.f.includes(filter)) },
      ),
    );
  };
  return Object.entries(counted)
    .filter(([key, values]) => key === "verdict" || values.some(({ value }) => value))
    .map(([key, values]) =>
      h(
        "section",
        h("h3", keyText(key)),
        h(
          "ul",
          values.slice(0, FACET_VALUES).map((value) => row(key, value)),
        ),
        values.length > FACET_VALUES && button("More…", () => showAll(key), { kind: "link", "data-focus": key }),
      ),
    );
}
