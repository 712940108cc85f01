"""What a check saw, and what follows from it."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import StrEnum
from typing import Any

from regrasp.model.validation import from_known_keys
from regrasp.model.wording import shell_command


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Verdict(StrEnum):
    PASS = "pass"
    REVIEW = "review"
    REJECT = "reject"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Finding:
    """One observation about an episode or a dataset. The span is in seconds from the episode's start.

    A check does not know what its episode is called, so it writes `EPISODE` in a remedy, and `naming` fills that in.
    """

    check: str
    severity: Severity
    message: str
    stream: str | None = None
    start_s: float | None = None
    end_s: float | None = None
    evidence: Mapping[str, Any] = field(default_factory=dict)
    remedy: str | None = None

    @property
    def summary(self) -> str:
        """The message, with the stream and the moment."""
        said = (*(word.rstrip(":,.") for word in self.message.split()), "task", "timestamp")
        where = [self.stream] if self.stream and self.stream not in said else []
        if self.start_s:
            where.append(f"at {self.start_s:.1f} s")
        return f"{' '.join(where)}: {self.message}" if where else self.message

    def naming(self, episode: str) -> "Finding":
        if not self.remedy or "EPISODE" not in self.remedy:
            return self
        return replace(self, remedy=re.sub(r"\bEPISODE\b", lambda _: shell_command([episode]), self.remedy))

    def to_json(self) -> dict[str, Any]:
        return {name: plain_json(value) for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, document: object) -> "Finding":
        finding = from_known_keys(cls, document)
        return replace(finding, severity=Severity(finding.severity))


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    """An error rejects an episode; a warning sends it to review."""
    return list(Verdict)[max((finding.severity.rank for finding in findings), default=0)]


def plain_json(value: Any) -> Any:
    """Reduce `value` to what strict JSON can hold: records become objects, NaN null, and unknown types text."""
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is dict:  # Far quicker to tell than any other mapping.
        return {str(key): plain_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain_json(item) for item in value]
    if isinstance(value, Mapping):
        return plain_json(dict(value))
    if is_dataclass(value):
        return {one.name: plain_json(getattr(value, one.name)) for one in fields(value)}
    return value if value is None or isinstance(value, int) else str(value)
