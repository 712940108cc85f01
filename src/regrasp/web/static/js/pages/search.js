// A contact sheet of moments, by a sentence or by a frame. The address holds the sentence and the marks.
import { go, query, runJob } from "../api.js";
import { ask } from "../dialogs.js";
import { button, fill, h } from "../dom.js";
import { count, countOf } from "../format.js";
import { notify, withProgress } from "../notices.js";
import { momentLink } from "./examples.js";

export async function search(page, { signal }) {
  const parameters = new URLSearchParams(location.search);
  const form = { sentence: parameters.get("sentence") ?? "", yes: parameters.getAll("yes"), no: parameters.getAll("no") };
  const run = (body) => withProgress("Searching", (report) => runJob("search", body, report, signal));
  const change = (values) => go(`/search${query({ ...form, ...values })}`);
  const input = h("input", { value: form.sentence, maxLength: 500, placeholder: "a hand in view", "aria-label": "What to find" }),
    results = h("div");
  const onsubmit = (event) => (event.preventDefault(), change({ sentence: input.value, yes: [], no: [] }));

  async function save() {
    const answer = await ask("Save as a label", [{ name: "key", label: "Key", required: true, maxLength: 60 }]);
    if (answer?.key && (await run({ ...form, save: answer.key }))) notify(`Saved as ${answer.key}.`);
  }

  async function checkTasks() {
    const found = await run({ tasks: true });
    const link = h("a", { href: `/episodes${query({ f: "task_misfit=true" })}` }, "List them");
    if (found) fill(results, h("p", `${countOf(found.misfits.length, "episode")} may have the wrong task. `, link));
  }

  const tile = ({ episode, name, time_s }) =>
    h(
      "figure",
      momentLink(episode, time_s),
      h(
        ".row",
        h("b", `${name} at ${time_s.toFixed(1)} s`),
        ["yes", "no"].map((side) => button(side, () => change({ [side]: [...form[side], `${episode}@${time_s}`] }))),
      ),
    );
  fill(
    page,
    h(
      ".sheet",
      h("h1", "Search the pictures"),
      h("form.row", { onsubmit }, input, h("button.primary", "Search"), button("Check tasks against pictures", checkTasks)),
      results,
    ),
  );
  const found = (form.sentence.trim() || form.yes.length) && (await run(form));
  if (!found) return;
  const canSave = found.matches !== null;
  fill(
    results,
    h(
      ".row",
      h("span.soft", `${countOf(found.episodes, "episode")}; ${form.yes.length} marked yes and ${form.no.length} no`),
      canSave ? button(`Save ${count(found.matches)} matches as a label`, save) : h("span.soft", "Mark a yes and a no to save it."),
    ),
    h(".moments", found.moments.map(tile)),
  );
}
