"""Each reviewer's own set, which keeps what that person said whatever anyone says later."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from regrasp.model.finding import Verdict
from regrasp.store import annotations
from regrasp.store.annotations import DEFAULT_SET, REVIEW
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.objects import sha256_of
from regrasp.store.store import Snapshot

PREFIX = "reviewer."
JUDGED = ("verdict", "outcome", "failure_mode")
"""The keys on which reviewers can disagree."""
UNSURE = ("verdict", Verdict.REVIEW.value)
"""The key and value that leave an episode to another person. It contradicts nobody."""
BETTER_THAN, TIED_WITH = "better_than", "tied_with"
RANKINGS = "rankings"
"""A set for rankings that were made elsewhere."""


@dataclass(frozen=True)
class Ranking:
    """One person's comparison of two episodes. In a tie, which is called `better` means nothing."""

    better: str
    worse: str
    is_tie: bool
    author: str


def own_set(reviewer: str) -> str:
    """Letter case and spacing make no other person. A name that a set cannot have gets a hash."""
    name = " ".join(reviewer.casefold().split())
    plain = re.sub(r"[^a-z0-9]+", "-", name).strip("-")[:40]
    return PREFIX + (name if plain == name else f"{plain}_{sha256_of(name.encode())[:8]}")


def reviewer_sets(snapshot: Snapshot) -> list[str]:
    start = f"{annotations.KIND}/{PREFIX}"
    return sorted(key.partition("/")[2] for key in snapshot.state.versions if key.startswith(start))


def disputed_keys(opinions: Sequence[Mapping[str, object]]) -> list[str]:
    """The keys on which these reviewers' values for one episode contradict each other."""
    votes = {(key, str(values[key])) for values in opinions for key in JUDGED if values.get(key) is not None} - {UNSURE}
    return [key for key in JUDGED if sum(key == other for other, _ in votes) > 1]


def find_disputed(snapshot: Snapshot, episodes: Collection[str] | None = None) -> dict[str, list[str]]:
    """The episodes on which reviewers contradict each other, each with those keys.

    A key is settled once more reviewers hold the value that stands than any other.
    """
    names, opinions = reviewer_sets(snapshot), defaultdict(list)
    for name in names if len(names) > 1 else ():
        for episode, (label, *_) in annotations.read_set(snapshot, name, episodes=episodes).items():
            if label.is_whole:
                opinions[episode].append(label.values)
    differing = {episode: keys for episode, own in opinions.items() if len(own) > 1 and (keys := disputed_keys(own))}
    voted = [episode for episode in differing if len(opinions[episode]) > 2]
    shared = [annotations.whole_values(snapshot, name, voted) for name in (DEFAULT_SET, REVIEW) if voted]
    for episode in voted:
        standing = {key: value for found in shared for key, value in found.get(episode, {}).items()}
        for key in list(differing[episode]):
            votes = Counter(
                own[key] for own in opinions[episode] if own.get(key) is not None and (key, own[key]) != UNSURE
            )
            is_moot = key == "failure_mode" and standing.get("outcome") == "success"
            if is_moot or votes.pop(standing.get(key), 0) > max(votes.values()):
                differing[episode].remove(key)
    return {episode: keys for episode, keys in differing.items() if keys}


def read_rankings(snapshot: Snapshot) -> list[Ranking]:
    """Under the episodes' present IDs, and without those of purged episodes."""
    lineage, found = Lineage(snapshot), []
    for name in (*reviewer_sets(snapshot), RANKINGS):
        authors: dict[int | None, str] = {
            row["version"]: row["document"]["author"] for row in snapshot.versions(annotations.KIND, name)
        }
        for episode, (label, *_) in annotations.read_set(snapshot, name).items():
            for key in (BETTER_THAN, TIED_WITH):
                others = label.values.get(key, [])
                for other in others if isinstance(others, list) else [others]:
                    found.append(Ranking(episode, lineage.current(other), key == TIED_WITH, authors[label.version]))
    held = episode_rows(snapshot, {ranking.worse for ranking in found}, ())
    return [ranking for ranking in found if ranking.worse in held]
