// A page of episodes as a table or as a grid of thumbnails.
import { button, h } from "../dom.js";
import { length, named, tag, toneOf, valueText, verdictTag, words } from "../format.js";
import { parseFilter } from "./filters.js";

const FIXED = ["verdict", "outcome", "task", "duration_s", "source", "source_index"];
const MOST_OTHER_COLUMNS = 4,
  MOST_TAGS = 2;

function findingTags({ findings, disputed }) {
  return [
    disputed.length > 0 && tag("disputed", "human", `Reviewers disagree on the ${disputed.map(words).join(" and ")}`),
    findings.slice(0, MOST_TAGS).map(({ check, severity }) => tag(check, toneOf(severity))),
    findings.length > MOST_TAGS &&
      tag(
        `+${findings.length - MOST_TAGS}`,
        "plain",
        findings
          .slice(MOST_TAGS)
          .map(({ check }) => words(check))
          .join(", "),
      ),
  ];
}

/** The keys that are filtered or sorted by, then those that differ on this page. */
function otherColumns(episodes, selection, keys) {
  const asked = [selection.sort.replace(/^-/, ""), ...selection.f.map((filter) => parseFilter(filter)[0])];
  const differs = (key) => new Set(episodes.map(({ facts }) => String(facts[key]))).size > 1;
  const usable = keys.filter(({ key, values }) => values && !FIXED.includes(key));
  const chosen = [
    ...usable.filter(({ key }) => asked.includes(key)),
    ...usable.filter(({ key, computed }) => !computed && differs(key)),
  ];
  return [...new Set(chosen)].slice(0, MOST_OTHER_COLUMNS);
}

/** `parts` has the `selection` and `keys`, an episode's `link` and `tick`, the box that ticks all, and `change`. */
export function episodeTable(episodes, parts) {
  const { selection, change, link, tick } = parts,
    others = otherColumns(episodes, selection, parts.keys);
  const sorter = (key, title, kind = "") => {
    const order = { [key]: "ascending", [`-${key}`]: "descending" }[selection.sort];
    return h(
      `th.${kind}`,
      { "aria-sort": order },
      button(title, () => change({ sort: { ascending: `-${key}`, descending: "" }[order] ?? key }), { kind: "sorter" }),
    );
  };
  const row = (episode) => {
    const { facts } = episode;
    return h(
      "tr.item",
      {
        "data-id": episode.id,
        onclick: (event) => event.target.closest("a, label") || event.currentTarget.querySelector("a").click(),
      },
      h("td.tick", tick(episode)),
      h("td.name", link(episode, named("b", episode.title))),
      h("td", verdictTag(facts)),
      h("td", facts.outcome && tag(facts.outcome)),
      h("td.tags", findingTags(episode)),
      h("td.clip.wide", { title: facts.task }, facts.task),
      h("td.number", length(facts.duration_s)),
      others.map(({ key, is_number }) => h(`td.clip.${is_number ? "number" : "soft"}`, valueText(key, facts[key]))),
    );
  };
  return h(
    "table.episodes",
    h(
      "thead",
      h(
        "tr",
        h("th.tick", parts.tickAll),
        sorter("source_index", "Episode"),
        sorter("verdict", "Verdict"),
        sorter("outcome", "Outcome"),
        h("th", "Findings"),
        sorter("task", "Task"),
        sorter("duration_s", "Length", "number"),
        others.map(({ key, is_number }) => sorter(key, words(key), is_number ? "number" : "")),
      ),
    ),
    h("tbody", episodes.map(row)),
  );
}

export function episodeGrid(episodes, { link, tick }) {
  const onerror = ({ target }) => target.replaceWith(h("span.soft", "No picture"));
  const picture = ({ id }) =>
    h("img", { loading: "lazy", fetchPriority: "low", alt: "", src: `/api/episodes/${id}/thumbnail.jpg`, onerror });
  return h(
    "ul.grid",
    episodes.map((episode) =>
      h(
        "li.item",
        { "data-id": episode.id },
        link(
          episode,
          h(".picture", picture(episode), h("span.length", length(episode.facts.duration_s))),
          h(".row", named("b", episode.title), verdictTag(episode.facts)),
          h(
            ".row.tags",
            episode.facts.outcome && tag(episode.facts.outcome),
            findingTags(episode),
            h("span.soft.clip", episode.facts.task),
          ),
        ),
        tick(episode),
      ),
    ),
  );
}
