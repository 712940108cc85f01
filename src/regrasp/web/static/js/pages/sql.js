// Any SELECT over the catalog. The query is in the address.
import { post, query } from "../api.js";
import { button, fill, h, problem, table } from "../dom.js";
import { countOf } from "../format.js";

const VIEWS = ["episodes", "findings", "annotations", "streams", "objects", "arrivals", "versions", "citations"];
const EXAMPLES = {
  "Verdicts by task":
    "SELECT task, verdict, count(*) AS episodes, round(sum(duration_s) / 60, 1) AS minutes\nFROM episodes GROUP BY ALL ORDER BY episodes DESC",
  "Commonest findings":
    "SELECT check_name, severity, count(DISTINCT episode) AS episodes\nFROM findings GROUP BY ALL ORDER BY episodes DESC",
  "Where people overruled the gate":
    "SELECT id, gate_verdict, verdict, task\nFROM episodes WHERE verdict <> gate_verdict",
};

function cell(value) {
  if (value === null) return h("span.soft", "NULL");
  return /^e\d+-[0-9a-f]{32}$/.test(value)
    ? h("a.code", { href: `/episodes/${value}` }, value.slice(0, 13))
    : String(value);
}

export async function sql(page, { signal }) {
  const results = h("div"),
    given = new URLSearchParams(location.search).get("q");
  const editor = h("textarea.code", {
    rows: 6,
    spellcheck: false,
    "aria-label": "SQL",
    value: given ?? Object.values(EXAMPLES)[0],
  });

  function run(text = editor.value) {
    editor.value = text;
    history.replaceState(null, "", `/sql${query({ q: text })}`);
    return show(text);
  }

  async function show(text) {
    fill(results, h("p.soft", "Running…"));
    try {
      const { columns, rows, is_cut } = await post("sql", { sql: text });
      const shape = columns.map((name, n) => [
        name,
        (row) => cell(row[n]),
        rows.some((row) => typeof row[n] === "number"),
      ]);
      if (!signal.aborted)
        fill(
          results,
          h("p.soft", `${is_cut ? "The first " : ""}${countOf(rows.length, "row")}`),
          h(".card.scrolls", table(shape, rows)),
        );
    } catch (error) {
      fill(results, problem(error));
    }
  }

  editor.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run());
  const link = (label, text, act = run) => button(label, () => act(text), { kind: "link" });
  fill(
    page,
    h(
      ".sheet",
      h("h1", "SQL"),
      h("p.soft", "One DuckDB SELECT over the catalog. It cannot touch files, and stops at 5 s, 1 GB or 1,000 rows."),
      editor,
      h(
        ".row.wraps",
        button("Run", () => run(), { kind: "primary", key: "Ctrl ↵" }),
        Object.entries(EXAMPLES).map((example) => link(...example)),
      ),
      h(
        ".row.wraps",
        h("span.soft", "Columns of"),
        VIEWS.map((name) => link(name, `SELECT column_name, column_type FROM (DESCRIBE ${name})`, show)),
      ),
      results,
    ),
  );
  await run();
}
