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
    from regrasp.exports.result import ConvertResult, ExportResult
    from regrasp.formats.arrays import build_episode
    from regrasp.formats.collecting import build_dataset
    from regrasp.gate.limits import Limits
    from regrasp.gate.result import CheckResult
    from regrasp.learn.gym import LearnedReward
    from regrasp.learn.live import RewardScorer, Score
    from regrasp.learn.policies.policy import Policy
    from regrasp.loop.automatic import run_loop
    from regrasp.loop.rounds import next_round
    from regrasp.model.errors import DamagedFileError, RegraspError
    from regrasp.model.finding import Finding, Severity, Verdict
    from regrasp.reports.check_report import write_report
    from regrasp.splits.versions import Split
    from regrasp.store.annotations import Label
    from regrasp.workflows.advantage import label_advantages
    from regrasp.workflows.annotate import annotate, read_rewards
    from regrasp.workflows.ask import list_episodes, load_episode, query
    from regrasp.workflows.audit import audit
    from regrasp.workflows.check import check
    from regrasp.workflows.convert import convert
    from regrasp.workflows.export import export
    from regrasp.workflows.ingest import IngestResult, ingest
    from regrasp.workflows.interventions import interventions
    from regrasp.workflows.label import add_labels, read_labels
    from regrasp.workflows.loading import load_dataset
    from regrasp.workflows.policy_attempts import evaluate_policy, record_attempts
    from regrasp.workflows.policy_finetune import finetune_policy
    from regrasp.workflows.policy_train import train_policy
    from regrasp.workflows.release import Release, create_release
    from regrasp.workflows.reward_eval import evaluate_reward
    from regrasp.workflows.reward_label import label_rewards
    from regrasp.workflows.reward_train import train_reward
    from regrasp.workflows.runs import record_run
    from regrasp.workflows.search import check_tasks, search
    from regrasp.workflows.split import create_split
    from regrasp.workflows.trace import trace
    from regrasp.workflows.training import train_command
    from regrasp.workflows.verify import verify_store

_HOMES = {
    "CheckResult": "gate.result",
    "ConvertResult": "exports.result",
    "DamagedFileError": "model.errors",
    "ExportResult": "exports.result",
    "Finding": "model.finding",
    "IngestResult": "workflows.ingest",
    "Label": "store.annotations",
    "LearnedReward": "learn.gym",
    "Limits": "gate.limits",
    "Policy": "learn.policies.policy",
    "RecordEpisodes": "capture.gym",
    "Recorder": "capture.recorder",
    "RegraspError": "model.errors",
    "Release": "workflows.release",
    "RewardScorer": "learn.live",
    "Robot": "capture.robot",
    "Score": "learn.live",
    "Severity": "model.finding",
    "Split": "splits.versions",
    "Verdict": "model.finding",
    "add_labels": "workflows.label",
    "annotate": "workflows.annotate",
    "audit": "workflows.audit",
    "build_dataset": "formats.collecting",
    "build_episode": "formats.arrays",
    "check": "workflows.check",
    "check_tasks": "workflows.search",
    "convert": "workflows.convert",
    "create_release": "workflows.release",
    "create_split": "workflows.split",
    "evaluate_policy": "workflows.policy_attempts",
    "evaluate_reward": "workflows.reward_eval",
    "export": "workflows.export",
    "finetune_policy": "workflows.policy_finetune",
    "ingest": "workflows.ingest",
    "interventions": "workflows.interventions",
    "label_advantages": "workflows.advantage",
    "label_rewards": "workflows.reward_label",
    "list_episodes": "workflows.ask",
    "load_dataset": "workflows.loading",
    "load_episode": "workflows.ask",
    "next_round": "loop.rounds",
    "on_ray": "engine.cluster",
    "query": "workflows.ask",
    "read_labels": "workflows.label",
    "read_rewards": "workflows.annotate",
    "record_attempts": "workflows.policy_attempts",
    "record_run": "workflows.runs",
    "run_loop": "loop.automatic",
    "search": "workflows.search",
    "trace": "workflows.trace",
    "train_command": "workflows.training",
    "train_policy": "workflows.policy_train",
    "train_reward": "workflows.reward_train",
    "verify_store": "workflows.verify",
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
    "check_tasks",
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
    "search",
    "trace",
    "train_command",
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
