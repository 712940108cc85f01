// Ranking two episodes side by side, under one clock.
import { get, go, query } from "../api.js";
import { button, empty, fill, h } from "../dom.js";
import { length, named, tag, verdictTag } from "../format.js";
import { bindKeys, whileBusy } from "../keys.js";
import { complain, notify } from "../notices.js";
import { save, saving } from "../saving.js";
import { Clock } from "../watch/clock.js";
import { Shelf } from "../watch/loading.js";
import { cursor, pictures } from "../watch/stage.js";
import { autoplay, scrub, transport } from "../watch/transport.js";

const ownValues = (episode) => episode.opinions.find((opinion) => opinion.is_own)?.values ?? {};

/** What this reviewer has said of a pair. */
function ranking(first, second) {
  const lists = (episode, key, other) => ownValues(episode)[key]?.includes(other.id);
  if (lists(first, "tied_with", second) || lists(second, "tied_with", first)) return "tie";
  return lists(first, "better_than", second) ? "first" : lists(second, "better_than", first) ? "second" : null;
}

/** The most similar episode of the same task that the reviewer has not ranked against it. */
async function rival(episode, shown, signal) {
  const { episodes } = await get("episodes", { like: episode.id, f: `task=${episode.facts.task ?? ""}` }, signal);
  const candidates = episodes.filter(({ id }) => id !== episode.id),
    from = candidates.findIndex(({ id }) => id === shown) + 1;
  for (const { id } of candidates.slice(from))
    if (!ranking(episode, await get(`episodes/${id}`, {}, signal))) return id;
}

export async function compare(page, { signal }) {
  const parameters = new URLSearchParams(location.search),
    shelf = new Shelf(signal),
    [a, b] = [parameters.get("a"), parameters.get("b")];
  const browse = h("a.button", { href: "/episodes" }, "Browse the episodes");
  if (!a || a === b)
    return fill(
      page,
      empty(
        "Choose two episodes to rank",
        "Tick two in the list and press V, or press V on an episode's page.",
        browse,
      ),
    );
  if (!b) {
    const other = await rival(await get(`episodes/${encodeURIComponent(a)}`, {}, signal), null, signal);
    if (other) return go(`/compare${query({ a, b: other })}`, { replace: true });
    return fill(
      page,
      empty(
        "No episode of this task is left to rank it against",
        "You can tick any two in the list and press V.",
        browse,
      ),
    );
  }
  const pair = await Promise.all([a, b].map((id) => shelf.load(id))),
    choices = h(".ranking");
  const longer = pair.reduce((one, other) =>
    other.episode.facts.duration_s > one.episode.facts.duration_s ? other : one,
  );
  const clock = new Clock(
    longer.streams?.frames ?? { count: 1, start_s: 0, step_s: 0 },
    longer.episode.facts.duration_s,
  );
  clock.mustWait = () => pair.some(({ cameras }) => cameras?.areBehind);

  function rank(better) {
    const [first, second] = pair.map(({ episode }) => episode),
      [winner, loser] = better === "second" ? [second, first] : [first, second];
    save(
      "rankings",
      { first: first.id, second: second.id, better, seen: Math.min(first.commit, second.commit) },
      `${winner.title} is ${better === "tie" ? "as good as" : "better than"} ${loser.title}`,
    );
  }

  const next = () =>
    whileBusy(page, async () => {
      const other = await rival(pair[0].episode, pair[1].episode.id, signal);
      if (other) go(`/compare${query({ a: pair[0].episode.id, b: other })}`);
      else notify("No similar episode is left to rank it against.");
    }).catch(complain);

  function drawChoices() {
    const said = ranking(...pair.map(({ episode }) => episode));
    const choice = (label, key, better) =>
      button(label, () => rank(better), { key, kind: "choice.phase", "aria-pressed": String(said === better) });
    fill(
      choices,
      choice("Left is better", "A", "first"),
      choice("About equal", "S", "tie"),
      choice("Right is better", "D", "second"),
      button("Next pair", next, { key: "N" }),
    );
  }

  const side = (loaded) => {
    const { id, title, facts } = loaded.episode;
    return h(
      "section",
      h(
        "header.heading",
        h(
          ".row",
          h("h1.clip", named("a", title, { href: `/episodes/${id}` })),
          verdictTag(facts),
          facts.outcome && tag(facts.outcome),
          h("span.soft.time", length(facts.duration_s)),
        ),
        h("p.task.clip", facts.task ?? "No instruction"),
      ),
      pictures(loaded, clock),
    );
  };
  const bar = h(
    ".area",
    { onpointerdown: (event) => scrub(event, bar, clock) },
    pair.map(({ episode: { facts, title } }, row) =>
      h(
        ".block.phase",
        { style: { left: 0, width: `${(100 * facts.duration_s) / clock.duration}%`, "--row": row } },
        title,
      ),
    ),
  );
  bar.style.setProperty("--rows", 2);
  fill(
    page,
    h(
      ".compare",
      h(".pair", pair.map(side)),
      choices,
      h(".controls", transport(clock, signal)),
      h(".tracks-content", h(".timeline", h(".lane", h("span.soft", "Length"), bar)), cursor(clock)),
    ),
  );
  drawChoices();
  bindKeys(
    "Rank",
    [
      ["a", "The left one is better", () => rank("first")],
      ["s", "They are about equal", () => rank("tie")],
      ["d", "The right one is better", () => rank("second")],
      ["n", "Next pair", next],
    ],
    signal,
  );
  const refresh = () =>
    Promise.all(
      pair.map(async (loaded) => (loaded.episode = await get(`episodes/${loaded.episode.id}`, {}, signal))),
    ).then(drawChoices, complain);
  saving.addEventListener("saved", refresh, { signal });
  saving.addEventListener("failed", ({ detail }) => detail.isRefused && refresh(), { signal });
  if (autoplay.get()) clock.play();
}
