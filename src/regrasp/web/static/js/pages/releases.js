// Releases with their lineage: from sources and labels, through a split, to runs and their rollouts.
import { get, go, query, runJob } from "../api.js";
import { ask } from "../dialogs.js";
import { button, empty, fill, h, problem } from "../dom.js";
import { count, countOf, moment, shown, tag, words } from "../format.js";
import { notify, withProgress } from "../notices.js";
import { settled } from "../saving.js";

const FORMATS = ["lerobot-v3", "lerobot-v2.1", "mcap", "rrd"].map((name) => [name, name]);
const MOST_OPEN = 3;
const literal = (text) => `'${text.replaceAll("'", "''")}'`;
const members = (kind, name, part) =>
  `/episodes${query({ where: `id IN (SELECT episode FROM citations WHERE kind = '${kind}' AND name = ${literal(name)} AND part = ${literal(part)})` })}`;

export async function createRelease({ f, q, where, like } = { f: [] }) {
  if (q || where || like)
    return notify("A release is chosen by filters alone here. For SQL, use `regrasp release create --where`.");
  const { purposes, splits } = await get("releases");
  const answer = await ask(
    "Create a release",
    [
      { name: "name", label: "Name", required: true, pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,99}", placeholder: "v1" },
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
      note: `It freezes ${f.length ? `the episodes with ${f.join(", ")}` : "all episodes"}, less those that are rejected or await review. A release never changes.`,
    },
  );
  if (!answer) return;
  await settled();
  if (
    await withProgress(`Creating ${answer.name}`, (report) =>
      runJob("releases", { ...answer, f, split: answer.split || null }, report),
    )
  )
    go("/releases");
}

async function exportRelease(name, outcome) {
  const answer = await ask(`Export ${name}`, [{ name: "to", label: "Format", options: FORMATS }], {
    submit: "Export",
    note: "It is written on the machine that runs this app, and read back before it appears.",
  });
  const written =
    answer && (await withProgress(`Exporting ${name}`, (report) => runJob(`releases/${name}/exports`, answer, report)));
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
      Object.entries(release.annotations).map(([name, version]) => h("code", `${name}@${version}`)),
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

function card(release, number, listed, signal) {
  const body = h("div", h("p.soft", "Tracing…")),
    outcome = h("div");
  const trace = () =>
    get(`releases/${release.name}`, {}, signal).then(
      (traced) =>
        fill(
          body,
          release.message && h("p", release.message),
          release.where && h("p.soft", "Where ", h("code", release.where)),
          lineage(release, traced, listed),
          Object.entries(release.waivers).map(([what, { reason, episodes }]) =>
            h("p", tag("waiver", "doubt"), ` ${what}, for ${countOf(episodes, "episode")}: ${reason}`),
          ),
          release.notes.map((note) => h("p.soft", note)),
          button("Export…", () => exportRelease(release.name, outcome)),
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
