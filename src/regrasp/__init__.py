"""The data engine for robots that learn from their own mistakes.

The names in `__all__` are the public API; everything else may change. They are imported on first use, so that
the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regrasp._version import __version__

if TYPE_CHECKING:
    from regrasp.model.errors import RegraspError
    from regrasp.model.finding import Finding, Severity, Verdict
    from regrasp.quality.limits import Limits
    from regrasp.quality.result import CheckResult
    from regrasp.reports.check_report import write_report
    from regrasp.workflows.check import check
    from regrasp.workflows.convert import convert
    from regrasp.workflows.copying.result import ConvertResult

_HOMES = {
    "CheckResult": "quality.result",
    "ConvertResult": "workflows.copying.result",
    "Finding": "model.finding",
    "Limits": "quality.limits",
    "RegraspError": "model.errors",
    "Severity": "model.finding",
    "Verdict": "model.finding",
    "check": "workflows.check",
    "convert": "workflows.convert",
    "write_report": "reports.check_report",
}

__all__ = [
    "CheckResult",
    "ConvertResult",
    "Finding",
    "Limits",
    "RegraspError",
    "Severity",
    "Verdict",
    "__version__",
    "check",
    "convert",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regrasp' has no attribute {name!r}")
    return getattr(import_module(f"regrasp.{_HOMES[name]}"), name)
