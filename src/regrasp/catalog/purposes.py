"""What a release is for, and which episodes that leaves out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from regrasp.catalog.episode_table import EpisodeTable, Mask
from regrasp.formats.control import FAILED
from regrasp.model.episode import Regime
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.store.views import literal


@dataclass(frozen=True)
class Purpose:
    meaning: str
    keeps_failures: bool
    keeps_play: bool

    def why_unfit(self, outcome: str | None, regime: str | None) -> str | None:
        """A key of `REASONS`. An unknown outcome is not a failure, so it stays."""
        if regime == Regime.PLAY and not self.keeps_play:
            return "play"
        return outcome if outcome in FAILED and not self.keeps_failures else None


PURPOSES = {
    "imitation": Purpose("copying the recorded actions", keeps_failures=False, keeps_play=False),
    "rl": Purpose("learning from successes and failures", keeps_failures=True, keeps_play=False),
    "dynamics": Purpose("predicting what actions do", keeps_failures=True, keeps_play=True),
    "hindsight": Purpose("reaching goals taken from what happened", keeps_failures=True, keeps_play=True),
}

REASONS = {
    "not_ingested": "not ingested yet",
    "not_selected": "not selected by --where",
    "no_takeover": "without a takeover to cut out",
    "disputed": "disputed between reviewers",
    "rejected": "rejected",
    "play": "play",
    "failure": "failures",
    "partial": "only partly successful",
    "awaiting_review": "awaiting review",
    "not_checked": "could not be checked",
    "no_outcome": "rollouts whose outcome is not labelled",
    "unqualified": "by an operator who had not qualified",
    "not_in_split": "not in the split",
    "near_duplicate": "copies of held-out episodes",
    "now_leaking": "now known to share a session or other group with held-out episodes",
    "unlicensed": "not licensed for this use",
}
"""Why an episode is left out of a release. It counts under the first reason that holds."""


def parse_purpose(name: str) -> str:
    if name.lower() not in PURPOSES:
        raise RegraspError(f"--purpose {name}: there is no such purpose. {suggestion(name, PURPOSES)}")
    return name.lower()


def narrowed(where: str | None, **wanted: str | Iterable[str]) -> str | None:
    """`where`, and for each key one of its values. The outcome `unknown` is having none."""
    conditions = []
    for key, given in wanted.items():
        values = [given] if isinstance(given, str) else list(given)
        values = values if key == "task" else [part.strip().lower() for text in values for part in text.split(",")]
        for value in (value for value in values if key == "regime" and value not in list(Regime)):
            raise RegraspError(f"--regime {value}: there is no such regime. {suggestion(value, map(str, Regime))}")
        if values:
            texts = ", ".join(map(literal, values))
            conditions.append(f"coalesce({key}, '{'' if key == 'task' else 'unknown'}') IN ({texts})")
    return both(where, " AND ".join(conditions)) if conditions else where


def both(where: str | None, condition: str) -> str:
    """`where` is the user's, so it may end in a comment."""
    if where is None:
        return condition
    return f"({where}\n) AND {condition}" if "--" in where else f"({where}) AND {condition}"


def unfit_for(table: EpisodeTable, purpose: str, *, waive_review: bool) -> dict[str, Mask]:
    unfit = np.array(list(map(PURPOSES[purpose].why_unfit, table.values("outcome"), table.values("regime"))), object)
    return {
        "rejected": table.equals("verdict", "reject"),
        **{reason: unfit == reason for reason in ("play", "failure", "partial")},
        "awaiting_review": table.equals("verdict", "review") & (not waive_review),
        "not_checked": ~table.knows("verdict"),
    }


def first_reasons(reasons: Mapping[str, Mask]) -> dict[str, Mask]:
    """Each episode under one reason only, without the reasons that no episode has."""
    taken, found = np.zeros_like(next(iter(reasons.values()))), {}
    for reason in (reason for reason in REASONS if reason in reasons):
        if (fresh := reasons[reason] & ~taken).any():
            found[reason], taken = fresh, taken | fresh
    return found
