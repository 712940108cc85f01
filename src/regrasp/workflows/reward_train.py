"""`regrasp reward train`: fit a reward model to a release, save it, and record the run."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.lookup import FilePath, StorePath
from regrasp.catalog.parts import find_held_out
from regrasp.catalog.purposes import REASONS
from regrasp.files.destination import staged_folder
from regrasp.gate.saved import update_verdicts
from regrasp.learn.encoders import FrameEncoder, TextEncoder, choose_device
from regrasp.learn.footage import Footage, choose_cameras, reaches_its_goal, read_wordings, refuse_over
from regrasp.learn.reward_model import fit_reward
from regrasp.learn.settings import PRESETS, Training
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.releases.trainable import notes_on_parts, refuse_unless_trainable
from regrasp.reports.reward_card import render_reward_card
from regrasp.store.lineage import Lineage
from regrasp.store.opinions import read_rankings
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import Snapshot, Store, refuse_bad_name
from regrasp.workflows.release import create_release
from regrasp.workflows.runs import record_run

_MOST_EPISODES, _FEWEST_DEMONSTRATIONS = 10_000, 2


def train_reward(
    destination: FilePath,
    *,
    release: str | None = None,
    where: str | None = None,
    split: str | None = None,
    waive_review: str | None = None,
    waive_license: str | None = None,
    preset: str = "cpu",
    cameras: Sequence[str] = (),
    wordings: FilePath | None = None,
    outside: str | None = None,
    outside_share: float | None = None,
    steps: int | None = None,
    members: int | None = None,
    rewind: bool = True,
    reword: bool = True,
    frame_encoder: str | None = None,
    text_encoder: str | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Write a model to the new folder `destination`, and record a run of that folder's name.

    Returns the model's card, with `skipped` episodes and `notes`.

    Args:
        release: Its training part is learned from. Without one, the episodes that match `where` are frozen as one.
        split: What is held out: `NAME`, `NAME@VERSION` or `none`. By default the release's, else the store's own.
        waive_review, waive_license: A reason, which is logged, to use a release though a person or a licence has
            ruled out some of it since.
        preset: `cpu`, or `paper` for ReWiND's published sizes.
        wordings: A sheet with the columns `task` and `wording`.
        outside: A condition that marks some of the episodes as outside data, which fills `outside_share` of a batch.
        frame_encoder, text_encoder: A name on the Hugging Face Hub, or a folder.
    """
    if preset not in PRESETS:
        raise RegraspError(f"--preset {preset}: that is not known. {suggestion(preset, PRESETS)}")
    if release is not None and where is not None:
        raise RegraspError("--release has its episodes already, and --where chooses others. Give one of them.")
    if release is None and (waive_review, waive_license) != (None, None):
        raise RegraspError(
            "--waive-review and --waive-license need --release. `regrasp release create` takes them too."
        )
    if outside is None and outside_share is not None:
        raise RegraspError("--outside-share needs --outside, the condition that marks the outside episodes.")
    chosen, place = PRESETS[preset], _new_folder(destination)
    training = replace(chosen.training, rewind=rewind, reword=reword)
    training = _checked(training, steps=steps, members=members, outside_share=outside_share, seed=seed)
    opened, name, given = Store.open(store), place.name, read_wordings(wordings)
    refuse_bad_name(name)
    refuse_if_taken(opened.snapshot(), "run", name)
    update_verdicts(store, workers, progress)
    choose_device(device)
    _material(opened.snapshot(), release, where, outside, cameras)  # What can be refused before anything is fetched.
    if release is None:
        find_held_out(opened.snapshot(), split)
    else:
        refuse_unless_trainable(opened, release, split, waive_review, waive_license)
    frames = FrameEncoder(frame_encoder or chosen.frame_encoder, chosen.frames, device=device)
    texts, notes = TextEncoder(text_encoder or chosen.text_encoder), []
    if release is None:
        taken = opened.snapshot().names("release")
        release = next(one for n in count(1) if (one := f"{name[:90]}-data{f'-{n}' * (n > 1)}") not in taken)
        made = create_release(
            release,
            where=where,
            split=split,
            include_newer=True,
            purpose="rl",
            store=store,
            workers=workers,
            progress=progress,
        )
        notes += [f"Left out of it: {n:,} {REASONS[why]}." for why, n in made.details["left_out"].items()]
    snapshot, facts, strangers, names = _material(opened.snapshot(), release, None, outside, cameras)
    record = read_record(snapshot, "release", release)
    footage, notes = Footage(snapshot, facts, frames, names, record), notes + notes_on_parts(record)
    videos = [replace(video, is_outside=video.episode in strangers) for video, _ in footage.videos(workers, progress)]
    _refuse_if_few(sum(video.is_demonstration and not video.is_outside for video in videos), footage.skipped)
    ids, tasks = {video.episode for video in videos}, {video.task for video in videos}
    rankings = [
        (one.better, one.worse, one.is_tie) for one in read_rankings(snapshot) if {one.better, one.worse} <= ids
    ]
    model = fit_reward(
        videos,
        names,
        frames,
        texts,
        chosen.sizes,
        training,
        wordings=given,
        rankings=rankings,
        device=device,
        progress=progress,
    )
    with staged_folder(place, lambda: _refuse_if_taken(place)) as folder:
        model.save(folder, preset=preset, run=name, release={"name": release, "commit": snapshot.commit})
        (folder / "README.md").write_text(render_reward_card(model.card), "utf-8", errors="replace")
    losses = [check["losses"][str(check["step"])] for check in model.card["validation"]]
    results = {"validation_loss": sum(losses) / len(losses)}
    record_run(name, release=release, checkpoint=place, results=results, message="reward model", store=store)
    if assumed := sum(video.is_demonstration and video.outcome is None for video in videos):
        notes.append(f"Taken for demonstrations, having no outcome and no policy: {count_of(assumed, 'episode')}.")
    if given and not tasks & given.keys():
        notes.append(f"{wordings} words none of these tasks, so it was of no use. It has {some_of(map(repr, given))}.")
    return {**model.card, "destination": str(place), "skipped": footage.skipped, "notes": notes + footage.notes}


def _material(
    snapshot: Snapshot, release: str | None, where: str | None, outside: str | None, cameras: Sequence[str]
) -> tuple[Snapshot, EpisodeTable, set[str], list[str]]:
    """The store as the release saw it, its training episodes, those from outside, and the cameras."""
    record = None if release is None else read_record(snapshot, "release", release)
    then = snapshot if record is None else snapshot.at(record.commit)
    facts = EpisodeTable.read(then, where)
    facts = facts.take(~facts.equals("regime", "play") & (facts.mask_of(record.parts[TRAIN]) if record else True))
    refuse_over(facts, _MOST_EPISODES, "training")
    marked = set() if outside is None else set(EpisodeTable.read(snapshot, outside).ids)
    lineage = Lineage(snapshot)
    strangers = {episode for episode in facts.ids if lineage.current(episode) in marked}
    if outside is not None and not strangers:
        raise RegraspError(f"--outside {outside!r} matches none of the episodes. Ingest them, and select them too.")
    own = facts.take(~facts.mask_of(strangers))
    _refuse_if_few(int(reaches_its_goal(own).sum()), {})
    if not (names := choose_cameras(then, own.ids, cameras)):
        raise RegraspError("none of these episodes has a colour video, and a reward model learns from video.")
    return then, facts, strangers, names


def _refuse_if_few(demonstrations: int, skipped: dict[str, str]) -> None:
    if demonstrations < _FEWEST_DEMONSTRATIONS:
        lost = f" One that was skipped: {next(iter(skipped.values())).rstrip('.')}." if skipped else ""
        raise RegraspError(
            f"training needs {_FEWEST_DEMONSTRATIONS} demonstrations, better 5, and has {demonstrations}. A "
            "demonstration is teleoperated or labelled outcome=success, has no takeover, and has passed the gate or a "
            f"review. See `regrasp ls`.{lost}"
        )


def _new_folder(destination: FilePath) -> Path:
    _refuse_if_taken(destination)
    path = Path(destination).expanduser()
    with staged_folder(path, lambda: _refuse_if_taken(path)):  # So that an unwritable place is known before the work.
        pass
    path.resolve().rmdir()
    return path


def _refuse_if_taken(destination: FilePath) -> None:
    path = Path(destination).expanduser()
    if "://" in str(destination) or (path.exists() and (path.is_file() or any(path.iterdir()) or path.samefile("."))):
        raise DestinationError(f"{destination}: is taken, or is not on this machine. Name a new folder.")


def _checked(training: Training, **given: Any) -> Training:
    ranges = {"steps": (1, 10**7), "members": (1, 20), "outside_share": (0, 0.95), "seed": (0, 2**32 - 1)}
    for name, (low, high) in ranges.items():
        if given[name] is not None and not low <= given[name] <= high:
            raise RegraspError(f"--{name.replace('_', '-')} is {given[name]}. Give {low:,} to {high:,}.")
    return replace(training, **{name: value for name, value in given.items() if value is not None})
