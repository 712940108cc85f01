"""Saving what a reviewer decides. Each decision is one commit.

It goes to the shared sets, where the newest value stands, and to the reviewer's own, where nobody overwrites it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from regrasp.review.browse import selected
from regrasp.review.index import ACTION, ANSWERED, SPOT_CHECK, Index
from regrasp.review.payloads import MOST_EPISODES, Decision, EpisodeQuery, RankingRequest
from regrasp.review.session import ReviewSession
from regrasp.review.tables import among
from regrasp.store import annotations, labelling
from regrasp.store.annotations import TRIM, Label, Provenance
from regrasp.store.context import key_name
from regrasp.store.errors import LabelError
from regrasp.store.opinions import BETTER_THAN, JUDGED, TIED_WITH, own_set, reviewer_sets
from regrasp.store.store import Change, Snapshot
from regrasp.store.vocabulary import read_vocabulary


class Opinion(NamedTuple):
    """One reviewer's labels for a whole episode."""

    reviewer: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Disagreement:
    episode: str
    key: str
    reviewer: str
    value: str


@dataclass(frozen=True)
class SavedDecision:
    """`commit` is `None` if all was already so. `disagreements` has other reviewers' differing values."""

    commit: int | None
    versions: dict[str, int]
    episodes: int
    disagreements: Sequence[Disagreement] = ()


def decide(session: ReviewSession, reviewer: str, decision: Decision) -> SavedDecision:
    """Returns once the commit is durable."""
    ids = _ids(session, decision.episodes)
    if decision.count not in (None, len(ids)):
        raise LabelError(f"the list has changed from {decision.count:,} episodes to {len(ids):,}. Look at it again.")
    values = {key_name(key): value for key, value in decision.values.items()}
    if not values and not decision.spans:
        raise LabelError("the decision holds no label. Give values, spans or both.")
    if "task" in values and not str(values["task"] or "").strip():
        raise LabelError("the instruction is empty. Say what the robot was to do.")
    own, provenance = own_set(reviewer), Provenance(reviewer, "person", decision.inputs, decision.message)
    differing: list[Disagreement] = []
    judged: dict[str, Any] = {}

    def prepare(change: Change, index: Index) -> None:
        base, vocabulary = change.base, read_vocabulary(change.base)
        judged.update({key: labelling.accept_value(key, values[key], vocabulary) for key in JUDGED if key in values})
        others = opinions_of(index, base, ids, but=own) if judged else {}
        asked = _requests(index, ids) if judged.get("verdict") or judged.get("outcome") else {}
        spot_check = {SPOT_CHECK: True} if decision.spot_check and judged.get("verdict") else {}
        is_trimmed = any(TRIM in span.values for span in decision.spans)
        trims = annotations.read_trims(base, ids) if is_trimmed else {}
        shared, own_labels = [], {}
        differing.clear()
        for episode in ids:
            opinions = others.get(episode, [])
            fallen_back = {key: newest_value(opinions, key) for key, value in judged.items() if value is None}
            shared.append(Label(episode, {**values, **fallen_back}))
            shared += [Label(episode, {TRIM: None}, *trims[episode].place)] if episode in trims else []
            shared += [Label(episode, span.values, span.start_s, span.end_s) for span in decision.spans]
            answer = {ANSWERED: asked[episode]} if episode in asked else {}
            own_labels[episode] = [Label(episode, {**judged, **answer, **spot_check})]
            differing.extend(
                Disagreement(episode, key, author, theirs[key])
                for author, theirs in opinions
                for key, value in judged.items()
                if value is not None and theirs.get(key, value) != value
            )
        labelling.add_labels(change, shared, provenance)
        if judged:
            labelling.merge_into(change, own, own_labels, provenance)

    with session.reading() as index:
        saved = save(session, prepare, ids)
        if saved.commit and values.keys() == judged.keys() and all(judged.values()):
            index.apply_judgement(saved.commit, ids, judged)
    return replace(saved, disagreements=differing[:100])


def rank(session: ReviewSession, reviewer: str, ranking: RankingRequest) -> SavedDecision:
    """It replaces what this reviewer said of the pair before."""
    pair = _ids(session, [ranking.first, ranking.second])
    if len(pair) < 2:
        raise LabelError("an episode cannot be ranked against itself. Choose another.")
    own, (winner, loser) = own_set(reviewer), reversed(pair) if ranking.better == "second" else pair
    key = TIED_WITH if ranking.better == "tie" else BETTER_THAN

    def prepare(change: Change, index: Index) -> None:
        old, labels = annotations.whole_values(change.base, own, pair), {}
        for episode, other in ((winner, loser), (loser, winner)):
            lists = {name: set(old.get(episode, {}).get(name, ())) - {other} for name in (BETTER_THAN, TIED_WITH)}
            lists[key] |= {other} if episode == winner else set()
            labels[episode] = [Label(episode, {name: sorted(ids) or None for name, ids in lists.items()})]
        labelling.merge_into(change, own, labels, Provenance(reviewer))

    return save(session, prepare, pair)


def save(session: ReviewSession, prepare: Callable[[Change, Index], None], ids: Collection[str]) -> SavedDecision:
    """Commit what `prepare` changes. `ids` are the episodes concerned, which `prepare` may fill in."""
    with session.reading() as index:

        def on_newest(change: Change) -> None:
            index.advance(change.base)
            prepare(change, index)

        entry = session.store.commit(ACTION, on_newest)
    prefix = f"{annotations.KIND}/"
    versions = entry.versions.items() if entry else ()
    written = {key.removeprefix(prefix): number for key, number in versions if key.startswith(prefix)}
    return SavedDecision(entry.number if entry else None, written, len(ids))


def opinions_of(index: Index, snapshot: Snapshot, ids: Sequence[str], but: str = "") -> dict[str, list[Opinion]]:
    """Each episode's, the newest last."""
    labels = [
        (index.versions[name, label.version or 0], label)
        for name in reviewer_sets(snapshot)
        if name != but
        for label, *_ in annotations.read_set(snapshot, name, episodes=ids).values()
        if label.is_whole
    ]
    found: dict[str, list[Opinion]] = {}
    for version, label in sorted(labels, key=lambda pair: pair[0].commit):
        found.setdefault(label.episode, []).append(Opinion(version.author, label.values))
    return found


def newest_value(opinions: list[Opinion], key: str) -> Any:
    return next((values[key] for _, values in reversed(opinions) if key in values), None)


def _requests(index: Index, ids: Sequence[str]) -> dict[str, str]:
    if "review_reason" not in index.columns():
        return {}
    rows = index.ask(f"SELECT id, review_reason::VARCHAR AS reason FROM episodes WHERE {among('id', ids)}")
    return {row["id"]: row["reason"] for row in rows if row["reason"]}


def _ids(session: ReviewSession, episodes: Sequence[str] | EpisodeQuery) -> list[str]:
    if isinstance(episodes, EpisodeQuery):
        with selected(session, episodes) as found:
            ids = [row["id"] for row in found.rows(MOST_EPISODES + 1, columns="id")]
    else:
        with session.reading() as index:
            known = {row["id"] for row in index.ask(f"SELECT id FROM episodes WHERE {among('id', episodes)}")}
            ids = list(dict.fromkeys(name if name in known else index.episode(name)["id"] for name in episodes))
    if not ids:
        raise LabelError("no episode is selected, so nothing was labelled.")
    if len(ids) > MOST_EPISODES:
        raise LabelError(
            f"one decision covers up to {MOST_EPISODES:,} episodes. Narrow the list, or use `regrasp label add`."
        )
    return ids
