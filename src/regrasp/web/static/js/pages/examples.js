// Labelling by example: carrying marks to a task's other episodes, and answering what is doubtful.
import { get, go, query, runJob } from "../api.js";
import { ask } from "../dialogs.js";
import { button, emptyStore, fill, h } from "../dom.js";
import { countOf, tag, words } from "../format.js";
import { notify, withProgress } from "../notices.js";
import { decide, settled } from "../saving.js";

export const momentLink = (episode, t) =>
  h(
    "a",
    { href: `/episodes/${episode}${query({ t })}` },
    h("img", { src: `/api/episodes/${episode}/thumbnail.jpg${query({ t })}`, alt: `At ${t.toFixed(1)} s`, loading: "lazy" }),
  );

/** Runs `annotate` on an episode's task, and says whether that worked. */
export async function propose(episode, form = {}) {
  await settled();
  const done = await withProgress("Labelling from the examples", (report) =>
    runJob(`episodes/${episode}/proposals`, form, report),
  );
  for (const note of done?.notes ?? []) notify(note, { stays: true });
  return Boolean(done);
}

function taskCard({ proposals: task, advice, asked }, signal) {
  const wishes = { ...task.wishes };
  const run = async (form) =>
    (await propose(task.example, { ...wishes, ...form })) && !signal.aborted && go("/examples", { replace: true });
  const wish = (key, text) =>
    h("label.row", h("input", { type: "checkbox", checked: wishes[key], onchange: (e) => (wishes[key] = e.target.checked) }), text);
  const say = (id, outcome) => (decide([id], { values: { outcome } }, `outcome ${outcome} for`), run());
  const answers = {
    phase: (one) => h("a.button", { href: `/episodes/${one.id}${query({ t: one.time_s })}` }, "Check its phases"),
    outcome: (one) =>
      ["success", "failure"].map((kind) => button(kind, () => say(one.id, kind), { kind: kind === one.proposed ? "primary" : "" })),
  };
  const question = (subject) => (one) =>
    h("figure", momentLink(one.id, one.time_s), h(".row", h("b", one.name), tag(one.why, "plain")), h(".row", answers[subject](one)));
  const nameGroup = async ({ name }) => {
    const answer = await ask("Name this group", [{ name: "name", label: "Cause", required: true, maxLength: 64 }]);
    if (answer?.name) run({ groups: { [name]: answer.name } });
  };
  return h(
    "section.card",
    h("h2", task.task || "No task", " ", h("span.soft", countOf(task.episodes, "episode"))),
    task.names.length
      ? h("p", task.names.map((name) => [tag(name, "phase"), " "]))
      : h("p", h("a", { href: `/episodes/${task.example}` }, "Open an episode"), " and mark its phases: I and O set a span, and L names it."),
    h(
      ".row",
      button("Label the rest", () => run(), { kind: "primary" }),
      wish("outcomes", "Outcomes and causes too"),
      wish("pictures", "Use the pictures"),
    ),
    task.notes.map((note) => h("p.soft", note)),
    Object.entries(advice).map(([subject, text]) => [
      h("p", h("b", subject === "phase" ? "Phases. " : "Outcomes. "), text),
      h(".moments", asked[subject].map(question(subject))),
    ]),
    task.groups.map((group) => [
      h(".row", h("b", `${words(group.key)}: ${group.members.length}`), button("Name it", () => nameGroup(group))),
      h(".moments", group.members.slice(0, 6).map((member) => momentLink(...member))),
    ]),
  );
}

export async function examples(page, { signal }) {
  const tasks = await get("examples", {}, signal);
  const cards = tasks.map((task) => taskCard(task, signal));
  fill(page, tasks.length ? h(".sheet.examples", h("h1", "Label by example"), cards) : emptyStore());
}
