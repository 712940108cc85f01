"""A store's record of its last check: the limits, and whether the verdicts still hold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from regrasp._version import __version__
from regrasp.gate.checks.registry import RULES_VERSION, plugin_checks
from regrasp.gate.constants import SHORT_S
from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import MEASUREMENT_VERSION
from regrasp.gate.outcomes import find_unknown_outcomes
from regrasp.model.finding import Finding, Severity, Verdict
from regrasp.sources.stored import StoredEpisodes
from regrasp.store import annotations
from regrasp.store.annotations import CORRECTIONS, GATE
from regrasp.store.objects import sha256_of
from regrasp.store.store import Snapshot, to_json

_RULES: list[str | int] = [__version__, MEASUREMENT_VERSION, RULES_VERSION]
# Commits that change no episode. Those that label one can still correct its context, or state its outcome.
_BOOKKEEPING = frozenset({"check", "split", "release", "run", "export", "license", "plan", "gc", "archive", "restore"})
_LABELLING = frozenset({"label", "review", "annotate", "infer", "vocab", "reward label", "advantage"})


@dataclass(frozen=True)
class Basis:
    """What verdicts rest on, beside the limits.

    Attributes:
        rules: Our versions, then the names of the plug-ins' checks.
        unknown_outcomes: A digest of the IDs of the attempts that have no outcome.
    """

    rules: list[str | int]
    commit: int
    unknown_outcomes: str


def saved_limits(snapshot: Snapshot) -> Limits:
    """Those of the store's last check."""
    details = _last_details(snapshot)
    limits = Limits.from_json(details.get("limits", {}))
    # The first release saved its default as if someone had set it.
    is_default = "basis" not in details and limits.min_duration_s == SHORT_S
    return replace(limits, min_duration_s=None) if is_default else limits


def saved_findings(snapshot: Snapshot) -> list[Finding]:
    """Those of the store's last check that are about whole datasets."""
    return [Finding.from_json(finding) for finding in _last_details(snapshot).get("findings", ())]


def is_gated(snapshot: Snapshot) -> bool:
    """Whether another check, with the same limits, would say what the last one did."""
    return not _last_details(snapshot).get("is_partial") and _unchanged_basis(snapshot) is not None


def was_checked(snapshot: Snapshot) -> bool:
    return snapshot.document(annotations.KIND, GATE) is not None


def next_basis(snapshot: Snapshot, unknown: Collection[str]) -> Basis:
    """That of a check that runs now. `unknown` has the IDs of attempts with no outcome.

    A check that finds nothing new must still be on record if it covers new commits, or it would be run for ever.
    """
    rules, last = [*_RULES, *plugin_checks()], _unchanged_basis(snapshot)
    return replace(last, rules=rules) if last else Basis(rules, snapshot.commit, _digest(unknown))


def wrongly_passed(stored: StoredEpisodes) -> list[str]:
    """The first release saved a fault that most episodes shared as a finding about their dataset, and passed them."""
    details = _last_details(stored.snapshot)
    faulty = {
        (finding["dataset"], number)
        for finding in ([] if "basis" in details else details.get("findings", []))
        if finding["severity"] != Severity.INFO and "example" in finding["evidence"]
        for number in finding["evidence"].get("episodes", ())
    }
    ids = [ref.id for key, ref in stored.refs.items() if key in faulty]
    saved = annotations.whole_values(stored.snapshot, GATE, ids) if ids else {}
    return [episode for episode, values in saved.items() if values["verdict"] == Verdict.PASS]


def _last_details(snapshot: Snapshot) -> Mapping[str, Any]:
    last = snapshot.document(annotations.KIND, GATE)
    return dict(last["document"].get("details", {})) if last else {}


def _digest(ids: Collection[str]) -> str:
    return sha256_of(to_json(sorted(ids)).encode())[:16]


def has_todays_rules(snapshot: Snapshot) -> bool:
    """A plug-in that gave the verdicts and is missing here is no reason to drop them."""
    rules = _last_details(snapshot).get("basis", {}).get("rules", [])
    return rules[: len(_RULES)] == _RULES and plugin_checks().keys() <= set(rules[len(_RULES) :])


def _unchanged_basis(snapshot: Snapshot) -> Basis | None:
    """The last check's, if nothing has happened since that could change a verdict."""
    if not has_todays_rules(snapshot):
        return None
    basis, is_labelled = Basis(**_last_details(snapshot)["basis"]), False
    for entry in snapshot.entries(basis.commit + 1):
        if entry.action not in _BOOKKEEPING | _LABELLING or f"{annotations.KIND}/{CORRECTIONS}" in entry.versions:
            return None
        is_labelled |= entry.action in _LABELLING
    return basis if not is_labelled or _digest(find_unknown_outcomes(snapshot)) == basis.unknown_outcomes else None
