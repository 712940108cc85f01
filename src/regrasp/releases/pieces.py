"""An export's clips, weights and trainers' columns."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from regrasp.align.cutting import cut
from regrasp.align.naming import ACTION, STATE
from regrasp.align.resample import Resampling
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.recorded import SAME_S, during
from regrasp.catalog.repairs import Repairs
from regrasp.formats import control
from regrasp.formats.control import Stretch
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.packing import written_tasks
from regrasp.formats.lerobot.sarm import SARM_PROGRESS, write_sarm_progress
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.channels import role_of
from regrasp.model.dataset import EpisodeRef
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import RegraspError, UnwritableEpisodeError
from regrasp.model.stream import NS_PER_S, Clock, Records, Role, Signal, Stream, StreamSpec, steady_times_ns
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery import columns
from regrasp.recovery.learned import PROGRESS_COLUMN, Learned, prompt_for
from regrasp.recovery.rewards import FrameWeights, RewardRecipe, Story, frame_rewards
from regrasp.recovery.stories import StoredStory, read_stories
from regrasp.recovery.treatment import Treatment
from regrasp.store.store import Snapshot

WEIGHTS_AS = ("column", "cuts", "tags")
NORM_STATS = "norm_stats.json"
_MOST_COPIES = 20
_ENDING_FIELDS = ("outcome", control.EPISODE_SUCCESS, "success")


@dataclass(frozen=True)
class Piece:
    """What one episode of an export is of a stored one; `span` is `None` for all of it.

    Attributes:
        origin_ns, rate_hz: The stored episode's, by which the written frames are put back on its clock.
    """

    told: StoredStory
    span: Stretch | None
    treatment: Treatment
    preset: str | None
    weights_as: str
    policy: str | None
    origin_ns: int
    rate_hz: float
    is_rate_assumed: bool
    learned: Learned | None

    @property
    def has_end(self) -> bool:
        return self.span is None or self.span.end_s >= self.told.story.duration_s - SAME_S

    @property
    def is_correction(self) -> bool:
        """Whether a person drove all of it."""
        span = self.span or Stretch(0, self.told.story.duration_s)
        return any(
            t.start_s <= span.start_s + SAME_S and span.end_s <= t.end_s + SAME_S for t in self.told.story.takeovers
        )

    @property
    def is_tagged(self) -> bool:
        """Whether its task tells a policy which frames to imitate."""
        by_weights = self.treatment.frame_weights and self.weights_as == "tags" and self.preset != "evo-rl"
        return bool(by_weights or (self.learned and self.learned.form == "tags"))

    @property
    def has_weightless_frames(self) -> bool:
        """Whether only a column says that some of its frames are not to be imitated."""
        if not self.treatment.frame_weights or self.weights_as == "cuts" or self.is_tagged:
            return False
        span = self.span or Stretch(0, self.told.story.duration_s)
        times_s = np.arange(span.start_s, span.end_s - SAME_S, 1 / self.rate_hz, np.float64)
        return not self.treatment.weights_at(self.told.story, times_s).all()

    def cut_from(self, episode: Episode) -> Episode:
        assert self.span
        times_ns = np.maximum.accumulate(episode.lead.times_ns)
        rows = np.flatnonzero(during((times_ns + episode.manifest.start_ns - self.origin_ns) / NS_PER_S, [self.span]))
        if not len(rows):
            raise UnwritableEpisodeError(f"it has no frame from {self.span.start_s:g} to {self.span.end_s:g} s")
        clip = cut(episode, (int(times_ns[rows[0]]), int(np.append(times_ns, times_ns[-1] + 1)[rows[-1] + 1])))
        stale = (*columns.RANGE_FIELDS, *(() if self.has_end else _ENDING_FIELDS))
        fields = {key: value for key, value in clip.manifest.attributes.items() if key not in stale}
        fields |= {control.CLIP_START: self.span.start_s, **({} if self.has_end else {control.ENDED_BY: "truncated"})}
        return replace(clip, manifest=replace(clip.manifest, attributes=fields))

    def finish(self, stored: EpisodeRef, episode: Episode, plan: Resampling) -> tuple[Episode, Resampling]:
        """After any cut, repair and change of rate, so that spans and ends fall on the frames that are written."""
        manifest, story, recipe = episode.manifest, self.told.story, self.treatment.reward
        scale = manifest.rate_hz / self.rate_hz if self.is_rate_assumed else 1
        times_s = (plan.source_times_s - manifest.start_ns / NS_PER_S) * scale
        times_s = np.maximum.accumulate(times_s + (manifest.start_ns - self.origin_ns) / NS_PER_S)
        shown = story.with_takeovers_on(times_s)
        found = columns.control_columns(
            self.preset, shown, times_s, self.policy, story.outcome if self.has_end else None
        )
        if recipe and recipe.needs_progress:
            story = self.told.on(stored.load().lead.times_s)
        if recipe:
            found.frames |= columns.reward_columns(frame_rewards(story, times_s, recipe, has_end=self.has_end))
        if self.treatment.frame_weights:
            found.frames |= self._weights(shown, times_s, episode, plan)
        if self.learned:
            tasks = written_tasks(episode, plan).to_pylist()
            clock_s = np.maximum.accumulate(stored.load().lead.times_s)
            found.frames |= self.learned.columns(clock_s, times_s, tasks, shown.takeovers)
        if self.preset == "evo-rl" and isinstance(action := episode.streams.get(ACTION), Signal):
            proposed = episode.streams.get(control.PROPOSED)
            own = (
                proposed.matrix
                if isinstance(proposed, Signal) and proposed.spec.width == action.spec.width
                else action.matrix
            )
            is_idle = during(times_s, shown.takeovers) | (self.policy is None)
            found.frames[control.PROPOSED] = np.where(is_idle[:, None], 0, np.nan_to_num(own)).astype(np.float32)
        gone = {*columns.CONTROL_COLUMNS, *found.frames}
        times_ns = next((s.times_ns for s in episode.signals()), steady_times_ns(len(plan), manifest.rate_hz))
        streams = {name: stream for name, stream in episode.streams.items() if name not in gone}
        streams |= {name: _stream(name, values, times_ns) for name, values in found.frames.items()}
        samples = {name: rows for name, rows in plan.samples.items() if name not in gone}
        samples |= {name: np.arange(len(plan)) for name in found.frames if isinstance(streams[name], Records)}
        stale = (*columns.RANGE_FIELDS, control.EPISODE_SUCCESS)
        fields = {key: value for key, value in manifest.attributes.items() if key not in stale} | found.fields
        finished = replace(episode, streams=streams, manifest=replace(manifest, attributes=fields))
        return finished, replace(plan, samples=samples)

    def _weights(self, story: Story, times_s: Any, episode: Episode, plan: Resampling) -> dict[str, Any]:
        weights = self.treatment.weights_at(story, times_s)
        if self.weights_as == "column":
            return {columns.WEIGHT: weights}
        # Of an attempt that failed, only the corrections are worth doing again.
        is_positive = (weights > 0) & (during(times_s, story.takeovers) | (story.outcome not in ("failure", "partial")))
        if self.preset == "evo-rl":
            return {columns.INDICATOR: is_positive.astype(np.int64)}
        tasks = written_tasks(episode, plan).to_pylist()
        return {TASK_STREAM: columns.tagged(tasks, is_positive)} if self.weights_as == "tags" else {}


class Shaper:
    """Settles an export's options, and gives the pieces of each of its episodes."""

    def __init__(
        self,
        snapshot: Snapshot,
        facts: EpisodeTable,
        treatment: Treatment,
        to: str,
        preset: str | None,
        weights_as: str | None,
        learned: Mapping[str, Learned],
    ) -> None:
        for option, value, choices in (("--preset", preset, columns.PRESETS), ("--weights-as", weights_as, WEIGHTS_AS)):
            if value not in (None, *choices):
                raise RegraspError(f"{option} {value}: that is not known. {suggestion(str(value), choices)}")
        if weights_as and not treatment.frame_weights:
            raise RegraspError("--weights-as needs a release that was made with --frame-weights.")
        is_table = "lerobot" in to.lower()
        usual = "tags" if preset == "evo-rl" else "cuts" if preset or not is_table else "column"
        if not is_table and (preset or learned or treatment.reward or (weights_as or usual) != "cuts"):
            raise RegraspError(f"--to {to} has no columns for rewards, presets or weights. Export to LeRobot.")
        if treatment.frame_weights and (weights_as or usual) == "cuts":
            _refuse_many_copies(treatment.frame_weights)
        if preset == "hil-serl" and not treatment.reward:
            treatment = replace(treatment, reward=RewardRecipe.parse("sparse"))
        self._facts, self._treatment, self._preset, self._weights_as = facts, treatment, preset, weights_as or usual
        self._stories = read_stories(snapshot, facts, treatment.reward) if treatment or preset or learned else {}
        self._learned, self._asked = learned, next(iter(learned.values()), None)
        self._columns = {key: facts.values(key) for key in ("policy", "regime", "start_ns", "rate_hz")}
        self._too_short = 0

    def pieces(
        self, episode: str, repairs: Repairs, *, is_training: bool, is_rate_assumed: bool
    ) -> Sequence[Piece | None]:
        """`None` stands for the episode as it is."""
        if episode not in self._stories:
            return [None]
        told, row = (
            self._stories[episode],
            {key: values[self._facts.row_of[episode]] for key, values in self._columns.items()},
        )
        has_policy = bool(told.story.takeovers) or row["regime"] in ("rollout", "intervention")
        policy = (row["policy"] or "policy") if has_policy else None
        settings = self._treatment, self._preset, self._weights_as, policy, row["start_ns"] or 0, row["rate_hz"]
        pieces = []
        for span in self._treatment.pieces(told.story, by_cuts=self._weights_as == "cuts", repeats=is_training):
            kept_s = min(span.end_s, repairs.end_s or span.end_s) - max(span.start_s, repairs.start_s or 0)
            is_whole = span == Stretch(0, told.story.duration_s)
            if is_whole or kept_s * row["rate_hz"] > 1.5:
                pieces.append(
                    Piece(told, None if is_whole else span, *settings, is_rate_assumed, self._learned.get(episode))
                )
            else:
                self._too_short += 1
        return pieces

    def add_files(self, folder: Path) -> None:
        """A held-out part has the training part's statistics by now."""
        if self._asked and self._asked.progress is not None:
            write_sarm_progress(folder, PROGRESS_COLUMN)
        if self._preset == "openpi":
            stats = json.loads((folder / layout.STATS).read_bytes())
            main = _main_columns(stats)
            own = {key: {k: stats[name][k] for k in ("mean", "std", "q01", "q99")} for key, name in main.items()}
            write_json(folder / NORM_STATS, {"norm_stats": own})

    def notes(self, folder: Path) -> Iterator[str]:
        facts, weights = self._facts, self._treatment.frame_weights
        unknown = count_of(int((~facts.knows("outcome")).sum()), "episode")
        if self._too_short:
            yield f"Left out, for having under two frames: {count_of(self._too_short, 'clip')}."
        if weights and self._weights_as == "column":
            yield f"Weights are in the column {columns.WEIGHT}. LeRobot ignores it, and needs --weights-as cuts."
        if weights and self._weights_as == "cuts":
            yield "Frames of no weight are cut out, and in training heavier ones are repeated as clips."
        if weights and self._weights_as == "tags" and self._preset != "evo-rl":
            yield "Each task ends in a line with its advantage. Run the policy with `Advantage: positive` there."
        yield from self._learned_notes(self._asked) if self._asked else ()
        if self._treatment.reward and not facts.knows("outcome").all():
            yield f"The outcome of {unknown} is unknown, so they get no reward for it."
        if self._preset == "evo-rl" and not facts.knows("outcome").all():
            yield f"Evo-RL counts the {unknown} with no outcome as failures. Label them, and make a new release."
        if self._preset == "evo-rl" and (self._treatment.clips or (weights and self._weights_as == "cuts")):
            yield "A clip that stops before its episode has no outcome, so train no value function on this export."
        features = json.loads((folder / layout.INFO).read_bytes())["features"] if self._preset else {}
        if self._preset == "openpi":
            yield from self._openpi_notes(features)
        elif self._preset not in (None, "rw-rl") and ACTION not in features:
            yield f"The trainers read {ACTION} and {STATE}. Make the release with --rename OLD={ACTION} and the like."

    def _learned_notes(self, asked: Learned) -> Iterator[str]:
        if asked.progress is not None:
            yield f"{SARM_PROGRESS} weights LeRobot's pi0, pi05 and SmolVLA with --sample_weighting.type=rabc."
        if asked.form == "tags":
            yield f"Tasks end in their frame's advantage, but for {asked.dropout:.0%} of the frames."
        if asked.form:
            prompts = (json.dumps(prompt_for(task), ensure_ascii=False) for task in self._facts.tally("task"))
            yield f"Advantages are the value model's. At inference, prompt with {some_of(prompts)}."

    def _openpi_notes(self, features: dict[str, Any]) -> Iterator[str]:
        cameras = [name for name, feature in features.items() if feature["dtype"] in ("video", "image")]
        mapping = {f"observation/{layout.short_name(name)}": name for name in cameras}
        main = _main_columns([name for name in features if name not in cameras])
        mapping |= {"observation/state": main["state"], "actions": main["actions"], "prompt": "prompt"}
        yield f"For openpi, use RepackTransform({json.dumps(mapping)}),"
        yield f"with action_sequence_keys=({json.dumps(main['actions'])},) and prompt_from_task=True."
        yield f"Copy {NORM_STATS} to assets/CONFIG/REPO_ID/. It does not hold if the config turns actions into deltas."


def _refuse_many_copies(weights: FrameWeights) -> None:
    own = [weight for weight in weights.terms.values() if weight]
    if max(own) > _MOST_COPIES * min(own):
        raise RegraspError(
            f"cuts would write some frames {max(own) / min(own):,.0f} times, and the most is {_MOST_COPIES}. "
            "Use --weights-as column, or a release whose smallest weight is 0 or larger."
        )


def _main_columns(names: Collection[str]) -> dict[str, str]:
    """Under openpi's names for them."""
    found = {}
    for key, usual, role in (("state", STATE, Role.STATE), ("actions", ACTION, Role.ACTION)):
        own = [name for name in names if role_of(name) is role and ".images." not in name]
        if usual not in own and len(own) != 1:
            raise RegraspError(
                f"openpi takes one column as its {key}, and this export has {some_of(own) or 'none'}. "
                f"Make the release with --rename OLD={usual}."
            )
        found[key] = usual if usual in own else own[0]
    return found


def _stream(name: str, values: Any, times_ns: Any) -> Stream:
    if values.dtype == object:
        spec = StreamSpec(name, Role.LABEL, "string", (1,))
        return Records(spec, times_ns, Clock.SYNTHETIC, pa.array(list(map(str, values)), pa.string()))
    values = values.reshape(len(values), -1)
    return Signal(StreamSpec(name, Role.LABEL, values.dtype.name, values.shape[1:]), times_ns, Clock.SYNTHETIC, values)
