"""A release's training part, through the loader, as the experience that a learner draws from.

Every learner is a plain MLP that gives a chunk of actions, with none of the papers' recurrent networks, diffusion or
mixtures. All honour the release's source weights, frame weights and repairs. Actions never leave the range that
training saw. The limits are 2 million frames and 200,000 pictures.

A policy sees:
    State: Every observed stream of up to 256 numbers, or those of `--input`. A stream with `goal` in its name says what
        is wanted, so `gcbc`, `lmp` and the executor do not see it. The executor's predictor does.
    Pictures: Up to four cameras, through a frozen DINOv2 small at 126 px. It keeps 16 principal components of the
        scene, and 2 of each patch.
    Language: With several tasks, up to 16 principal components of the instruction's embedding. Play is shown under any
        task's instruction. `gcbc` and `lmp` take a goal instead.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from regrasp.align.naming import ACTION
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.recorded import read_happenings
from regrasp.formats.control import DONE, INTERVENTION, IS_INTERVENTION, REWARD, TRUNCATED
from regrasp.learn.cards import cite
from regrasp.learn.embedding import embed_requests
from regrasp.learn.encoders import Array, FrameEncoder
from regrasp.learn.episodes import is_shown_by_a_person, reaches_its_goal
from regrasp.learn.policies.experience import Experience
from regrasp.learn.policies.learner import Learner
from regrasp.learn.policies.preprocessor import Layout, Preprocessor, instruction_width
from regrasp.learn.results import PolicyDataCard
from regrasp.learn.settings import PRESETS
from regrasp.learn.videos import FrameRequest, request_released_frames, rows_at
from regrasp.loader.dataset import TrainingSet
from regrasp.loader.table import TASK
from regrasp.model.channels import is_goal, role_of
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import some_of, suggestion
from regrasp.recovery.columns import INDICATOR, WEIGHT
from regrasp.store.records import Record
from regrasp.store.store import Snapshot

MOST_FRAMES, MOST_PICTURES = 2_000_000, 200_000
_MOST_WIDTH, _MOST_CAMERAS = 256, 4


@dataclass(frozen=True, eq=False)
class PolicyData:
    """What a learner is trained on. `card` has what the policy's card says of it."""

    preprocessor: Preprocessor
    experience: Experience
    card: PolicyDataCard


@dataclass(frozen=True)
class InputOptions:
    """What a policy sees, as `train_policy` takes it. `per_second` is how many pictures are embedded."""

    inputs: Sequence[str]
    wordings: Mapping[str, Sequence[str]]
    preset: str
    frame_encoder: str | None
    text_encoder: str | None
    per_second: float
    clone_all: bool
    device: str | None


def _choose_inputs(dataset: TrainingSet, wanted: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """Observed numbers with their widths, goals last; and colour cameras. A name's last part is enough."""
    widths = _numbers(dataset, Role.STATE)
    cameras = [name for name in dataset.meta.camera_keys if name not in dataset.meta.depth_keys]
    names = [*widths, *cameras]
    chosen = [] if wanted else [*(name for name in widths if widths[name] <= _MOST_WIDTH), *cameras[:_MOST_CAMERAS]]
    for one in wanted:
        if (found := next((name for name in names if one in (name, name.rpartition(".")[2])), None)) is None:
            raise RegraspError(f"--input {one}: the release observes no such stream. {suggestion(one, names)}")
        chosen.append(found)
    if not any(not is_goal(name) for name in chosen):
        raise RegraspError("a policy needs a state or a colour camera to look at. See `regrasp show EPISODE`.")
    ordered = sorted({*chosen}, key=lambda name: (is_goal(name), name))
    return {name: widths[name] for name in ordered if name in widths}, [name for name in ordered if name in cameras]


def refuse_if_large(then: Snapshot, release: Record) -> None:
    episodes = EpisodeTable.read(then)
    if (frames := int(episodes.numbers("frames")[episodes.mask_of(release.parts[TRAIN])].sum())) > MOST_FRAMES:
        raise RegraspError(
            f"release {release.name} has {frames:,} frames, and these policies learn from at most {MOST_FRAMES:,}. "
            "Make a smaller one, or export it to a larger trainer."
        )


def gather(
    then: Snapshot,
    release: Record,
    dataset: TrainingSet,
    learner: type[Learner],
    options: InputOptions,
    workers: int | None,
    progress: Progress,
) -> PolicyData:
    """`then` is the store as the release saw it, and `dataset` the release's training part."""
    if learner.needs_rewards and REWARD not in dataset.features:
        raise RegraspError(f"release {release.name} has no rewards. Make one with --reward, as in --reward sparse.")
    (streams, cameras), preset = _choose_inputs(dataset, options.inputs), PRESETS[options.preset]
    frames = preset.open_frame_encoder(options.frame_encoder, options.device) if cameras else None
    table, actions = dataset.table, _numbers(dataset, Role.ACTION)
    actions = {ACTION: actions[ACTION]} if ACTION in actions else actions
    if not actions:
        raise RegraspError(
            f"the release has no actions to learn. Name them with `release create --rename OLD={ACTION}`."
        )
    episodes, lengths = EpisodeTable.read(then), np.diff(table.starts)
    rows = np.repeat([episodes.row_of[episode] for episode in table.ids], lengths)
    is_helped = episodes.mask_of(one for one, own in read_happenings(then, table.ids).items() if own.takeovers)
    is_play, is_demonstration = episodes.equals("regime", "play")[rows], (reaches_its_goal(episodes) & ~is_helped)[rows]
    names = np.array(table.words[TASK], object)
    tasks = sorted({task for task in names[np.unique(table[TASK][~is_play])] if task.strip()})
    task = np.array([tasks.index(one) if one in tasks else -1 for one in names])[table[TASK]]
    texts = preset.open_text_encoder(options.text_encoder) if len(tasks) > 1 else None
    vectors = (
        [texts.embed([one, *options.wordings.get(one, ())]) for one in tasks]
        if texts
        else [np.zeros((1, 0), np.float32)]
    )
    image_sizes = (frames.scene_width, frames.side**2) if frames else (0, 0)
    preprocessor = Preprocessor(
        Layout(streams, actions, cameras, *image_sizes, vectors[0].shape[1], instruction_width(sum(map(len, vectors))))
    )
    if texts:
        preprocessor.words.fit(torch.from_numpy(np.concatenate(vectors)))
    columns, commands = _joined(dataset, streams), _joined(dataset, actions)
    if frames:
        columns = torch.cat(
            [_image_features(dataset, preprocessor, frames, options.per_second, workers, progress), columns], 1
        )
    preprocessor.fit(columns, commands)

    def column(name: str, otherwise: float) -> Array:
        return np.array(table[name] if name in dataset.features else np.full(len(table), otherwise), np.float32)

    # A plain imitator gets only the takeovers of play and failures, unless the release weighs failures on purpose.
    weighs_failures = release.details.get("recovery", {}).get("frame_weights", {}).get("failure")
    imitates = learner.imitates_everything and not options.clone_all and not weighs_failures
    is_unfit = (is_play | episodes.equals("outcome", "failure", "partial")[rows]) & imitates
    is_unfit &= (column(INTERVENTION, 0).reshape(-1) == 0) & (column(IS_INTERVENTION, 0).reshape(-1) == 0)
    most = max(map(len, vectors))
    parts = {
        "last": np.repeat(table.starts[1:] - 1, lengths),
        "task": np.where(is_play, -1, task) if texts else np.zeros_like(task),
        "weight": column(WEIGHT, 1) * np.repeat(table.weights, lengths).astype(np.float32) * ~is_unfit,
        "is_positive": (column(INDICATOR, 1) > 0) | is_shown_by_a_person(episodes)[rows],
        "is_demonstration": is_demonstration,
        "reward": np.nan_to_num(column(REWARD, 0)),
        "terminated": column(DONE, 0) > column(TRUNCATED, 0),
    }
    experience = Experience(
        observation=preprocessor.observation(columns),
        actions=preprocessor.scaled(commands),
        wordings=torch.stack([preprocessor.instruction(own[np.arange(most) % len(own)]) for own in vectors]),
        **{name: torch.from_numpy(values) for name, values in parts.items()},
    )
    if not (experience.weight * (experience.is_demonstration if learner.needs_demonstrations else 1)).any():
        lacking = "successful demonstration" if learner.needs_demonstrations else "frame with a weight above 0"
        hint = " bc copies failures and play only with --clone-all." if is_unfit.any() else ""
        raise RegraspError(f"release {release.name} has no {lacking} to learn from. Make one that has.{hint}")
    card: PolicyDataCard = {
        "layout": preprocessor.layout.to_json(),
        "frame_encoder": cite(frames) if frames else None,
        "text_encoder": cite(texts) if texts else None,
        "tasks": tasks,
        "fps": dataset.fps,
        "episodes": len(set(table.ids)),
        "frames": len(table),
        "not_imitated": len(np.unique(rows[is_unfit])),
    }
    return PolicyData(preprocessor, experience, card)


def _numbers(dataset: TrainingSet, role: Role) -> dict[str, int]:
    return {
        name: math.prod(feature["shape"])
        for name, feature in dataset.features.items()
        if role_of(name) is role and feature["dtype"].startswith(("float", "int", "uint", "bool"))
    }


def _joined(dataset: TrainingSet, widths: Mapping[str, int]) -> Tensor:
    parts = {name: dataset.table[name].reshape(len(dataset), -1) for name in widths}
    for name, values in parts.items():
        if len(bad := np.flatnonzero(~np.isfinite(values).all(1))):
            episodes = some_of(dict.fromkeys(dataset.table.ids[n][:13] for n in dataset.table.episodes_of(bad)))
            raise RegraspError(
                f"{name}: is missing or not finite in {episodes}. Choose other streams with --input, or make a "
                "release without those episodes."
            )
    return torch.from_numpy(np.hstack([np.zeros((len(dataset), 0)), *parts.values()], dtype=np.float32))


def _image_features(
    dataset: TrainingSet,
    preprocessor: Preprocessor,
    encoder: FrameEncoder,
    per_second: float,
    workers: int | None,
    progress: Progress,
) -> Tensor:
    """Each frame has the features of the newest picture that was looked at."""
    table, cameras, stride = dataset.table, preprocessor.layout.cameras, max(round(dataset.fps / per_second), 1)
    spans = [np.arange(first, stop) for first, stop in zip(table.starts, table.starts[1:], strict=False)]
    if (count := sum(len(span[::stride]) for span in spans) * len(cameras)) > MOST_PICTURES:
        raise RegraspError(
            f"these are {count:,} pictures to look at, and the limit is {MOST_PICTURES:,}. "
            "Lower --set per_second, or choose cameras with --input."
        )
    requests: list[dict[int, FrameRequest]] = [{} for _ in spans]
    for episode, span, footage, own in zip(table.ids, spans, table.footage, requests, strict=True):
        for slot, name in enumerate(cameras):
            if (recorded := footage[name].frames) is not None:
                spec = StreamSpec(name, Role.CAMERA, dataset.features[name]["dtype"], dataset.features[name]["shape"])
                own[slot] = request_released_frames(
                    encoder, episode, spec, recorded, table[name][span[::stride]].tolist()
                )
    asked = zip(table.ids, (own.values() for own in requests), strict=True)
    for episode, why in embed_requests(encoder, asked, len(spans), workers, progress).items():
        raise RegraspError(f"episode {episode[:13]}: {why.rstrip('.')}. `regrasp check` finds all such episodes.")
    embeddings = [np.zeros((len(span[::stride]), len(cameras), encoder.width), np.float16) for span in spans]
    for own, out in zip(requests, embeddings, strict=True):
        for slot, request in own.items():
            out[:, slot] = request.embeddings(encoder)
    assert preprocessor.reducer is not None
    preprocessor.reducer.fit(embeddings)
    return torch.cat(
        [preprocessor.image_features(own)[rows_at(s[::stride], s)] for own, s in zip(embeddings, spans, strict=True)]
    )
