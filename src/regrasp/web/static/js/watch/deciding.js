// The panel of decisions, and their keys.
import { button, fill, h, iconButton } from "../dom.js";
import { percent, spanText, tag, toneOf, words } from "../format.js";
import { bindKeys } from "../keys.js";

const JUDGED = ["verdict", "outcome", "failure_mode"];

function suggestion(view) {
  const open = view.episode.suggestions.filter((one) => !one.is_accepted);
  const chance = ({ success_probability: p }) => (typeof p === "number" ? `${percent(p)} chance of success` : "");
  return (
    open.length > 0 &&
    h(
      ".callout.model",
      h(
        "div",
        open.map((one) => [
          h("div", "A model suggests ", h("b", { title: words(one.key) }, words(one.value))),
          h(
            ".soft.clip",
            { title: `${one.author}, in ${one.source}` },
            [chance(one), one.author].filter(Boolean).join(", "),
          ),
        ]),
      ),
      button("Use it", () => view.acceptSuggestion(), { key: "Y" }),
    )
  );
}

function opinions({ episode }) {
  const said = episode.opinions.filter(({ values }) => JUDGED.some((key) => key in values));
  if (said.every((one) => one.is_own)) return null;
  const title = episode.disputed.length
    ? `Reviewers disagree on the ${episode.disputed.map(words).join(" and ")}. Releases leave it out until one of them changes their mind, or another reviewer sides with one.`
    : "Reviewed by";
  return h(
    `.callout.opinions.${episode.disputed.length ? "doubt" : "plain"}`,
    h(
      "div",
      h(".soft", title),
      said.map(({ reviewer, is_own, values }) =>
        h(
          ".row",
          h("b", is_own ? "You" : reviewer),
          JUDGED.map((key) => key in values && tag(values[key])),
        ),
      ),
    ),
  );
}

function standing(view, key) {
  const { facts, given_by } = view.episode,
    by = given_by[key];
  if (!by || !facts[key]) return null;
  const isRecorded = by.author.startsWith("regrasp ingest");
  return h(
    ".standing.soft",
    h(
      "span",
      `${words(key)} `,
      h("b", words(facts[key])),
      isRecorded ? ", as recorded" : `, by ${by.kind === "model" ? "the model " : ""}${by.author}`,
    ),
    key in view.own && iconButton("close", `Withdraw your ${words(key)}`, () => view.withdraw(key)),
  );
}

function notImitated({ outcome, regime, verdict }) {
  const what = { failure: "a failure", partial: "a partial success" }[outcome] ?? (regime === "play" && "play");
  return (
    what && verdict !== "reject" && h(".soft", `Even if accepted, it stays out of data to imitate, as it is ${what}.`)
  );
}

export function decisionPanel(view) {
  const element = h("section.decide", { "aria-label": "Decide" }),
    { marking } = view;
  view.on("change", () => {
    const { facts, given_by } = view.episode;
    const choice = (key, value, label, hotkey, act) =>
      button(label, () => act(value), {
        key: hotkey,
        kind: `choice.${toneOf(value)}`,
        "aria-pressed": String(facts[key] === value && given_by[key]?.kind === "person"),
      });
    const verdict = (...shown) => choice("verdict", ...shown, (value) => view.judge(value));
    const outcome = (...shown) => choice("outcome", ...shown, (value) => view.setOutcome(value));
    fill(
      element,
      h(
        ".choices-row",
        verdict("pass", "Accept", "A"),
        verdict("reject", "Reject", "R"),
        verdict("review", "Unsure", "D"),
      ),
      h(
        ".choices-row",
        outcome("success", "Success", "S"),
        outcome("failure", "Failure", "F"),
        outcome("partial", "Partial", "G"),
      ),
      h(
        ".choices-row.lesser",
        button("Reason", () => view.giveReason(), { key: "M" }),
        button("Label", () => view.label(), { key: "L" }),
        button("Note", () => view.edit("note", "Note"), { key: "C" }),
      ),
      JUDGED.map((key) => standing(view, key)),
      notImitated(facts),
      suggestion(view),
      opinions(view),
    );
  });
  bindKeys(
    "Spans",
    [
      ["i", "Start the span at this frame", () => marking.markIn()],
      ["o", "End the span with this frame", () => marking.markOut()],
      ["l", "Label the span: a phase or a reason", () => view.label()],
      ["t", "Trim the episode to the span", () => marking.trim()],
      ["j", "Next finding or span", () => view.jump(1)],
      ["k", "Previous finding or span", () => view.jump(-1)],
      ["Delete Backspace", "Remove the chosen span", () => marking.remove()],
      ["Escape", "Drop the mark, or close the evidence", () => view.showFinding(null)],
    ],
    view.signal,
  );
  bindKeys(
    "Decide",
    [
      ["a", "Accept", () => view.judge("pass")],
      ["r", "Reject", () => view.judge("reject")],
      ["d", "Unsure: leave it to another", () => view.judge("review")],
      ["s", "Success", () => view.setOutcome("success")],
      ["f", "Failure", () => view.setOutcome("failure")],
      ["g", "Partial success", () => view.setOutcome("partial")],
      ["m", "Why it failed", () => view.giveReason()],
      ["y", "Use the model's suggestion", () => view.acceptSuggestion()],
      ["e", "Correct the instruction", () => view.edit("task", "Instruction")],
      ["c", "Write a note", () => view.edit("note", "Note")],
    ],
    view.signal,
  );
  return element;
}

/** Beside the play buttons: marking a span, and what can be done with one. */
export function markBar(view) {
  const element = h(".markbar"),
    { marking } = view;
  const draw = () => {
    const { mark } = marking;
    fill(
      element,
      mark && h("span.time", spanText(mark)),
      button("In", () => marking.markIn(), { key: "I" }),
      button("Out", () => marking.markOut(), { key: "O" }),
      mark && [
        mark.span?.kind === "model" && button("Use it", () => marking.adopt(), { key: "Y" }),
        button("Label", () => marking.label(), { key: "L" }),
        mark.span?.is_editable
          ? button("Remove", () => marking.remove(), { key: "Del" })
          : button("Trim", () => marking.trim(), { key: "T" }),
        iconButton("close", "Drop the mark", () => marking.set(null)),
      ],
    );
  };
  marking.addEventListener("change", draw);
  draw();
  return element;
}
