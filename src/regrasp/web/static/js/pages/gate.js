// What the gate decided, what people made of it, and what it missed.
import { get, go, query, refreshSession, runJob, session } from "../api.js";
import { button, fill, h, table } from "../dom.js";
import { count, countOf, moment, percent, tag, toneOf } from "../format.js";
import { withProgress } from "../notices.js";
import { showReport } from "./reports.js";

const listed = (...f) => `/episodes${query({ f })}`;
const numberLink = (number, ...filters) =>
  number ? h("a", { href: listed(...filters) }, count(number)) : h("span.soft", "0");
const sum = (rows) => rows.reduce((total, row) => total + row.episodes, 0);

function tiles({ verdicts }) {
  const tile = (verdict, title) => {
    const own = verdicts.filter((row) => row.verdict === verdict),
      overruled = sum(own.filter((row) => row.gate_verdict !== verdict));
    return h(
      `a.tile.${toneOf(verdict)}`,
      { href: listed(`verdict=${verdict ?? ""}`) },
      h("b", count(sum(own))),
      h("span", title),
      h(
        "span.soft",
        overruled
          ? `${count(overruled)} by a person, over the gate`
          : `${percent(sum(own) / (sum(verdicts) || 1))} of all`,
      ),
    );
  };
  return h(
    ".tiles",
    tile("pass", "pass"),
    tile("review", "await review"),
    tile("reject", "rejected"),
    verdicts.some((row) => !row.verdict) && tile(null, "not checked"),
  );
}

function missed({ value, interval, episodes, rejected }) {
  if (!episodes)
    return h(
      "p.soft",
      "No spot check is done yet. The queue mixes in a sample of passed episodes, and those that you reject are what the gate missed.",
    );
  return [
    h("p", h("b.large", percent(value)), ` of passed episodes (95% interval: ${interval.map(percent).join(" to ")})`),
    h("p.soft", `People rejected ${count(rejected)} of ${countOf(episodes, "spot check")}.`),
  ];
}

export async function gate(page, { id, signal }) {
  if (id === "report") return showReport(page, "gate", signal);
  const [results] = await Promise.all([get("gate", {}, signal), refreshSession()]);
  const run = async () =>
    (await withProgress("Checking", (report) => runJob("gate", {}, report))) &&
    !signal.aborted &&
    go("/gate", { replace: true });
  const checks = table(
    [
      ["Check", (row) => tag(row.check, toneOf(row.severity))],
      ["Episodes", (row) => numberLink(row.episodes, `finding=${row.check}`), true],
      ["Accepted", (row) => numberLink(row.accepted, `finding=${row.check}`, "verdict=pass"), true],
      ["Rejected", (row) => numberLink(row.rejected, `finding=${row.check}`, "verdict=reject"), true],
    ],
    results.checks,
  );
  const reviewers = table(
    [
      ["Reviewer", (row) => row.reviewer],
      ["Episodes", (row) => numberLink(row.episodes, `reviewed_by=${row.reviewer}`), true],
      ["Accepted", (row) => count(row.accepted), true],
      ["Rejected", (row) => count(row.rejected), true],
      ["Disputed", (row) => numberLink(row.disputed, `reviewed_by=${row.reviewer}`, "disputed!="), true],
    ],
    results.reviewers,
  );
  const card = (title, ...content) => h("section.card", h("h2", title), content);
  const finding = (one) =>
    h("li", tag(one.check, toneOf(one.severity)), " ", h("b", one.dataset), " ", one.message, h(".soft", one.remedy));
  fill(
    page,
    h(
      ".sheet",
      h(
        ".row",
        h("h1", "The gate"),
        h("span.soft", results.checked ? `Last changed ${moment(results.checked)}` : "It has not run on this store"),
        h(
          ".row.end",
          button("Run the gate", run, { kind: session.unchecked ? "primary" : "" }),
          h("a.button", { href: "/gate/report" }, "Report with evidence"),
        ),
      ),
      tiles(results),
      h(
        ".columns",
        card("Findings", results.checks.length ? checks : h("p.soft", "No episode was flagged.")),
        h(
          "div",
          card("What the gate misses", missed(results.missed)),
          card(
            "Reviewers",
            results.reviewers.length ? reviewers : h("p.soft", "No one has decided anything here yet."),
          ),
        ),
      ),
      results.findings.length > 0 && card("About whole datasets", h("ul.lines", results.findings.map(finding))),
    ),
  );
}
