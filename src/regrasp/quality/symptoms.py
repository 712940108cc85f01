"""Findings that only echo another one, and would hide the cause."""

from regrasp.model.finding import Finding

_OUTLIERS = {"unusual_values", "unusual_noise", "unusual_duration"}
# A cause, and the checks that it is bound to set off.
_SYMPTOMS = {
    "no_motion": _OUTLIERS,
    "too_short": _OUTLIERS,
    "long_pause": {"unusual_duration"},
    "idle_start": {"unusual_duration"},
    "idle_end": {"unusual_duration"},
}


def without_symptoms(findings: list[Finding]) -> list[Finding]:
    explained = {symptom for finding in findings for symptom in _SYMPTOMS.get(finding.check, ())}
    return [finding for finding in findings if finding.check not in explained]
