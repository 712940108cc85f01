"""`regrasp reward train`: fit a reward model to a release, save it, and record the run."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from regrasp.catalog.lookup import FilePath, StorePath
from regrasp.catalog.parts import find_held_out
from regrasp.catalog.purposes import REASONS
from regrasp.files.destination import staged_folder
from regrasp.gate.saved import update_verdicts
from regrasp.learn.encoders import choose_device
from regrasp.learn.episodes import EpisodeReader, read_wordings
from regrasp.learn.options import check_ranges, refuse_unknown
from regrasp.learn.results import TrainedReward
from regrasp.learn.reward_data import choose_training_data, refuse_if_few, training_videos
from regrasp.learn.reward_fitting import fit_reward
from regrasp.learn.settings import PRESETS
from regrasp.learn.videos import on_disk
from regrasp.learn.workplace import new_folder, refuse_unless_new
from regrasp.model.errors import RegraspError
from regrasp.model.options import refuse_with
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, some_of
from regrasp.releases.trainable import notes_on_parts, refuse_unless_trainable
from regrasp.reports.reward_card import render_reward_card
from regrasp.store.opinions import read_rankings
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import Store, refuse_bad_name
from regrasp.workflows.release import create_release
from regrasp.workflows.runs import record_run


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
) -> TrainedReward:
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
    refuse_unknown("--preset", preset, PRESETS)
    if not reword:
        refuse_with("--no-reword", {"--wordings": wordings})
    if release is not None and where is not None:
        raise RegraspError("--release has its episodes already, and --where chooses others. Give one of them.")
    if release is None and (waive_review, waive_license) != (None, None):
        raise RegraspError(
            "--waive-review and --waive-license need --release. `regrasp release create` takes them too."
        )
    if outside is None and outside_share is not None:
        raise RegraspError("--outside-share needs --outside, the condition that marks the outside episodes.")
    chosen, place = PRESETS[preset], new_folder(destination)
    asked = {"steps": steps, "members": members, "outside_share": outside_share, "seed": seed}
    check_ranges(**{name: value for name, value in asked.items() if value is not None})
    usual = chosen.training
    share = usual.outside_share if outside_share is None else outside_share
    training = replace(
        usual, members=members or usual.members, rewind=rewind, reword=reword, outside_share=share, seed=seed
    )
    opened, name, given = Store.open(store), place.name, read_wordings(wordings)
    refuse_bad_name(name)
    refuse_if_taken(opened.snapshot(), "run", name)
    update_verdicts(store, workers, progress)
    choose_device(device)
    choose_training_data(opened.snapshot(), release, where, outside, cameras)  # It may refuse, before any download.
    if release is None:
        find_held_out(opened.snapshot(), split)
    else:
        refuse_unless_trainable(opened, release, split, waive_review, waive_license)
    frames = chosen.open_reward_encoder(frame_encoder, device)
    texts, notes = chosen.open_text_encoder(text_encoder), []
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
    snapshot, episodes, outsiders, names = choose_training_data(opened.snapshot(), release, None, outside, cameras)
    record = read_record(snapshot, "release", release)
    reader, notes = EpisodeReader(snapshot, episodes, frames, names, release=record), notes + notes_on_parts(record)
    videos = on_disk(training_videos(reader, outsiders, workers, progress))
    refuse_if_few(sum(video.is_demonstration and not video.is_outside for video in videos), reader.skipped)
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
        replace(training, steps=steps or chosen.steps_for(len(tasks))),
        wordings=given,
        rankings=rankings,
        device=device,
        progress=progress,
    )
    with staged_folder(place, lambda: refuse_unless_new(place)) as folder:
        model.save(folder, preset=preset, run=name, release={"name": release, "commit": snapshot.commit})
        (folder / "README.md").write_text(render_reward_card(model.card), "utf-8", errors="replace")
    losses = [check["losses"][str(check["step"])] for check in model.card["validation"]]
    results = {"validation_loss": sum(losses) / len(losses)}
    record_run(
        name, release=release, checkpoint=place, results=results, message="reward model", is_verified=True, store=store
    )
    if assumed := sum(video.is_demonstration and video.outcome is None for video in videos):
        notes.append(f"Counted as demonstrations, as they have no outcome or policy: {count_of(assumed, 'episode')}.")
    notes += model.notes_on(model.tasks)
    if given and not tasks & given.keys():
        notes.append(f"{wordings} has none of these tasks, so it was of no use. It has {some_of(map(repr, given))}.")
    return {**model.card, "destination": str(place), "skipped": reader.skipped, "notes": notes + reader.notes}
