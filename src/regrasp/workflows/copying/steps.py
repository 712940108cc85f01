"""A copy in two steps: plan it over all its episodes, then write any of them into a folder."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from regrasp.align.pooling import Pooling, plan_own_rates, plan_pooling
from regrasp.align.recipe import Recipe
from regrasp.engine.pool import Failure, Pool
from regrasp.formats.lerobot.card import write_card
from regrasp.formats.lerobot.carried import carry_lookups, refuse_clashing_lookups, seeded_tasks
from regrasp.formats.lerobot.target import FORMATS, FileLimits, Target, plan_target
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.stream import StreamSpec
from regrasp.model.wording import some_of, suggestion
from regrasp.workflows.copying.episode_files import TITLES, refuse_if_missing, write_episode_file
from regrasp.workflows.copying.job import Job, Written, pack, survey
from regrasp.workflows.copying.record import notes_on
from regrasp.workflows.copying.result import LeftOut
from regrasp.workflows.copying.verify import differs, verify_copy


def format_of(name: str) -> str:
    """`v3.0` or `v2.1` for LeRobot, else `mcap` or `rrd`."""
    known = {**FORMATS, "lerobot-v3.0": "v3.0", "mcap": "mcap", "rrd": "rrd"}
    if name.lower() not in known:
        raise RegraspError(f"--to {name}: that format cannot be written. {suggestion(name, [*FORMATS, *TITLES])}")
    if name.lower() in TITLES:
        refuse_if_missing(name.lower())
    return known[name.lower()]


def plan_schema(datasets: Sequence[Dataset], kind: str, recipe: Recipe) -> Pooling:
    """Reads no episode. Raises `RegraspError` if the datasets cannot become one copy."""
    if kind in TITLES:
        return plan_own_rates(datasets, recipe)
    pooling = plan_pooling(datasets, recipe)
    refuse_clashing_lookups(datasets)
    return pooling


@dataclass(eq=False)
class Copier:
    """`left_out` grows by the episodes that turn out to be unwritable."""

    source: str
    datasets: Sequence[Dataset]
    kind: str
    pooling: Pooling
    pool: Pool
    progress: Progress
    left_out: list[LeftOut] = field(default_factory=list)
    target: Target | None = None

    @property
    def title(self) -> str:
        return TITLES.get(self.kind, f"LeRobot {self.kind}")

    def plan(self, jobs: Sequence[Job], files: FileLimits) -> list[Job]:
        """The jobs that can be written, all with one schema."""
        jobs = [self._shaped(job) for job in jobs]
        if self.pooling.rate_hz is None:
            return jobs
        specs, surveys = dict(self.pooling.specs), []
        self.progress("Planning", 0, len(jobs))
        kinds: dict[tuple[tuple[str, str, tuple[int, ...]], ...], int] = {}
        is_retimed, rare = False, set[str]()
        for done, (job, outcome) in enumerate(zip(jobs, self.pool.spread(survey, jobs), strict=True), 1):
            if isinstance(outcome, Failure):
                self._leave_out(job, outcome.message)
            else:
                is_retimed |= outcome.is_retimed
                specs |= {
                    name: spec for name, spec in outcome.specs.items() if name not in specs and not spec.is_camera
                }
                rare |= outcome.specs.keys() - specs.keys()
                outline = tuple((name, spec.dtype, spec.shape) for name, spec in outcome.specs.items())
                surveys.append((job, kinds.setdefault(outline, len(kinds))))
            self.progress("Planning", done, len(jobs))
        held = [{name: (dtype, shape) for name, dtype, shape in outline} for outline in kinds]
        cameras = [name for name, spec in specs.items() if spec.is_camera and any(name in own for own in held)]
        writable, used = [], set()
        for job, kind in surveys:
            if lacking := [
                name for name in cameras if name not in held[kind] and name not in job.shaping.masked_cameras
            ]:
                self._leave_out(job, f"{lacking[0]} has no more than one frame")
            else:
                writable.append(job)
                used.add(kind)
        self._refuse_if_empty(writable)
        self.target = self._target(specs, [held[kind] for kind in sorted(used)], is_retimed, files)
        if rare:
            note = f"Not in the copy, because few episodes have them: the cameras {some_of(sorted(rare))}."
            self.target = replace(self.target, notes=(*self.target.notes, note))
        return writable

    def write(self, jobs: Sequence[Job], folder: Path) -> list[Written]:
        """Write into an empty folder, read it back, and compare."""
        self.progress("Writing", 0, len(jobs))
        if self.target is None:
            return self._write_files(jobs, folder)
        done = self._write_lerobot(jobs, folder, self.target)
        verify_copy(folder, [job for job, _ in done], self.target, self.pool, self.progress)
        return [written for _, written in done]

    def notes(self, written: Sequence[Written]) -> list[str]:
        return [*self.pooling.notes, *notes_on(self.datasets, self.target, written)]

    def _shaped(self, job: Job) -> Job:
        shaping = self.pooling.shapings[job.dataset]
        if shaping.tags:
            own = next(dataset for dataset in self.datasets if dataset.name == job.dataset)
            tags = {"source_index": job.ref.source_index, "license": getattr(job.ref, "license", None) or own.license}
            shaping = replace(shaping, tags={**shaping.tags, **tags})
        return replace(job, shaping=shaping, rate_hz=self.pooling.rate_hz or 0.0)

    def _target(
        self,
        specs: dict[str, StreamSpec],
        held: Sequence[dict[str, tuple[str, tuple[int, ...]]]],
        is_retimed: bool,
        files: FileLimits,
    ) -> Target:
        dtypes: dict[str, set[str | None]] = defaultdict(set)
        for name, spec in specs.items():
            found = [own[name] for own in held if name in own]
            if spec.is_camera:
                dtypes[name] = {spec.dtype} if found else set()
                continue
            if spec.is_numeric and any(shape != spec.shape or dtype in ("string", "other") for dtype, shape in found):
                specs[name] = replace(spec, dtype="other", shape=(1,), channels=None, units=None, convention={})
            dtypes[name] = {dtype for dtype, _ in found} | ({None} if len(found) < len(held) else set())
        settings = {"rate_hz": self.pooling.rate_hz, "embodiment": self.pooling.embodiment, "limits": files}
        target = plan_target(specs, dtypes, version=self.kind, is_retimed=is_retimed, **settings)
        stills = [name for name, spec in specs.items() if spec.is_camera and not dtypes[name]]
        notes = [
            f"Not in the copy, because no chosen episode has more than one frame of it: {some_of(stills)}."
        ] * bool(stills)
        return replace(target, notes=(*target.notes, *notes))

    def _write_lerobot(self, jobs: Sequence[Job], folder: Path, target: Target) -> list[tuple[Job, Written]]:
        scratch, first = folder.with_name("scratch"), self.datasets[0]
        tasks = ((job, scratch / str(number)) for number, job in enumerate(jobs))
        done = []
        with DatasetWriter(folder, target, scratch, seeded_tasks(first)) as writer:
            for number, outcome in enumerate(self.pool.spread(partial(pack, target=target), tasks, scratch)):
                if isinstance(outcome, Failure):
                    self._leave_out(jobs[number], outcome.message)
                else:
                    writer.add(outcome[0])
                    done.append((jobs[number], outcome[1]))
                shutil.rmtree(scratch / str(number), ignore_errors=True)
                self.progress("Writing", number + 1, len(jobs))
            self._refuse_if_empty(done)
            writer.finish(first.extra)
        carry_lookups(first, folder)
        frames = sum(written.frames for _, written in done)
        licenses = [dataset.license for dataset in self.datasets]
        write_card(folder, target, episodes=len(done), frames=frames, tasks=writer.tasks, licenses=licenses)
        return done

    def _write_files(self, jobs: Sequence[Job], folder: Path) -> list[Written]:
        scratch, done = folder.with_name("scratch"), list[Written]()
        scratch.mkdir(exist_ok=True)
        tasks = [(job, scratch / f"{number}.{self.kind}") for number, job in enumerate(jobs)]
        outcomes = self.pool.spread(partial(write_episode_file, kind=self.kind), tasks, scratch)
        paths = []
        for number, ((job, path), outcome) in enumerate(zip(tasks, outcomes, strict=True), 1):
            if isinstance(outcome, str):
                raise differs(f"in source episode {job.label}, {outcome}")
            if isinstance(outcome, Failure):
                self._leave_out(job, outcome.message)
            else:
                paths.append(path)
                done.append(outcome)
            self.progress("Writing", number, len(jobs))
        self._refuse_if_empty(done)
        self.pool.close()  # Windows cannot move a file that a worker has open.
        for number, path in enumerate(paths):
            path.rename(folder / f"episode_{number:06d}.{self.kind}")
        (folder / "meta").mkdir()
        return done

    def _leave_out(self, job: Job, reason: str) -> None:
        self.left_out.append(LeftOut(job.dataset, job.ref.source_index, "unwritable", reason))

    def _refuse_if_empty(self, chosen: Sequence[object]) -> None:
        if not chosen:
            first = self.left_out[0]
            raise RegraspError(
                f"{self.source}: no episode is left to write. Episode {first.label} is {first.cause}: "
                f"{first.reason.rstrip('.')}. "
                "`regrasp check` shows them all; --keep pass,review or --include keeps more."
            )
