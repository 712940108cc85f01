"""Outcomes that people state in other words, such as `success=no`, and the rule that a success has no failure mode."""

from collections.abc import Mapping
from typing import Any, TypeVar

from regrasp.store.context import as_text
from regrasp.store.errors import LabelError
from regrasp.store.vocabulary import Vocabulary, spelling

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "ja", "vrai", "oui", "✓", "✔", "✅"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "nein", "faux", "non", "✗", "✘", "❌"), False),
}
_TERMS = {
    **dict.fromkeys(("success", "successful", "succeeded"), "success"),
    **dict.fromkeys(("failure", "failed", "fail", "unsuccessful"), "failure"),
    "partial": "partial",
}
_UNKNOWN = ("n/a", "#n/a", "na", "nan", "null", "none", "unknown", "?", "_")
_FILLERS = {"is", "was", "has", "task", "episode", "flag"}
_MAY_HOLD_TERMS = ("result", "status")
_Value = TypeVar("_Value")


def outcome_in(key: str, value: Any) -> str | None:
    """What `value` says under a key such as `success`, `is_success`, `failed` or `outcome`."""
    subject = "_".join(word for word in key.split("_") if word not in _FILLERS)
    if value is None or subject not in (*_TERMS, *_MAY_HOLD_TERMS, "outcome") or subject == "partial":
        return None
    word = spelling(as_text(value)).removesuffix(".0").removesuffix(",0")
    if word in (*_TERMS, *_UNKNOWN) or subject in _MAY_HOLD_TERMS:
        return _TERMS.get(word)
    if word in ("pass", "passed", "ok"):
        return "success"
    if word in _FLAGS:
        return "success" if _FLAGS[word] == (_TERMS.get(subject) != "failure") else "failure"
    if subject == "outcome":
        return None
    raise LabelError(
        f"{key} is {value!r}, which says neither success nor failure. Write true or false, or, if it is not the "
        "episode's outcome, give that key another name."
    )


def with_outcome(values: Mapping[str, Any], vocabulary: Vocabulary) -> dict[str, Any]:
    """The values of a whole episode, with the `outcome` that they state. Their own keys stay."""
    stated = {key: outcome for key, value in values.items() if (outcome := outcome_in(key, value))}
    written = spelling(as_text(values.get("outcome")))
    if values.get("outcome") is not None and (written in vocabulary.terms["outcome"] or "outcome" not in stated):
        stated["outcome"] = written
    if len({outcome == "success" for outcome in stated.values()}) > 1:
        values_text = " and ".join(f"{key} is {values[key]!r}" for key in stated)
        raise LabelError(f"{values_text}, which contradict each other. Correct one, or leave it empty.")
    settled = {"outcome": stated.get("outcome", next(iter(stated.values())))} if stated else {}
    return _unless_contradictory({**values, **settled})


def is_contradictory(values: Mapping[str, object]) -> bool:
    return values.get("outcome") == "success" and bool(values.get("failure_mode"))


def needs_outcome(values: Mapping[str, object]) -> bool:
    return bool(values.get("failure_mode")) and "outcome" not in values


def with_implied(values: Mapping[str, _Value], standing: str | None, own: str | None) -> dict[str, _Value | str | None]:
    """New values for a whole episode, after those that they imply.

    A success removes the failure mode, and a failure mode makes a success or an unknown outcome a failure. The
    outcome until now is `standing`, and in the set that is being written it is `own`.
    """
    if _unless_contradictory(values).get("outcome") == "success":
        return {"failure_mode": None, **values}
    if needs_outcome(values) and standing in (None, "success"):
        return {"outcome": "failure", **values}
    return {"outcome": standing, **values} if needs_outcome(values) and own == "success" else dict(values)


def _unless_contradictory(values: Mapping[str, _Value]) -> dict[str, _Value]:
    if is_contradictory(values):
        raise LabelError(
            f"a success has no failure mode, and this one is given {values['failure_mode']!r}. Leave one out, or give "
            "the outcome partial. For a mistake that was made good, write recovered_from in place of failure_mode."
        )
    return dict(values)
