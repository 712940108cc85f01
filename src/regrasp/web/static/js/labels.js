// Choosing labels from the vocabulary.
import { session } from "./api.js";
import { pick } from "./dialogs.js";
import { words } from "./format.js";

export const VERDICTS = { pass: "accepted", reject: "rejected", review: "unsure about" };

const plain = (text) => (/^(true|false|-?(0|[1-9]\d{0,14})(\.\d*[1-9])?)$/.test(text) ? JSON.parse(text) : text);

/** Gives values such as {phase: "grasp"}. Any other label can be typed as KEY=VALUE. */
export function pickLabel(title, keys) {
  const choices = keys.flatMap((key) =>
    Object.entries(session.vocabulary[key] ?? {}).map(([term, meaning]) => ({
      label: words(term),
      hint: meaning,
      group: words(key),
      value: { [key]: term },
    })),
  );
  const typed = (text) => {
    const [, key, value] = text.match(/^([^=]+)=(.*)$/) ?? [];
    if (!key) return keys.includes("phase") ? [{ label: text, hint: "A new phase", value: { phase: text } }] : [];
    return [
      {
        label: text,
        hint: value ? "Your own label" : "Removes this label",
        value: { [key.trim()]: value ? plain(value.trim()) : null },
      },
    ];
  };
  return pick(title, choices, { typed, placeholder: "Type to narrow, or KEY=VALUE" });
}

export const keysBut = (...left) => Object.keys(session.vocabulary).filter((key) => !left.includes(key));

export const labelText = (values) =>
  Object.entries(values)
    .map(([key, value]) =>
      value === null ? `no ${words(key)}` : value === true ? words(key) : `${words(key)} ${words(value)}`,
    )
    .join(", ");
