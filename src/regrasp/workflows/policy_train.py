"""`regrasp policy train`: fit a reference policy to a release, save it, and record the run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from regrasp._version import __version__
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of, workers_for
from regrasp.exports.privacy import Redactor
from regrasp.formats.control import REWARD
from regrasp.learn import settings as encoders
from regrasp.learn.encoders import FrameEncoder, choose_device
from regrasp.learn.footage import read_wordings
from regrasp.learn.policies.material import MOST_FRAMES, choose_inputs, gather
from regrasp.learn.policies.policy import CARD_FILE, FORMAT, Networks, read_card
from regrasp.learn.policies.settings import settings_for
from regrasp.learn.policies.training import fit, seeded
from regrasp.learn.reward_model import WEIGHTS_FILE
from regrasp.learn.workplace import local_folder, occupied, refuse_if_other, refuse_outside, write_document
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of
from regrasp.releases.trainable import notes_on_parts, refuse_if_held_out
from regrasp.reports.policy_report import CURVES_FILE, write_curves
from regrasp.store.pseudonyms import export_pseudonyms
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import refuse_bad_name
from regrasp.workflows.loading import load_dataset
from regrasp.workflows.runs import record_run

REQUEST_FILE, CHECKPOINT_FILE = "request.json", "unfinished.safetensors"
MOST_SEED = 2**32 - 1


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
    settings: Mapping[str, Any] | None = None,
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
) -> dict[str, Any]:
    """Write a policy to the folder `destination`, and record its run. The same call resumes. Returns its card.

    Args:
        method: `bc`, `recap`, `iql`, `gcbc`, `lmp` or `executor`.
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
    refuse_outside("--seed", seed, 0, MOST_SEED)
    refuse_bad_name(name := name or folder.name)
    snapshot, usual, given = snapshot_of(store), encoders.PRESETS[preset], read_wordings(wordings)
    record = read_record(snapshot, "release", release)
    weights = record.details.get("recovery", {}).get("frame_weights", {})
    cited = {"run": name, "method": method, "preset": preset, "settings": asdict(chosen), "seed": seed}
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
            facts = EpisodeTable.read(then := snapshot.at(record.commit))
            if (frames := int(facts.numbers("frames")[facts.mask_of(record.parts[TRAIN])].sum())) > MOST_FRAMES:
                raise RegraspError(
                    f"release {release} has {frames:,} frames, and these policies learn from at most {MOST_FRAMES:,}. "
                    "Make a smaller one, or export it to a larger trainer."
                )
            dataset = load_dataset(
                release=release,
                waive_review=waive_review,
                waive_license=waive_license,
                advantages="columns" if method == "recap" else None,
                store=store,
                workers=workers_for(len(record.episodes), workers),
                progress=progress,
            )
            if method == "iql" and REWARD not in dataset.features:
                raise RegraspError(f"release {release} has no rewards. Make one with --reward, as in --reward sparse.")
            streams, cameras = choose_inputs(dataset, inputs)
            material = gather(
                then,
                dataset,
                streams,
                cameras,
                frames=FrameEncoder(frame_encoder or usual.frame_encoder, usual.frames, device=device)
                if cameras
                else None,
                text_encoder=text_encoder or usual.text_encoder,
                wordings=given,
                imitates=method == "bc" and not clone_all and not weights.get("failure"),
                per_second=chosen.per_second,
                workers=workers,
                progress=progress,
            )
            experience = material.experience.to(place)
            if not (experience.weight * (experience.is_shown if method == "executor" else 1)).any():
                lacking = "successful demonstration" if method == "executor" else "frame with a weight above 0"
                hint = " bc copies failures and play only with --clone-all." if material.card["not_imitated"] else ""
                raise RegraspError(f"release {release} has no {lacking} to learn from. Make one that has.{hint}")
            write_document(folder / REQUEST_FILE, request)
            with seeded(seed):
                networks = Networks(material.senses, method, chosen).to(place)
            show = partial(write_curves, folder / CURVES_FILE, name, f"{method} on release {release}")
            show(curve := fit(networks.learner, experience, seed, folder / CHECKPOINT_FILE, show, progress))
            made = {"format": FORMAT, "written_by": f"regrasp {__version__}", **cited, **material.card}
            reward = record.details.get("recovery", {}).get("reward")
            networks.save(folder, {**made, "reward": reward, "curve": curve})
        card, notes = finish(folder, store), notes_on_parts(record)
    if skipped := card.get("not_imitated"):
        notes.append(f"Not copied, as failures or play: {count_of(skipped, 'episode')}. --clone-all copies them.")
    return {**card, "notes": notes}


def finish(folder: Path, store: StorePath, **run: Any) -> dict[str, Any]:
    """Record the run of the policy in `folder`, unless that has been done."""
    card = read_card(folder)
    if card["run"] not in snapshot_of(store).names("run"):
        record_run(
            card["run"],
            release=card["release"]["name"],
            checkpoint=folder / WEIGHTS_FILE,
            kind="training",
            results={f"last_{key}": value for key, value in card["curve"][-1].items()},
            message=f"policy ({card['method']})",
            store=store,
            **run,
        )
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return {**card, "destination": str(folder), "curves": str(folder / CURVES_FILE)}
