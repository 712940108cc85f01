"""The learners, by the name that `--method` gives. Other packages add theirs through an entry point."""

from collections.abc import Mapping
from dataclasses import replace

from regrasp.learn.options import refuse_unknown
from regrasp.learn.policies.cloning import Cloning, Recap
from regrasp.learn.policies.executor import Executor
from regrasp.learn.policies.hindsight import GoalCloning, LatentPlans
from regrasp.learn.policies.iql import Iql
from regrasp.learn.policies.learner import Learner
from regrasp.learn.policies.settings import PRESETS, PolicySettings, Setting, changed
from regrasp.model.errors import RegraspError
from regrasp.model.plugins import load_plugins

ENTRY_POINT = "regrasp.learners"
LEARNERS: Mapping[str, type[Learner]] = {
    "bc": Cloning,
    "recap": Recap,
    "iql": Iql,
    "gcbc": GoalCloning,
    "lmp": LatentPlans,
    "executor": Executor,
}


def find_learner(method: str, named_by: str = "--method") -> type[Learner]:
    """A plug-in cannot take the name of one of ours, or saved policies would change their meaning."""
    if method in LEARNERS:
        return LEARNERS[method]
    plugins = load_plugins(ENTRY_POINT)
    refuse_unknown(named_by, method, [*LEARNERS, *plugins])
    if isinstance(found := plugins[method], type) and issubclass(found, Learner):
        return found
    raise RegraspError(f"The plug-in {method} of {ENTRY_POINT} is no subclass of Learner. Mend or uninstall it.")


def settings_for(method: str, preset: str, given: Mapping[str, Setting] | None) -> PolicySettings:
    """The preset's settings for a learner, with the user's changes."""
    learner, given = find_learner(method), given or {}
    refuse_unknown("--preset", preset, PRESETS)
    usual = replace(PRESETS[preset], **getattr(learner.presets, preset))
    found = changed(usual, given)
    if "chunk" in given and "execute" not in given:
        found = replace(found, execute=found.chunk if learner.executes_whole_chunk else min(usual.execute, found.chunk))
    if max(found.execute, found.knots) > found.chunk:
        raise RegraspError(f"--set: execute and knots are at most chunk ({found.chunk}).")
    if learner.executes_whole_chunk and found.execute != found.chunk:
        raise RegraspError(f"--set: {method} executes all of a chunk, so execute must be {found.chunk}.")
    learner.check(found)
    return found
