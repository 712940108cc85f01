// What is known of an episode: findings, spans, facts and history.
import { go, query } from "../api.js";
import { pick } from "../dialogs.js";
import { button, fill, h, iconButton, setting } from "../dom.js";
import { countOf, moment, shown, spanText, streamName, tag, toneOf, valueText, words } from "../format.js";
import { propose } from "../pages/examples.js";
import { undoCommit } from "../saving.js";
import { spanName } from "./timeline.js";

const SHOWN_ELSEWHERE = [
  "task",
  "verdict",
  "gate_verdict",
  "outcome",
  "failure_mode",
  "source_path",
  "source_index",
  "start_ns",
  "duration_s",
  "note",
];
const LAST = ["frames", "rate_hz", "storage", "ingested_in", "revision", "id"];
const MOST_SPANS = 50;
const closed = setting("sections", {});
const FACT_NAMES = { rate_hz: "frames a second", ingested_in: "added in commit", storage: "raw files", id: "ID" };
const sentence = (text) => text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, ".");
const withWholeOptions = (text) => text.split(/(--[\w-]+)/).map((part, n) => (n % 2 ? h("span.option", part) : part));
const isSame = (one, other) => ["check", "stream", "start_s"].every((key) => one[key] === other?.[key]);

function section(title, number, ...content) {
  const remember = (event) => closed.set({ ...closed.get(), [title]: event.currentTarget.parentNode.open });
  return h(
    `details.${title.toLowerCase()}`,
    { open: !closed.get()[title] },
    h("summary", { onclick: remember, "data-focus": title }, title, number > 0 && h("span.count", number)),
    content,
  );
}

function finding(view, one) {
  const head = [
    tag(one.check, toneOf(one.severity)),
    h("span.soft.clip", one.stream && streamName(one.stream)),
    h("span.time", one.start_s === null ? "" : `${one.start_s.toFixed(2)} s`),
  ];
  return h(
    `li.finding.${isSame(one, view.finding) ? "current" : ""}`,
    button([h("span.row", head), h("p", sentence(one.message))], () => view.showFinding(one), {
      kind: "entry",
      title: "Show the evidence",
    }),
    one.remedy && h("p.remedy.soft", withWholeOptions(one.remedy.replaceAll("`", ""))),
  );
}

function findings(view) {
  const { findings: all, not_checked, facts } = view.episode;
  const isAsked = facts.review_reason && !all.some((one) => one.check === facts.review_reason);
  const nothing = facts.gate_verdict
    ? "The gate found nothing."
    : ["The gate has not checked it. ", h("a", { href: "/gate" }, "Run the gate")];
  return section(
    "Findings",
    all.length,
    h(
      "ul",
      isAsked && h("li.entry", tag(facts.review_reason, "model"), h("p", facts.review_message)),
      all.map((one) => finding(view, one)),
    ),
    !all.length && h("p.soft", nothing),
    not_checked.length > 0 &&
      h("details.soft", h("summary", `${countOf(not_checked.length, "check")} could not run`), not_checked.map(words).join(", ")),
  );
}

function spans({ marking, episode, clock }) {
  const all = marking.spans,
    own = all.filter((span) => span.kind !== "rule").slice(0, MOST_SPANS);
  const row = (span) =>
    h(
      "li.row",
      button(
        [
          h("b", spanName(span)),
          h("span.soft.clip", span.kind === "model" ? `model ${span.author}` : span.author),
          h("span.time", spanText(span)),
        ],
        () => marking.choose(span),
        { kind: "entry.row" },
      ),
      span.is_editable && iconButton("close", `Remove ${spanName(span)}`, () => marking.remove(span)),
    );
  const hasPhasesBy = (kind) => all.some((span) => span.kind === kind && "phase" in span.values);
  const [isProposed, isMarked] = [hasPhasesBy("model"), hasPhasesBy("person")],
    hasPhases = isProposed || all.some((span) => "phase_number" in span.values);
  const carry = async (accept) => (await propose(episode.id, { accept })) && go("/examples");
  const likeThisFrame = ({ target }) =>
    (target.href = `/search${query({ yes: `${episode.id}@${(clock.edge(clock.frame) + 0.001).toFixed(3)}` })}`);
  return section(
    "Spans",
    own.length,
    h("ul", own.map(row)),
    !own.length && h("p.soft", "No one has marked a span."),
    h(
      ".offers",
      !hasPhases && button("Find this task's phases", () => marking.findPhases(), { kind: "link" }),
      isProposed && button("Its phases are right", () => carry([episode.id]), { kind: "link" }),
      isMarked && button("Carry these phases to the rest", () => carry([]), { kind: "link" }),
      h("a", { href: "/search", onclick: likeThisFrame }, "Find frames like this one"),
    ),
  );
}

function facts({ episode }) {
  const keys = Object.keys(episode.facts)
    .filter((key) => !SHOWN_ELSEWHERE.includes(key))
    .sort((a, b) => LAST.indexOf(a) - LAST.indexOf(b));
  const link = (key, value) =>
    h("a", { href: `/episodes${query({ f: `${key}=${value}` })}`, title: String(value) }, valueText(key, value));
  const byModel = (key) => episode.given_by[key]?.kind === "model" && tag("model", "model");
  return section(
    "Facts",
    0,
    h(
      "dl",
      keys.map((key) => [
        h("dt", Object.hasOwn(FACT_NAMES, key) ? FACT_NAMES[key] : words(key)),
        h(
          "dd.clip",
          [episode.facts[key]].flat().map((value) => [link(key, value), " "]),
          byModel(key),
        ),
      ]),
    ),
  );
}

function change({ key, before, after, start_s, end_s, frame }) {
  const place =
    frame !== null
      ? ` at frame ${frame}`
      : start_s !== null && end_s !== null
        ? ` at ${spanText({ start_s, end_s })}`
        : "";
  return h(
    "li.clip",
    { title: shown(after ?? before) },
    `${words(key.split(" ").map(streamName).join(" "))}${place}: `,
    before !== null && [h("del", shown(before)), " "],
    after !== null && h("b", shown(after)),
  );
}

/** A ranking is one statement about two episodes, so it goes back whole. */
async function undoEntry({ commit, episodes, changes }, { id, title }) {
  const isRanking = changes.some(({ key }) => ["better_than", "tied_with"].includes(key));
  if (episodes === 1 || isRanking) return undoCommit(commit, `your ${isRanking ? "ranking of" : "decision on"} ${title}`);
  const all = countOf(episodes, "episode");
  const reach = await pick(`This decision was made on ${all}`, [
    { label: `Undo it for ${title} only`, value: "here" },
    { label: `Undo it for all ${all}`, value: "all" },
  ]);
  if (reach) undoCommit(commit, `your decision on ${reach === "all" ? all : title}`, reach === "all" ? undefined : id);
}

function history({ episode }) {
  const undone = episode.history.map((entry) => entry.undoes);
  const entryOf = (entry) =>
    h(
      "li",
      h(
        ".row",
        h("b", { title: entry.versions.join(", ") }, entry.notes[0] ?? entry.author),
        entry.kind === "model" && tag("model", "model"),
        h("span.time", { title: `Commit ${entry.commit}` }, moment(entry.time)),
        entry.can_undo &&
          !undone.includes(entry.commit) &&
          button("Undo", () => undoEntry(entry, episode), { kind: "link" }),
      ),
      h(
        "ul.soft",
        entry.notes.slice(1).map((note) => h("li", note)),
        entry.changes.map(change),
        entry.more_changes > 0 && h("li", `and ${entry.more_changes} more`),
        entry.kind === "person" && entry.episodes > 1 && h("li", `with ${countOf(entry.episodes - 1, "other episode")}`),
        entry.message && h("li", h("i", entry.undoes ? "took a decision back" : entry.message)),
      ),
    );
  return section("History", episode.history.length, h("ol", episode.history.map(entryOf)));
}

export function details(view) {
  const element = h(".details");
  const draw = () => {
    const { note } = view.episode.facts;
    fill(
      element,
      note && h("p.callout.plain", note),
      [findings, spans, history, facts].map((part) => part(view)),
    );
  };
  view.onceWatched(() => view.on("change", draw));
  view.addEventListener("finding", draw);
  return element;
}
