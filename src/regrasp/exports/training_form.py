"""The form in which a release's takeovers, weights, rewards and advantages reach one trainer.

With no preset, an export has `intervention` if the release has clips, weights or rewards, and else the source's
columns. Its weights are a column, except that weights of only 0 and 1 in a release for imitation are exported and
loaded as cuts.

Presets:
    dagger: It has `intervention`, and weights as cuts.
    hil-serl: It has `complementary_info.is_intervention`, cuts, and rewards, which are `sparse` unless the release has
        others.
    evo-rl: It has that flag, `state`, `collector_policy_id`, `policy_action` and `episode_success`. Weights are tags,
        in `acp_indicator`. Advantages are columns, if every episode has them.
    rw-rl: It has `intervention`, `control_source`, segment numbers and ranges, and cuts.
    openpi: As `dagger`, with `norm_stats.json` from the training part. It needs `--to lerobot-v2.1`, and prints the
        data config for openpi.

With `--weights-as`:
    column: Weights are in `frame_weight`, for a trainer of your own.
    cuts: Frames of no weight are cut out, which splits episodes. In the training part, a stretch of twice the lightest
        weight is there twice, and so on up to 20 times.
    tags: The task gains a line. It is `Advantage: negative` for frames of no weight and for the policy's part of a
        failure, and else `Advantage: positive`.

With `--advantages`:
    columns: It writes `complementary_info.value`, `.advantage` and `.acp_indicator`.
    tags: The task gains that same line, by the frame's advantage. A share of the frames, `--tag-dropout`, keeps the
        bare task, and those are fixed at export.

`--sarm-progress` writes `complementary_info.progress`, and the files that LeRobot weights frames by:
`scores/regrasp.parquet` for 0.7 and `sarm_progress.parquet` for 0.6. The printed command has
`--sample_weighting.type=rabc`, and for 0.7 the score's name. The weights work with SmolVLA, pi0 and pi05, but not with
ACT or Diffusion. Keep the command's `--dataset.repo_id`, because 0.7 ties the scores to it.

Columns are made after repairs and resampling, so they fall on the frames that are written. A clip has `clip_start_s`,
and has an outcome only if it reaches its episode's end.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from regrasp.exports.pieces import Piece
from regrasp.exports.trainers.base import ExportSummary
from regrasp.exports.trainers.registry import trainer_for
from regrasp.formats.control import Stretch
from regrasp.formats.lerobot.card import repo_id
from regrasp.formats.lerobot.sarm import write_progress
from regrasp.formats.lerobot.target import Target
from regrasp.model.errors import RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery import columns
from regrasp.recovery.learned import PROGRESS_COLUMN, prompt_for, read_learned
from regrasp.recovery.rewards import FrameWeights, RewardRecipe
from regrasp.recovery.stored_events import read_events
from regrasp.releases.frozen import FrozenRelease
from regrasp.sources.entry import Entry

_WEIGHTS_AS = ("column", "cuts", "tags")
_MOST_COPIES = 20


@dataclass(frozen=True)
class TrainerOptions:
    """The options of `regrasp.export` with these names."""

    preset: str | None = None
    weights_as: str | None = None
    advantages: str | None = None
    tag_dropout: float | None = None
    sarm_progress: bool = False


class TrainingForm:
    """Settles the options, and gives the pieces of each episode. `has_columns` is false for MCAP and Rerun."""

    def __init__(self, release: FrozenRelease, options: TrainerOptions, *, has_columns: bool = True) -> None:
        snapshot, treatment, self._episodes = release.snapshot, release.treatment, release.episodes
        self.trainer, self.options = trainer_for(options.preset), options
        self._learned = read_learned(
            snapshot,
            self._episodes.ids,
            options.advantages,
            options.tag_dropout,
            progress=options.sarm_progress,
            is_evo_rl=self.trainer.wants_advantages,
        )
        if options.weights_as not in (None, *_WEIGHTS_AS):
            nearest = suggestion(str(options.weights_as), _WEIGHTS_AS)
            raise RegraspError(f"--weights-as {options.weights_as}: there is no such choice. {nearest}")
        if options.weights_as and not treatment.frame_weights:
            raise RegraspError("--weights-as needs a release that was made with --frame-weights.")
        # Cuts say all that weights of 0 and 1 do, and reach a trainer that reads no column of weights.
        is_binary = treatment.frame_weights and set(treatment.frame_weights.terms.values()) <= {0, 1}
        is_imitated = release.record.details.get("purpose") == "imitation" and not (treatment.reward or self._learned)
        takes_cuts = not has_columns or (is_binary and is_imitated and not options.preset)
        self._weights_as = options.weights_as or ("cuts" if takes_cuts else self.trainer.weights_as)
        if not has_columns and (options.preset or self._learned or treatment.reward or self._weights_as != "cuts"):
            raise RegraspError("that format has no columns for rewards, presets or weights. Export to LeRobot.")
        if treatment.frame_weights and self._weights_as == "cuts":
            _refuse_many_copies(treatment.frame_weights)
        if self.trainer.reward and not treatment.reward:
            treatment = replace(treatment, reward=RewardRecipe.parse(self.trainer.reward))
        is_needed = treatment or options.preset or self._learned
        self._events = read_events(snapshot, self._episodes, treatment.reward) if is_needed else {}
        self._treatment, self._too_short = treatment, 0
        self._columns = [self._episodes.values(key) for key in ("policy", "regime", "rate_hz")]

    def pieces(self, entry: Entry) -> Sequence[Piece | None]:
        """`None` stands for the episode as it is."""
        if entry.id is None or entry.id not in self._events:
            return [None]
        stored, repairs = self._events[entry.id], entry.repairs
        policy, regime, rate_hz = (values[self._episodes.row_of[entry.id]] for values in self._columns)
        has_policy = bool(stored.events.takeovers) or regime in ("rollout", "intervention")
        policy, learned = (policy or "policy") if has_policy else None, self._learned.get(entry.id)
        whole = Piece(stored, None, policy, rate_hz, learned, self._treatment, self.trainer, self._weights_as)
        pieces = []
        for span in self._treatment.pieces(
            stored.events, by_cuts=self._weights_as == "cuts", repeats=entry.part == TRAIN
        ):
            kept_s = min(span.end_s, repairs.end_s or span.end_s) - max(span.start_s, repairs.start_s or 0)
            if span == Stretch(0, stored.events.duration_s):
                pieces.append(whole)
            elif kept_s * rate_hz > 1.5:
                pieces.append(replace(whole, span=span))
            else:
                self._too_short += 1
        return pieces

    def add_files(self, folder: Path, location: str) -> None:
        """`folder` will be published at `location`. A held-out part has the training part's statistics by now."""
        if self.options.sarm_progress:
            write_progress(folder, PROGRESS_COLUMN, repo_id(location))
        self.trainer.add_files(folder)

    def notes(self, target: Target | None) -> Iterator[str]:
        weights_as = self._weights_as if self._treatment.frame_weights else None
        unknown = int((~self._episodes.knows("outcome")).sum())
        if self._too_short:
            yield f"Left out, for having under two frames: {count_of(self._too_short, 'clip')}."
        if weights_as == "column":
            yield f"Weights are in the column {columns.WEIGHT}. LeRobot ignores it, and needs --weights-as cuts."
        if weights_as == "cuts":
            yield (
                "The copy may have more episodes than the release: frames that are not to be learned from are cut "
                "out, which splits an episode, and frames that count more are repeated as extra episodes."
            )
        if weights_as == "tags" and self.trainer.reads_tags:
            yield "Each task ends in a line with its advantage. Run the policy with `Advantage: positive` there."
        if (learned := next(iter(self._learned.values()), None)) and learned.form:
            if learned.form == "tags":
                yield (
                    "Each frame's task ends in a line that says whether its action was better than usual. "
                    f"A random {learned.dropout:.0%} of the frames lack that line, so the policy also works without it."
                )
            prompts = (json.dumps(prompt_for(task), ensure_ascii=False) for task in self._episodes.tally("task"))
            yield f"Advantages are learned. When you run the policy, prompt it with {some_of(prompts)}."
        if self._treatment.reward and unknown:
            yield f"The outcome of {count_of(unknown, 'episode')} is unknown, so they get no reward for it."
        if target:
            has_clips = bool(self._treatment.clips) or weights_as == "cuts"
            yield from self.trainer.notes(ExportSummary(target, unknown, has_clips))


def _refuse_many_copies(weights: FrameWeights) -> None:
    own = [weight for weight in weights.terms.values() if weight]
    if max(own) > _MOST_COPIES * min(own):
        raise RegraspError(
            f"cuts would write some frames {max(own) / min(own):,.0f} times, and the most is {_MOST_COPIES}. "
            "Use --weights-as column, or a release whose smallest weight is 0 or larger."
        )
