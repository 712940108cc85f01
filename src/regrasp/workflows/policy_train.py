"""`regrasp policy train`: fit a reference policy to a release, save it, and record the run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from regrasp._version import __version__
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of, workers_for
from regrasp.exports.privacy import Redactor
from regrasp.learn.cards import FORMAT, WEIGHTS_FILE
from regrasp.learn.encoders import choose_device
from regrasp.learn.episodes import read_wordings
from regrasp.learn.options import check_ranges
from regrasp.learn.policies.data import InputOptions, gather, refuse_if_large
from regrasp.learn.policies.policy import CARD_FILE, PolicyNetworks, read_policy_card
from regrasp.learn.policies.registry import find_learner, settings_for
from regrasp.learn.policies.settings import Setting
from regrasp.learn.policies.training import CHECKPOINT_FILE, REQUEST_FILE, fit, seeded
from regrasp.learn.results import FinishedPolicy, ModelCard, PolicyRun, TrainedPolicy
from regrasp.learn.resuming import refuse_if_other, write_document
from regrasp.learn.workplace import local_folder, occupied
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of
from regrasp.releases.trainable import notes_on_parts, refuse_if_held_out
from regrasp.reports.policy_report import CURVES_FILE, write_curves
from regrasp.store.pseudonyms import export_pseudonyms
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import refuse_bad_name
from regrasp.workflows.loading import load_dataset
from regrasp.workflows.runs import record_run


def train_policy(
    destination: FilePath,
    *,
    release: str,
    method: str = "bc",
    split: str | None = None,
    clone_all: bool = False,
    waive_review: str | None = None,
    waive_license: str | None = None,
    preset: str = "cpu",
    settings: Mapping[str, Setting] | None = None,
    inputs: Sequence[str] = (),
    wordings: FilePath | None = None,
    name: str | None = None,
    frame_encoder: str | None = None,
    text_encoder: str | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> TrainedPolicy:
    """Write a policy to the folder `destination`, and record its run. The same call resumes. Returns its card.

    Args:
        method: `bc`, `recap`, `iql`, `gcbc`, `lmp`, `executor`, or a plug-in's.
        split: It stops if the release trains on what this holds out; by default the release's, else the store's own.
        clone_all: Let `bc` copy play and the policy's part of failures too.
        waive_review, waive_license: A reason, which is logged, to use a release though a person or a licence has
            ruled out some of it since.
        preset, settings: `cpu` or `paper`, and changes to it such as `{"steps": 10000}`.
        inputs: The streams that it sees; by default all observed numbers and colour cameras.
        wordings: A sheet with the columns `task` and `wording`.
        name: The run's; by default the folder's.
    """
    chosen, folder, place = settings_for(method, preset, settings), local_folder(destination), choose_device(device)
    check_ranges(seed=seed)
    refuse_bad_name(name := name or folder.name)
    snapshot, learner, given = snapshot_of(store), find_learner(method), read_wordings(wordings)
    record = read_record(snapshot, "release", release)
    cited: PolicyRun = {"run": name, "method": method, "preset": preset, "settings": asdict(chosen), "seed": seed}
    cited["release"] = {"name": release, "commit": record.commit}
    redactor = Redactor(export_pseudonyms(snapshot.backend))
    request = redactor.document(
        {**cited, "inputs": inputs, "wordings": given, "encoders": [frame_encoder, text_encoder]}
    )
    request |= {"clone_all": True} if clone_all else {}
    with occupied(folder, REQUEST_FILE):
        refuse_if_other(folder / REQUEST_FILE, request, redactor)
        if not (folder / CARD_FILE).exists():
            refuse_if_taken(snapshot, "run", name)
            refuse_if_held_out(snapshot, record, split)
            refuse_if_large(then := snapshot.at(record.commit), record)
            dataset = load_dataset(
                release=release,
                split=split,
                waive_review=waive_review,
                waive_license=waive_license,
                advantages="columns" if learner.needs_advantages else None,
                store=store,
                workers=workers_for(len(record.episodes), workers),
                progress=progress,
            )
            options = InputOptions(
                inputs, given, preset, frame_encoder, text_encoder, chosen.per_second, clone_all, device
            )
            data = gather(then, record, dataset, learner, options, workers, progress)
            write_document(folder / REQUEST_FILE, request)
            with seeded(seed):
                networks = PolicyNetworks(data.preprocessor, learner, chosen).to(place)
            show = partial(write_curves, folder / CURVES_FILE, name, f"{method} on release {release}")
            curve = fit(networks.learner, data.experience.to(place), seed, folder / CHECKPOINT_FILE, show, progress)
            show(curve)
            made = ModelCard(format=FORMAT, written_by=f"regrasp {__version__}")
            reward = record.details.get("recovery", {}).get("reward")
            networks.save(folder, {**made, **cited, **data.card, "reward": reward, "curve": curve})
        card, notes = finish(folder, store), notes_on_parts(record)
    if skipped := card.get("not_imitated"):
        notes.append(f"Not copied, as failures or play: {count_of(skipped, 'episode')}. --clone-all copies them.")
    return {**card, "notes": notes}


def finish(folder: Path, store: StorePath, **run: Any) -> FinishedPolicy:
    """Record the run of the policy in `folder`, unless that has been done."""
    card = read_policy_card(folder)
    if card["run"] not in snapshot_of(store).names("run"):
        record_run(
            card["run"],
            release=card["release"]["name"],
            checkpoint=folder / WEIGHTS_FILE,
            kind="training",
            results={f"last_{key}": value for key, value in card["curve"][-1].items()},
            message=f"policy ({card['method']})",
            is_verified=True,
            store=store,
            **run,
        )
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return {**card, "destination": str(folder), "curves": str(folder / CURVES_FILE)}
