// Releases with their lineage: from sources and labels, through a split, to runs and their rollouts.
import { followJob, get, go, post, query, runJob } from "../api.js";
import { ask } from "../dialogs.js";
import { button, empty, fill, h, problem } from "../dom.js";
import { count, countOf, moment, shown, tag, valueText, words } from "../format.js";
import { notify } from "../notices.js";
import { settled } from "../saving.js";

const FORMATS = ["lerobot-v3", "lerobot-v2.1", "mcap", "rrd"].map((name) => [name, name]);
const MOST_OPEN = 3,
  MOST_NAMED = 5;
const literal = (text) => `'${text.replaceAll("'", "''")}'`;
const members = (kind, name, part) =>
  `/episodes${query({ where: `id IN (SELECT episode FROM citations WHERE kind = '${kind}' AND name = ${literal(name)} AND part = ${literal(part)})` })}`;

export async function createRelease(selection = { f: [] }) {
  const { f, q, where, like } = selection;
  const conditions = [...f, q && `“${q}”`, where, like && "the likeness"].filter(Boolean);
  const [{ purposes, splits }, counted] = await Promise.all([
    get("releases"),
    get("values", { ...selection, key: "source", limit: 1000 }).catch(() => ({ source: [] })),
  ]);
  const sources = like || f.some((filter) => /^source\s*=/.test(filter)) ? [] : counted.source;
  const sourceText = ({ value, episodes }) => `${valueText("source", value)} (${countOf(episodes, "episode")})`;
  const sourceField = {
    name: "source",
    label: "Source",
    options: [["", `all ${count(sources.length)}`], ...sources.map((one) => [one.value, sourceText(one)])],
  };
  const named = sources.slice(0, MOST_NAMED).map(sourceText).join(", ") + (sources.length > MOST_NAMED ? " and more" : "");

  async function act({ source, split, ...rest }, report) {
    report("Saving your decisions");
    await settled();
    const filters = source ? [...f, `source=${source}`] : f;
    const made = await runJob("releases", { ...selection, ...rest, f: filters, split: split || null }, report);
    notify(`Created the release ${made.name}`);
    return made;
  }

  const made = await ask(
    "Create a release",
    [
      { name: "name", label: "Name", required: true, pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,99}", placeholder: "v1" },
      ...(sources.length > 1 ? [sourceField] : []),
      {
        name: "purpose",
        label: "Purpose",
        options: Object.entries(purposes).map(([name, meaning]) => [name, `${name}: ${meaning}`]),
      },
      {
        name: "use",
        label: "Use",
        options: [
          ["research", "research"],
          ["commercial", "commercial"],
        ],
      },
      {
        name: "split",
        label: "Split",
        options: [
          ["", "as the store and its sources hold out"],
          ...splits.map((name) => [name, name]),
          ["none", "none: train on held-out episodes too"],
        ],
      },
      { name: "trim", label: "Cut idle ends", value: false },
    ],
    {
      submit: "Create",
      act,
      note: [
        `It freezes ${conditions.length ? `the episodes that match ${conditions.join(", ")}` : "all episodes"}. `,
        "It leaves out those that are rejected, are disputed or await review. A release never changes.",
        sources.length > 1 && h("b", ` They are from ${count(sources.length)} sources: ${named}.`),
      ],
    },
  );
  if (made) go("/releases");
}

async function exportRelease(name, outcome, signal) {
  const job = await ask(`Export ${name}`, [{ name: "to", label: "Format", options: FORMATS }], {
    submit: "Export",
    note: "It is written on the machine that runs this app, and read back before it appears.",
    act: (answer) => post(`releases/${name}/exports`, answer),
  });
  if (job) showExport(job, outcome, signal);
}

/** The app keeps each release's last export, so its result is there on coming back to the page. */
async function showExport(job, outcome, signal) {
  const report = (stage) => fill(outcome, h("p.soft", `Exporting. ${stage}…`));
  const written = await followJob(job, report, signal).catch((error) => void fill(outcome, problem(error)));
  if (!written) return;
  const part = ({ episodes, frames, destination }) =>
    h("div", `${countOf(episodes.length, "episode")} and ${countOf(frames, "frame")} are in `, h("code", destination));
  fill(
    outcome,
    h(
      ".callout.good.exported",
      h(
        "div",
        Object.values(written.parts).map(part),
        written.notes.map((note) => h(".soft", note)),
        written.train_command && h("pre", written.train_command),
      ),
    ),
  );
}

function lineage(release, traced, { runs, reasons }) {
  const step = (title, lines, nothing) =>
    h("li", h("h3", title), lines.length ? lines.map((line) => h("div", line)) : h("span.soft", nothing));
  const own = runs.filter((run) => traced.runs.some(({ name }) => name === run.name));
  const results = (run) =>
    Object.entries(run.results ?? {})
      .map(([key, value]) => `${key} ${shown(value)}`)
      .join(", ");
  return h(
    "ol.lineage",
    step(
      "Sources",
      traced.licensing.sources.map((one) => [
        h("b", one.name),
        h(".soft", `${count(one.episodes)} for training; licence ${one.licenses.join(", ")}`),
      ]),
      "None",
    ),
    step(
      "Labels",
      Object.entries(release.annotations).map(([name, version]) => `${name.replace(/^reviewer\./, "reviewer ")}, version ${version}`),
      "None",
    ),
    step(release.split ? `Split ${release.split}` : "Episodes", [
      ...Object.entries(release.episodes).map(([part, number]) =>
        h("a", { href: members("release", release.name, part) }, `${count(number)} ${part}`),
      ),
      ...Object.entries(release.left_out).map(([why, number]) =>
        h(
          "a.soft",
          { href: members("release_left_out", release.name, why) },
          `left out: ${count(number)} ${reasons[why] ?? words(why)}`,
        ),
      ),
    ]),
    step(
      "Runs",
      own.map((run) => [
        h("b", run.name),
        h(
          "span.soft",
          ` ${[run.kind, run.from.length ? `from ${run.from.join(", ")}` : "", results(run)].filter(Boolean).join(", ")}`,
        ),
      ]),
      "None is recorded",
    ),
    step(
      "Rollouts",
      own
        .filter((run) => run.rollouts)
        .map((run) =>
          h("a", { href: `/episodes${query({ f: `policy=${run.name}` })}` }, `${count(run.rollouts)} of ${run.name}`),
        ),
      "None yet",
    ),
  );
}

/** A list of IDs begins with a comment that says how they were chosen. */
function chosenBy(where) {
  const [, comment] = where.match(/^-- (.*)\nid IN/) ?? [];
  return comment ?? ["Where ", h("code", where)];
}

function card(release, number, listed, signal) {
  const body = h("div", h("p.soft", "Tracing…")),
    outcome = h("div");
  const trace = () =>
    get(`releases/${release.name}`, {}, signal).then(
      (traced) =>
        fill(
          body,
          release.message && h("p", release.message),
          release.where && h("p.soft", chosenBy(release.where)),
          lineage(release, traced, listed),
          Object.entries(release.waivers).map(([what, { reason, episodes }]) =>
            h("p", tag("waiver", "doubt"), ` ${what}, for ${countOf(episodes, "episode")}: ${reason}`),
          ),
          release.notes.map((note) => h("p.soft", note)),
          button("Export…", () => exportRelease(release.name, outcome, signal)),
          outcome,
        ),
      (error) => fill(body, problem(error)),
    );
  const element = h(
    "details.card.release",
    { open: number < MOST_OPEN },
    h(
      "summary",
      h("h2", release.name),
      tag(release.purpose, "phase"),
      tag(release.use),
      h("span.soft", `Approved by ${release.approved_by}, ${moment(release.time)}`),
    ),
    body,
  );
  if (Object.hasOwn(listed.exports, release.name)) showExport(listed.exports[release.name], outcome, signal);
  element.addEventListener("toggle", trace, { once: true });
  return element;
}

export async function releases(page, { signal }) {
  const listed = await get("releases", {}, signal),
    create = button("Create a release", () => createRelease(), { kind: "primary" });
  if (!listed.releases.length) {
    return fill(
      page,
      empty(
        "No release yet",
        "A release freezes the episodes that passed, with their labels and trims, so that training data can be derived again.",
        create,
      ),
    );
  }
  fill(
    page,
    h(
      ".sheet",
      h(".row", h("h1", "Releases"), h(".row.end", create)),
      listed.releases.map((release, number) => card(release, number, listed, signal)),
    ),
  );
}
