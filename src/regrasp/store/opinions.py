"""Each reviewer's own set, which keeps what that person said whatever anyone says later."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.model.finding import Verdict
from regrasp.store import annotations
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
    said = {(key, str(values[key])) for values in opinions for key in JUDGED if values.get(key) is not None} - {UNSURE}
    return [key for key in JUDGED if sum(key == other for other, _ in said) > 1]


def find_disputed(snapshot: Snapshot) -> list[str]:
    """The episodes on which reviewers contradict each other."""
    names, opinions = reviewer_sets(snapshot), defaultdict(list)
    for name in names if len(names) > 1 else ():
        for episode, (label, *_) in annotations.read_set(snapshot, name).items():
            if label.is_whole:
                opinions[episode].append(label.values)
    return [episode for episode, own in opinions.items() if len(own) > 1 and disputed_keys(own)]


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
