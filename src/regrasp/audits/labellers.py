"""Agreement between labellers, each of whom writes to a set of their own."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from regrasp.audits.common import Diagnosis, Section
from regrasp.store import annotations, opinions, views
from regrasp.store.store import Snapshot

_NOT_JUDGEMENTS = (annotations.GATE, annotations.CORRECTIONS, "inferred")
_IS_OWN = f"starts_with(set_name, '{opinions.PREFIX}')"  # The review app repeats these in the shared sets.
_PAIRS = f"""WITH judged AS (
        SELECT episode, set_name, author, key, value FROM annotations
        WHERE start_s IS NULL AND frame IS NULL AND set_name NOT IN {_NOT_JUDGEMENTS} AND value IS NOT NULL
            AND (NOT {_IS_OWN} OR key IN {opinions.JUDGED})
        QUALIFY {_IS_OWN} OR NOT bool_or({_IS_OWN}) OVER (PARTITION BY episode, author))
    SELECT a.episode, a.key, a.author, b.author AS other_author, a.value, b.value AS other_value
    FROM judged a JOIN judged b ON a.episode = b.episode AND a.key = b.key AND a.author < b.author
    WHERE {opinions.UNSURE} NOT IN ((a.key, a.value), (b.key, b.value))"""
_FEWEST_SHARED = 10
_LOWEST_KAPPA = 0.6
_MOST_DISTINCT = 0.8  # Notes and measurements are no categories, and are never the same twice.


@dataclass(frozen=True)
class LabellerPair:
    """`kappa` is `None` for free text, and where chance alone would agree always."""

    key: str
    labellers: list[str]
    episodes: int
    agreement: float
    kappa: float | None


@dataclass(frozen=True)
class Labellers:
    pairs: list[LabellerPair]


def audit_labellers(snapshot: Snapshot, episodes: Collection[str]) -> Section[Labellers]:
    """For each key and pair of authors, over the whole episodes that both labelled: the share, and Cohen's kappa."""
    pairs: dict[tuple[str, str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    sets = set(snapshot.names(annotations.KIND)) - set(_NOT_JUDGEMENTS)
    for pair in views.query(snapshot, _PAIRS).to_pylist() if len(sets) > 1 else ():
        if pair["episode"] in episodes:
            pairs[pair["key"], pair["author"], pair["other_author"]][pair["value"], pair["other_value"]] += 1
    rows = [_agreement(key, authors, counts) for (key, *authors), counts in sorted(pairs.items())]
    diagnoses = [
        Diagnosis(
            "labellers_disagree",
            f"{' and '.join(row.labellers)} agree on {row.key} in only {row.agreement:.0%} of "
            f"{row.episodes:,} episodes. Have them compare some where they differ, and agree on a rule.",
        )
        for row in rows
        if row.episodes >= _FEWEST_SHARED and row.kappa is not None and row.kappa < _LOWEST_KAPPA
    ]
    return Section(Labellers(rows), diagnoses)


def _agreement(key: str, authors: list[str], counts: Counter[tuple[str, str]]) -> LabellerPair:
    total, sides = counts.total(), (Counter[str](), Counter[str]())
    for (one, other), count in counts.items():
        sides[0][one] += count
        sides[1][other] += count
    observed = sum(count for (one, other), count in counts.items() if one == other) / total
    chance = sum(count * sides[1][value] for value, count in sides[0].items()) / total**2
    is_free_text = total >= _FEWEST_SHARED and min(map(len, sides)) > total * _MOST_DISTINCT
    return LabellerPair(
        key=key,
        labellers=authors,
        episodes=total,
        agreement=observed,
        kappa=(observed - chance) / (1 - chance) if chance < 1 and not is_free_text else None,
    )
