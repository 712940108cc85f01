"""The gate on a store: measure what is new, judge everything, and save the verdicts."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace

from regrasp._version import __version__
from regrasp.engine.pool import Pool
from regrasp.gate.cache import MeasurementCache
from regrasp.gate.datasets import measure_and_judge
from regrasp.gate.limits import GivenLimits, as_limits
from regrasp.gate.outcomes import find_unknown_outcomes, with_unknown_outcome
from regrasp.gate.record import next_basis, saved_limits, wrongly_passed
from regrasp.gate.result import CheckResult, DatasetResult, EpisodeResult
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity, Verdict, plain_json
from regrasp.model.progress import Progress
from regrasp.model.wording import episodes_named
from regrasp.sources.stored import StoredEpisodes
from regrasp.store import annotations, views
from regrasp.store.annotations import GATE, REVIEW, Label, Provenance
from regrasp.store.episodes import first_arrivals
from regrasp.store.errors import ArchivedError
from regrasp.store.lineage import Lineage
from regrasp.store.store import Snapshot

_AUTHOR = f"regrasp check {__version__}"


def check_and_save(
    asked: StoredEpisodes, datasets: Sequence[Dataset], limits: GivenLimits, pool: Pool, progress: Progress, video: bool
) -> CheckResult:
    """Judge the whole store, and save the next version of the set `gate`. The result is about `datasets` alone."""
    stored = asked.whole()
    location, snapshot = stored.store.location, stored.snapshot
    chosen, unknown = as_limits(limits, saved_limits(snapshot)), find_unknown_outcomes(snapshot)
    cache = MeasurementCache(stored, chosen, video)
    readable = [_without_archived(dataset, stored, cache) for dataset in stored.datasets]
    came = first_arrivals(snapshot, [ref.id for ref in stored.refs.values()])
    firsts = {
        d.name: min(came[stored.refs[d.name, ref.source_index].id].commit for ref in d.episodes)
        for d in stored.datasets
    }
    if not any(dataset.episodes for dataset in readable):
        raise ArchivedError(f"{location}: every episode is archived. Run `regrasp archive --restore` first.")
    # Of two copies the later is flagged, so that it cannot pass in place of an original that a person rejected.
    result = measure_and_judge(
        location, sorted(readable, key=lambda d: firsts[d.name]), chosen, pool, progress, video, cache
    )
    places = {dataset.name: place for place, dataset in enumerate(readable)}
    result = replace(result, datasets=sorted(result.datasets, key=lambda part: places[part.dataset.name]))

    def id_of(episode: EpisodeResult) -> str:
        return stored.refs[episode.key].id

    result = result.map(lambda episode: with_unknown_outcome(episode) if id_of(episode) in unknown else episode)
    judged = {id_of(e): e for e in result.episodes if _can_be_loaded(e) and id_of(e) not in cache.damaged}
    _save(result, judged, stored, cache, unknown)
    result = result.map(lambda episode: replace(episode, id=id_of(episode)))
    result = replace(with_reviews(result, stored.store.snapshot()), is_store=True)
    is_all_asked = asked.where is None and [*datasets] == [*asked.datasets]
    return result if is_all_asked else _narrowed(result, asked, datasets)


def with_reviews(result: CheckResult, snapshot: Snapshot) -> CheckResult:
    """With the verdicts, trims, outcomes and regimes that its episodes have in a store."""
    current = Lineage(snapshot).current
    ids = [current(episode.id) for episode in result.episodes if episode.id]
    reviews, trims = annotations.whole_values(snapshot, REVIEW, ids), annotations.read_trims(snapshot, ids)
    stated = views.find_episodes(snapshot, "outcome IS NOT NULL OR regime <> 'unknown'", "id, outcome, regime")
    rows = {row["id"]: row for row in stated.to_pylist()}

    def as_reviewed(episode: EpisodeResult) -> EpisodeResult:
        own = current(episode.id or "")
        episode = replace(episode, kept_s=trims[own].place[:2] if own in trims else None)
        if row := rows.get(own):
            episode = replace(episode, outcome=row["outcome"] or episode.outcome, is_play=row["regime"] == "play")
        return _overruled(episode, reviews.get(own, {}).get("verdict"))

    return result.map(as_reviewed)


def _save(
    result: CheckResult,
    judged: Mapping[str, EpisodeResult],
    stored: StoredEpisodes,
    cache: MeasurementCache,
    unknown: Collection[str],
) -> None:
    """`judged` is by ID. It lacks an episode with a broken link or a damaged object: that is no verdict on it."""
    labels: dict[str, list[Label]] = {episode: [] for episode in wrongly_passed(stored)}  # Unchecked, if archived.
    labels |= {episode: _as_labels(episode, own) for episode, own in judged.items()}
    gaps = {"is_partial": True} if cache.lacks_pictures or len(judged) < len(stored.refs) else {}
    basis = asdict(next_basis(stored.snapshot, unknown))
    details = plain_json(
        {"limits": result.limits.to_json(), "findings": result.findings_json(), "basis": basis, **gaps}
    )
    provenance = Provenance(_AUTHOR, "rule", [f"commit {stored.snapshot.commit}"])
    cache.save(lambda change: annotations.write_version(change, GATE, labels, provenance, details))


def _narrowed(whole: CheckResult, asked: StoredEpisodes, datasets: Sequence[Dataset]) -> CheckResult:
    """A selection's datasets may have other names than they have in the whole store."""
    by_id, own = {episode.id: episode for episode in whole.episodes}, defaultdict(list)
    for (dataset, number), ref in asked.refs.items():
        if ref.id in by_id:
            own[dataset].append(replace(by_id[ref.id], dataset=dataset, source_index=number))
    return replace(whole, datasets=[DatasetResult(d, d.findings, own[d.name]) for d in datasets])


def _without_archived(dataset: Dataset, stored: StoredEpisodes, cache: MeasurementCache) -> Dataset:
    """The source's statistics are left out too: they describe one state of it, and the store may hold another."""
    away = {
        ref
        for ref in dataset.episodes
        if stored.refs[dataset.name, ref.source_index].archive and cache.get(dataset, ref) is None
    }
    findings = list(dataset.findings)
    if away:
        message = f"{episodes_named(ref.source_index for ref in away)}: archived, and so not checked"
        findings.append(Finding("archived", Severity.WARNING, message, remedy="Run `regrasp archive --restore`."))
    episodes = [ref for ref in dataset.episodes if ref not in away]
    return replace(dataset, episodes=episodes, findings=findings, declared_stats=None)


def _can_be_loaded(episode: EpisodeResult) -> bool:
    if episode.id is None:
        try:
            episode.ref.load()
        except RegraspError:
            return False
    return True


def _as_labels(episode_id: str, episode: EpisodeResult) -> list[Label]:
    labels = [Label(episode_id, {"verdict": episode.verdict.value, "not_checked": sorted(episode.not_checked)})]
    for finding in (finding.to_json() for finding in episode.findings):
        start_s, end_s = (None if s is None else float(s) for s in (finding.pop("start_s"), finding.pop("end_s")))
        labels.append(Label(episode_id, finding, start_s, end_s))
    return labels


def _overruled(episode: EpisodeResult, verdict: str | None) -> EpisodeResult:
    episode = replace(episode, is_reviewed=verdict is not None)
    if verdict is None or verdict == episode.verdict == Verdict.PASS:
        return episode
    message = f"a person's verdict is {verdict}; the gate's is {episode.verdict}"
    note = Finding("overruled", Severity.INFO, message, evidence={"gate": episode.verdict.value, "person": verdict})
    # Noted even where they agree, so that a repair cannot lift a person's verdict.
    findings = [*episode.findings, note] if verdict == episode.verdict else [note, *episode.findings]
    return replace(episode, verdict=Verdict(verdict), findings=findings)
