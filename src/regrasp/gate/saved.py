"""`regrasp check` on a store: measure what is new, judge everything, and save the verdicts."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from regrasp._version import __version__
from regrasp.catalog.lookup import StorePath, workers_for
from regrasp.engine.pool import Pool
from regrasp.gate.judge import RULES_VERSION
from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import MEASUREMENT_VERSION, measurement_key
from regrasp.gate.outcomes import find_unknown_outcomes, with_unknown_outcomes
from regrasp.gate.result import CheckResult, EpisodeResult
from regrasp.gate.storage import from_bytes
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity, Verdict, plain_json
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import episodes_named
from regrasp.store import annotations
from regrasp.store.annotations import CORRECTIONS, GATE, REVIEW, Label, Provenance
from regrasp.store.context import UNIT_PREFIX
from regrasp.store.episodes import StoredEpisode, current_ids, stored_datasets
from regrasp.store.errors import ArchivedError, StoreError
from regrasp.store.health import is_intact
from regrasp.store.lineage import episode_rows
from regrasp.store.objects import sha256_of
from regrasp.store.store import Change, Snapshot, Store, to_json
from regrasp.store.tables import Row
from regrasp.workflows.check import as_limits, check_datasets

_MEASURED_FIELDS = ("task", "embodiment", "regime")
_AUTHOR = f"regrasp check {__version__}"
_RULES = [__version__, MEASUREMENT_VERSION, RULES_VERSION]
# Commits that change no episode. Those that label one can still correct its context, or state its outcome.
_BOOKKEEPING = frozenset({"check", "split", "release", "run", "export", "license", "plan", "gc", "archive", "restore"})
_LABELLING = frozenset({"label", "review", "annotate", "infer", "vocab", "reward label", "advantage"})
_SAVE_EVERY_S = 60
_SAVE_EVERY_EPISODES = 5000


def check_store(
    store: StorePath = None,
    *,
    limits: Limits | str | os.PathLike[str] | None = None,
    video: bool = True,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> CheckResult:
    """Gate a store's episodes, and save the findings and verdicts as the next version of the set `gate`.

    Only episodes that have not been measured are read. In the result, a person's verdict replaces the gate's.
    The limits are the store's own, except for those that `limits` sets, and the store keeps them.
    """
    opened = Store.open(store)
    snapshot = opened.snapshot()
    chosen, unknown = as_limits(limits, saved_limits(snapshot)), find_unknown_outcomes(snapshot)
    if not (ids := current_ids(snapshot)):
        raise StoreError(f"{opened.location}: holds no episodes. Add some with `regrasp ingest SOURCE`.")
    cache = _Measurements(opened, snapshot, ids, chosen, video)
    stored = stored_datasets(snapshot, ids)
    datasets = [_without_archived(dataset, cache) for dataset in stored]
    if not any(dataset.episodes for dataset in datasets):
        raise ArchivedError(f"{opened.location}: every episode is archived. Run `regrasp archive --restore` first.")
    with Pool(workers) as pool:
        result = check_datasets(opened.location, datasets, chosen, pool, video=video, progress=progress, cache=cache)
        result = with_unknown_outcomes(result, unknown)
        judged = [episode for episode in result.episodes if not _is_the_stores_fault(episode, cache)]
    labels = {_stored(episode.ref).id: _as_labels(episode) for episode in judged}
    findings = [{**f.to_json(), "dataset": part.dataset.name} for part in result.datasets for f in part.findings]
    gaps = {"is_partial": True} if cache.lacks_pictures or len(labels) < len(ids) else {}
    labels = {episode: [] for episode in _wrongly_passed(snapshot, stored)} | labels  # Unchecked, if archived.
    # A check that finds nothing new must still be on record if it covers new commits, or it would be run for ever.
    basis = _last_details(snapshot)["basis"] if _is_unchanged(snapshot) else _basis(snapshot, unknown)
    details = plain_json({"limits": chosen.to_json(), "findings": findings, "basis": basis, **gaps})
    provenance = Provenance(_AUTHOR, "rule", [f"commit {snapshot.commit}"])
    cache.save(lambda change: annotations.write_version(change, GATE, labels, provenance, details))
    verdicts = annotations.whole_values(opened.snapshot(), REVIEW, ids)
    trims = {one: label.place[:2] for one, label in annotations.read_trims(opened.snapshot(), ids).items()}

    def decided(episode: EpisodeResult) -> EpisodeResult:
        own = _stored(episode.ref).id
        return _overruled(replace(episode, kept_s=trims.get(own)), verdicts.get(own, {}).get("verdict"))

    parts = [replace(part, episodes=[*map(decided, part.episodes)]) for part in result.datasets]
    return replace(result, datasets=parts)


def saved_limits(snapshot: Snapshot) -> Limits:
    """Those of the store's last check."""
    return Limits.from_json(_last_details(snapshot).get("limits", {}))


def is_gated(snapshot: Snapshot) -> bool:
    """Whether another check, with the same limits, would say what the last one did."""
    return not _last_details(snapshot).get("is_partial") and _is_unchanged(snapshot)


def correct_old_verdicts(store: StorePath, workers: int | None = None, progress: Progress = no_progress) -> None:
    """Check a store again if other rules than today's gave its verdicts. One that was never checked is left so."""
    snapshot = Store.open(store).snapshot()
    if snapshot.document(annotations.KIND, GATE) and not _has_todays_rules(snapshot) and (ids := current_ids(snapshot)):
        with suppress(ArchivedError):
            check_store(store, workers=workers_for(len(ids), workers), progress=progress)


def _wrongly_passed(snapshot: Snapshot, datasets: Sequence[Dataset]) -> list[str]:
    """The first release saved a fault that most episodes shared as a finding about their dataset, and passed them."""
    details = _last_details(snapshot)
    faulty = {
        (finding["dataset"], number)
        for finding in ([] if "basis" in details else details.get("findings", []))
        if finding["severity"] != Severity.INFO and "example" in finding["evidence"]
        for number in finding["evidence"].get("episodes", ())
    }
    ids = [_stored(ref).id for one in datasets for ref in one.episodes if (one.name, ref.source_index) in faulty]
    saved = annotations.whole_values(snapshot, GATE, ids) if ids else {}
    return [episode for episode, values in saved.items() if values["verdict"] == Verdict.PASS]


def _last_details(snapshot: Snapshot) -> Mapping[str, Any]:
    last = snapshot.document(annotations.KIND, GATE)
    return dict(last["document"].get("details", {})) if last else {}


def _basis(snapshot: Snapshot, unknown: Collection[str]) -> dict[str, Any]:
    """What verdicts rest on, beside the limits."""
    return {"rules": _RULES, "commit": snapshot.commit, "unknown_outcomes": _digest(unknown)}


def _digest(ids: Collection[str]) -> str:
    return sha256_of(to_json(sorted(ids)).encode())[:16]


def _has_todays_rules(snapshot: Snapshot) -> bool:
    return bool(_last_details(snapshot).get("basis", {}).get("rules") == _RULES)


def _is_unchanged(snapshot: Snapshot) -> bool:
    if not _has_todays_rules(snapshot):
        return False
    basis, is_labelled = _last_details(snapshot)["basis"], False
    for entry in snapshot.entries(basis["commit"] + 1):
        if entry.action not in _BOOKKEEPING | _LABELLING or f"{annotations.KIND}/{CORRECTIONS}" in entry.versions:
            return False
        is_labelled |= entry.action in _LABELLING
    return not is_labelled or _digest(find_unknown_outcomes(snapshot)) == basis["unknown_outcomes"]


class _Measurements:
    """A `MeasurementCache` that commits as it goes, so that an interrupted check resumes."""

    def __init__(self, store: Store, snapshot: Snapshot, ids: Sequence[str], limits: Limits, video: bool) -> None:
        self._store, self._start = store, snapshot
        # A measurement with the pictures serves a check without them, and keeps what they showed.
        self._settings = [measurement_key(limits, video=decoded) for decoded in dict.fromkeys((True, video))]
        self._derived_in = {episode: row["commit"] for episode, row in episode_rows(snapshot, ids, ()).items()}
        self._saved = snapshot.unordered("measurements")
        pairs = zip(self._saved["episode"].to_pylist(), self._saved["key"].to_pylist(), strict=True)
        self._positions = {pair: position for position, pair in enumerate(pairs)}
        self._unsaved: list[Row] = []
        self._since = time.monotonic()
        self.rotten: set[str] = set()
        self.lacks_pictures = False

    def get(self, episode: EpisodeRef) -> bytes | None:
        ref = _stored(episode)
        for settings in self._settings:
            if (position := self._positions.get((ref.id, self._key(ref, settings)))) is not None:
                self.lacks_pictures |= settings != self._settings[0]
                return bytes(self._saved["measurement"][position].as_py())
        return None

    def put(self, episode: EpisodeRef, measurement: bytes) -> None:
        ref = _stored(episode)
        objects = [blob.object for blob in ref.videos if blob.object]
        measured = from_bytes(measurement)
        if measured.id != ref.id and not all(is_intact(ref.backend, key) for key in objects):
            self.rotten.add(ref.id)
            return
        settings = self._settings[-1 if measured.cameras else 0]
        self.lacks_pictures |= settings != self._settings[0]
        self._unsaved.append({"episode": ref.id, "key": self._key(ref, settings), "measurement": measurement})
        if len(self._unsaved) >= _SAVE_EVERY_EPISODES or time.monotonic() - self._since > _SAVE_EVERY_S:
            self.save(lambda change: None)

    def save(self, also: Callable[[Change], object]) -> None:
        def prepare(change: Change) -> None:
            change.base.refuse_if_purged_since(self._start)
            change.rows["measurements"] = self._unsaved
            change.counts["measured"] = len(self._unsaved)
            also(change)

        self._store.commit("check", prepare)
        self._unsaved, self._since = [], time.monotonic()

    def _key(self, ref: StoredEpisode, settings: str) -> str:
        measured = {k: v for k, v in ref.corrections.items() if k in _MEASURED_FIELDS or k.startswith(UNIT_PREFIX)}
        return sha256_of(to_json([settings, self._derived_in[ref.id], measured]).encode())[:16]


def _stored(ref: EpisodeRef) -> StoredEpisode:
    return cast(StoredEpisode, ref)


def _without_archived(dataset: Dataset, cache: _Measurements) -> Dataset:
    """The source's statistics are left out too: they describe one state of it, and the store may hold another."""
    away = {ref for ref in dataset.episodes if _stored(ref).archive and cache.get(ref) is None}
    findings = list(dataset.findings)
    if away:
        message = f"{episodes_named(ref.source_index for ref in away)}: archived, and so not checked"
        findings.append(Finding("archived", Severity.WARNING, message, remedy="Run `regrasp archive --restore`."))
    episodes = [ref for ref in dataset.episodes if ref not in away]
    return replace(dataset, episodes=episodes, findings=findings, declared_stats=None)


def _is_the_stores_fault(episode: EpisodeResult, cache: _Measurements) -> bool:
    """A broken link or a damaged object is reported, but it is no verdict on the recording, so it is not saved."""
    if episode.id is None:
        try:
            episode.ref.load()
        except RegraspError:
            return True
    return _stored(episode.ref).id in cache.rotten


def _as_labels(episode: EpisodeResult) -> list[Label]:
    episode_id = _stored(episode.ref).id
    labels = [Label(episode_id, {"verdict": episode.verdict.value, "not_checked": sorted(episode.not_checked)})]
    for finding in (finding.to_json() for finding in episode.findings):
        start_s, end_s = (None if s is None else float(s) for s in (finding.pop("start_s"), finding.pop("end_s")))
        labels.append(Label(episode_id, finding, start_s, end_s))
    return labels


def _overruled(episode: EpisodeResult, verdict: str | None) -> EpisodeResult:
    episode = replace(episode, id=_stored(episode.ref).id, is_reviewed=verdict is not None)
    if verdict is None or verdict == episode.verdict == Verdict.PASS:
        return episode
    message = f"a person's verdict is {verdict}; the gate's is {episode.verdict}"
    note = Finding("overruled", Severity.INFO, message, evidence={"gate": episode.verdict.value, "person": verdict})
    # Noted even where they agree, so that a repair cannot lift a person's verdict.
    findings = [*episode.findings, note] if verdict == episode.verdict else [note, *episode.findings]
    return replace(episode, verdict=Verdict(verdict), findings=findings)
