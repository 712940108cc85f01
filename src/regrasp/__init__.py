"""The data engine for robots that learn from their own mistakes.

The names in `__all__` are the public API; everything else may change. They are imported on first use, so that
the command line starts quickly.
"""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from regrasp._version import __version__
from regrasp.model.errors import MissingExtraError

if TYPE_CHECKING:
    from regrasp.capture.gym import RecordEpisodes
    from regrasp.capture.recorder import Recorder
    from regrasp.capture.robot import Robot
    from regrasp.engine.cluster import on_ray
    from regrasp.formats.arrays import build_episode
    from regrasp.formats.collecting import build_dataset
    from regrasp.learn.gym import LearnedReward
    from regrasp.learn.live import RewardScorer, Score
    from regrasp.learn.policies.policy import Policy
    from regrasp.model.errors import DamagedFileError, RegraspError
    from regrasp.model.finding import Finding, Severity, Verdict
    from regrasp.quality.limits import Limits
    from regrasp.quality.result import CheckResult
    from regrasp.reports.check_report import write_report
    from regrasp.store.annotations import Label
    from regrasp.workflows.check import check
    from regrasp.workflows.convert import convert
    from regrasp.workflows.copying.result import ConvertResult
    from regrasp.workflows.learning.advantage import label_advantages
    from regrasp.workflows.learning.evaluate import evaluate_reward
    from regrasp.workflows.learning.label import label_rewards
    from regrasp.workflows.learning.train import train_reward
    from regrasp.workflows.loading import load_dataset
    from regrasp.workflows.loop.automatic import run_loop
    from regrasp.workflows.loop.rounds import next_round
    from regrasp.workflows.policies.attempts import evaluate_policy, record_attempts
    from regrasp.workflows.policies.finetune import finetune_policy
    from regrasp.workflows.policies.train import train_policy
    from regrasp.workflows.recovery.annotate import annotate, read_rewards
    from regrasp.workflows.recovery.interventions import interventions
    from regrasp.workflows.releases.audit import audit
    from regrasp.workflows.releases.export import ExportResult, export
    from regrasp.workflows.releases.release import Release, create_release
    from regrasp.workflows.releases.runs import record_run
    from regrasp.workflows.releases.split import Split, create_split
    from regrasp.workflows.releases.trace import trace
    from regrasp.workflows.store.ask import list_episodes, load_episode, query
    from regrasp.workflows.store.ingest import IngestResult, ingest
    from regrasp.workflows.store.label import add_labels, read_labels
    from regrasp.workflows.store.verify import verify_store

_HOMES = {
    "CheckResult": "quality.result",
    "ConvertResult": "workflows.copying.result",
    "DamagedFileError": "model.errors",
    "ExportResult": "workflows.releases.export",
    "Finding": "model.finding",
    "IngestResult": "workflows.store.ingest",
    "Label": "store.annotations",
    "LearnedReward": "learn.gym",
    "Limits": "quality.limits",
    "Policy": "learn.policies.policy",
    "RecordEpisodes": "capture.gym",
    "Recorder": "capture.recorder",
    "RegraspError": "model.errors",
    "Release": "workflows.releases.release",
    "RewardScorer": "learn.live",
    "Robot": "capture.robot",
    "Score": "learn.live",
    "Severity": "model.finding",
    "Split": "workflows.releases.split",
    "Verdict": "model.finding",
    "add_labels": "workflows.store.label",
    "annotate": "workflows.recovery.annotate",
    "audit": "workflows.releases.audit",
    "build_dataset": "formats.collecting",
    "build_episode": "formats.arrays",
    "check": "workflows.check",
    "convert": "workflows.convert",
    "create_release": "workflows.releases.release",
    "create_split": "workflows.releases.split",
    "evaluate_policy": "workflows.policies.attempts",
    "evaluate_reward": "workflows.learning.evaluate",
    "export": "workflows.releases.export",
    "finetune_policy": "workflows.policies.finetune",
    "ingest": "workflows.store.ingest",
    "interventions": "workflows.recovery.interventions",
    "label_advantages": "workflows.learning.advantage",
    "label_rewards": "workflows.learning.label",
    "list_episodes": "workflows.store.ask",
    "load_dataset": "workflows.loading",
    "load_episode": "workflows.store.ask",
    "next_round": "workflows.loop.rounds",
    "on_ray": "engine.cluster",
    "query": "workflows.store.ask",
    "read_labels": "workflows.store.label",
    "read_rewards": "workflows.recovery.annotate",
    "record_attempts": "workflows.policies.attempts",
    "record_run": "workflows.releases.runs",
    "run_loop": "workflows.loop.automatic",
    "trace": "workflows.releases.trace",
    "train_policy": "workflows.policies.train",
    "train_reward": "workflows.learning.train",
    "verify_store": "workflows.store.verify",
    "write_report": "reports.check_report",
}

__all__ = [
    "CheckResult",
    "ConvertResult",
    "DamagedFileError",
    "ExportResult",
    "Finding",
    "IngestResult",
    "Label",
    "LearnedReward",
    "Limits",
    "Policy",
    "RecordEpisodes",
    "Recorder",
    "RegraspError",
    "Release",
    "RewardScorer",
    "Robot",
    "Score",
    "Severity",
    "Split",
    "Verdict",
    "__version__",
    "add_labels",
    "annotate",
    "audit",
    "build_dataset",
    "build_episode",
    "check",
    "convert",
    "create_release",
    "create_split",
    "evaluate_policy",
    "evaluate_reward",
    "export",
    "finetune_policy",
    "ingest",
    "interventions",
    "label_advantages",
    "label_rewards",
    "list_episodes",
    "load_dataset",
    "load_episode",
    "next_round",
    "on_ray",
    "query",
    "read_labels",
    "read_rewards",
    "record_attempts",
    "record_run",
    "run_loop",
    "trace",
    "train_policy",
    "train_reward",
    "verify_store",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regrasp' has no attribute {name!r}")
    try:
        return getattr(import_module(f"regrasp.{_HOMES[name]}"), name)
    except MissingExtraError as error:  # Only using it needs the extra, so `import *` and `help` work without.
        return partial(_refuse, error)


def _refuse(error: Exception, /, *_: Any, **__: Any) -> None:
    raise error
