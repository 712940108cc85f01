"""Saving what a reviewer decides. Each decision is one commit.

It goes to the shared sets, where the newest value stands, and to the reviewer's own, where nobody overwrites it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from regrasp.review.browse import selected
from regrasp.review.index import ACTION, ANSWERED, SPOT_CHECK, Index
from regrasp.review.payloads import MOST_EPISODES, Decision, EpisodeQuery, RankingRequest, Write
from regrasp.review.session import ReviewSession
from regrasp.review.staleness import StaleError, refuse_bad_move, refuse_if_stale
from regrasp.review.tables import among
from regrasp.store import annotations, labelling
from regrasp.store.annotations import REVIEW, TRIM, Label, Provenance
from regrasp.store.context import key_name
from regrasp.store.errors import LabelError
from regrasp.store.opinions import BETTER_THAN, JUDGED, TIED_WITH, UNSURE, disputed_keys, own_set, reviewer_sets
from regrasp.store.outcomes import is_contradictory, with_implied
from regrasp.store.store import Change, Snapshot
from regrasp.store.vocabulary import join_words, read_vocabulary

Judgement = Mapping[str, str | None]
"""Values for some of the `JUDGED` keys. `None` withdraws one."""


class Opinion(NamedTuple):
    """One reviewer's word on a whole episode."""

    reviewer: str
    values: Judgement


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
    ids = _chosen(session, decision)
    values = {key_name(key): value for key, value in decision.values.items()}
    if not values and not decision.spans:
        raise LabelError("the decision holds no label. Give values, spans or both.")
    if "task" in values and not str(values["task"] or "").strip():
        raise LabelError("the instruction is empty. Say what the robot was to do.")
    own, provenance = own_set(reviewer), Provenance(reviewer, "person", decision.inputs, decision.message)
    differing: list[Disagreement] = []
    judged: dict[str, str | None] = {}
    is_as_given = True

    def prepare(change: Change, index: Index) -> None:
        nonlocal is_as_given
        base, vocabulary = change.base, read_vocabulary(change.base)
        judged.update({key: labelling.accept_value(key, values[key], vocabulary) for key in JUDGED if key in values})
        others = opinions_of(index, base, ids, but=own) if judged else {}
        asked = _requests(index, ids) if any(judged.values()) else {}
        spot_check = {SPOT_CHECK: True} if decision.spot_check and judged.get("verdict") else {}
        is_trimmed = any(TRIM in span.values for span in decision.spans)
        reviews = annotations.read_set(base, REVIEW, episodes=ids) if is_trimmed else {}
        shared, own_labels, is_as_given = [], {}, True
        differing.clear()
        for episode, opinion, standing, is_plain in _judgements(index, own, ids, judged, others):
            refuse_bad_move(index, episode, decision.spans)
            is_as_given &= is_plain
            shared.append(Label(episode, {**values, **standing}))
            shared += [Label(episode, {TRIM: None}, *x.place) for x in reviews.get(episode, ()) if x.end_s]
            shared += [Label(episode, join_words(change, x.values), x.start_s, x.end_s) for x in decision.spans]
            is_answer = episode in asked and (opinion.get("verdict") or opinion.get("outcome"))
            answer = {ANSWERED: asked[episode]} if is_answer else {}
            own_labels[episode] = [Label(episode, {**opinion, **answer, **spot_check})]
            differing.extend(
                Disagreement(episode, key, author, str(theirs[key]))
                for author, theirs in others.get(episode, [])
                for key in disputed_keys([opinion, theirs])
            )
        labelling.add_labels(change, shared, provenance)
        if judged:
            labelling.merge_into(change, own, own_labels, provenance)

    with session.reading() as index:
        saved = save(session, prepare, ids, decision)
        if saved.commit and is_as_given and values.keys() == judged.keys() and all(judged.values()):
            index.apply_judgement(saved.commit, ids, {key: str(value) for key, value in judged.items()})
    return replace(saved, disagreements=differing[:100])


def _judgements(
    index: Index, own: str, ids: Sequence[str], judged: Judgement, others: Mapping[str, list[Opinion]]
) -> Iterator[tuple[str, Judgement, Judgement, bool]]:
    """Each episode, what goes to the reviewer's own set and to the shared ones, and whether only `judged` changes."""
    is_unsure, is_about_outcome = UNSURE in judged.items(), bool(judged.keys() - {"verdict"})
    before = annotations.whole_values(index.snapshot, own, ids) if is_unsure or is_about_outcome else {}
    reviews = annotations.whole_values(index.snapshot, REVIEW, ids) if is_unsure else {}
    outcomes = f"SELECT id, outcome, failure_mode FROM episodes WHERE {among('id', ids)}"
    rows = {row["id"]: row for row in index.ask(outcomes)} if is_about_outcome else {}
    for episode in ids:
        opinions, now, own_now = others.get(episode, []), rows.get(episode, {}), before.get(episode, {})
        opinion = with_implied(judged, now.get("outcome"), own_now.get("outcome"))
        standing = {key: newest_value(opinions, key) if value is None else value for key, value in opinion.items()}
        if is_unsure:  # It takes back the reviewer's own verdict, and leaves anyone else's.
            verdict = reviews.get(episode, {}).get("verdict")
            is_anothers = verdict not in (None, opinion["verdict"], own_now.get("verdict"))
            standing["verdict"] = verdict if is_anothers else newest_value(opinions, "verdict") or opinion["verdict"]
        if is_contradictory({**now, **standing}):  # What is withdrawn may give way to another reviewer's.
            standing["failure_mode"] = None
        yield episode, opinion, standing, {**now, **standing} == {**now, **judged}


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

    return save(session, prepare, pair, ranking)


def save(
    session: ReviewSession, prepare: Callable[[Change, Index], None], ids: Collection[str], write: Write | None = None
) -> SavedDecision:
    """Commit what `prepare` changes. `ids` are the episodes concerned, which `prepare` may fill in."""
    with session.reading() as index:

        def on_newest(change: Change) -> None:
            index.advance(change.base)
            prepare(change, index)
            if write:
                refuse_if_stale(change, index, write)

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


def newest_value(opinions: list[Opinion], key: str) -> str | None:
    """Being unsure counts only where nobody is sure."""
    given = [values[key] for _, values in reversed(opinions) if key in values]
    return min(given, key=lambda value: (key, value) == UNSURE, default=None)


def _requests(index: Index, ids: Sequence[str]) -> dict[str, str]:
    if "review_reason" not in index.columns():
        return {}
    rows = index.ask(f"SELECT id, review_reason::VARCHAR AS reason FROM episodes WHERE {among('id', ids)}")
    return {row["id"]: row["reason"] for row in rows if row["reason"]}


def _chosen(session: ReviewSession, decision: Decision) -> list[str]:
    if not isinstance(decision.episodes, EpisodeQuery):
        return _ids(session, decision.episodes)
    with selected(session, decision.episodes) as found:
        (count, fingerprint), without = found.count_and_fingerprint(), set(decision.without)
        if decision.count not in (None, count):
            raise StaleError(f"the list has changed from {decision.count:,} episodes to {count:,}. Look at it again.")
        if decision.fingerprint not in (None, fingerprint):
            raise StaleError("the list has other episodes than when you saw it. Look at it again.")
        ids = found.ids(MOST_EPISODES + len(without) + 1)
    return _within_limits([one for one in ids if one not in without])


def _ids(session: ReviewSession, episodes: Sequence[str]) -> list[str]:
    with session.reading() as index:
        known = {row["id"] for row in index.ask(f"SELECT id FROM episodes WHERE {among('id', episodes)}")}
        return _within_limits([*dict.fromkeys(one if one in known else index.episode(one).id for one in episodes)])


def _within_limits(ids: list[str]) -> list[str]:
    if not ids:
        raise LabelError("no episode is selected, so nothing was labelled.")
    if len(ids) > MOST_EPISODES:
        raise LabelError(
            f"one decision covers up to {MOST_EPISODES:,} episodes. Narrow the list, or use `regrasp label add`."
        )
    return ids
