"""What the terminal, the pages and the card say of rewards and values."""

from collections.abc import Iterator, Sequence

from regrasp.learn.results import AdvantageLabelling, LeRobotScoreFigures, RewardCard, RewardJudgement
from regrasp.model.wording import count_of
from regrasp.reports.figures import figure

_FIGURES = {
    "success_auroc": "Success against the rest, AUROC",
    "progress_auroc": "The same, by final progress",
    "success_precision": "Called a success and is one",
    "success_recall": "Successes that are called so",
    "pearson_r": "Progress against time, Pearson r",
    "spearman_rho": "Progress against time, Spearman rho",
    "rollout_order": "Failure, near miss and success in order, rho",
    "reward_gap": "Gap in final progress between those",
    "wordings_rho": "Rho over the wordings",
    "instruction_top1": "Tasks whose own instruction scores highest",
    "success_calibration_error": "Calibration error of its probability",
    "success_abstained": "Episodes on which it abstains",
    "success_accuracy": "Accuracy on the others",
    "still_flatness": "Still video: one minus its rise",
    "rewind_fall": "Rewound video: the share of its rise that it loses",
    "right_instruction_final": "Right instruction: final progress",
    "wrong_instruction_final": "Wrong instruction: final progress",
    "wrong_instruction_r": "Wrong instruction: r",
    "failed_final": "Failed rollouts: final progress",
    "failed_r": "Failed rollouts: r",
    "length_auroc": "Success told by length alone, AUROC",
}
_RULES = {"distance_travelled": "distance travelled", "nearness_to_end": "nearness to a demonstration's end"}
LEROBOT_SCORES = "The scores of LeRobot's reward models, which may have been trained on these episodes:"
_SOURCES = {"demonstrations": "demonstration", "failures": "failure", "takeovers": "takeover", "rankings": "ranking"}


def reward_rows(found: RewardJudgement) -> list[dict[str, str]]:
    """Without the figures that these episodes cannot give. `travelled` and `nearness` are the rules."""
    own = found["figures"] | found["controls"]
    plain = dict(zip(("travelled", "nearness"), map(found["rules"].__getitem__, _RULES), strict=True))
    plain = {name: {**one, "success_auroc": one["progress_auroc"], "reward_gap": None} for name, one in plain.items()}
    return [
        {"key": key, "figure": title, "model": figure(own[key], 2)}
        | {name: figure(one.get(key), 2) for name, one in plain.items()}
        for key, title in _FIGURES.items()
        if own[key] is not None
    ]


def lerobot_score_rows(found: Sequence[LeRobotScoreFigures]) -> list[dict[str, str]]:
    keys = ("progress_auroc", "pearson_r", "spearman_rho", "rollout_order", "reward_gap")
    return [
        {"scores": one["name"], "episodes": f"{one['episodes']:,}"}
        | {key: figure(one["figures"][key], 2) for key in keys}
        for one in found
    ]


def rules_verdict(found: RewardJudgement) -> str:
    if found["figures"]["success_auroc"] is None:
        return "It cannot be compared with the rules: that needs successes and failures. Label some outcomes."
    if better := " and ".join(_RULES[name] for name in found["worse_than"]):
        return (
            f"The model does WORSE than {better}, so do not train a policy with it. Train it again, on some "
            "of these successes and failures too."
        )
    return "The model tells success from failure no worse than the rules that learn nothing."


def controls_verdict(found: RewardJudgement) -> str:
    if found["controls_hold"] is None:
        return "The controls could not be run: they need demonstrations."
    if found["controls_hold"]:
        return "The controls hold, as progress falls when a video is rewound, and a still one earns next to none."
    return "The controls FAIL, so the correlations do not count: progress ignores rewinding, or rises on a still video."


def learned_from(card: RewardCard) -> str:
    counts = card["learned_from"]
    parts = [
        count_of(counts[key], noun) for key, noun in (_SOURCES | {"outside": "outside episode"}).items() if counts[key]
    ]
    return f"{', '.join(parts)} in {count_of(len(card['tasks']), 'task')}"


def value_sentences(found: AdvantageLabelling) -> Iterator[str]:
    yield (
        f"On episodes that it was not fitted on, the value model's error is {found['value_error']:.3f}. "
        f"Always guessing one value for each task would give {found['constant_error']:.3f}."
    )
    if (warnings := found["takeover_warnings"]) is None:
        yield "No takeover follows a policy's own frames, so nothing says whether values foresee one."
        return
    lead, chance = warnings["median_lead_s"], warnings["warned_by_chance"]
    yield (
        f"A falling value tells the {warnings['lead_up_s']:g} s before a takeover from the policy's other frames with "
        f"AUROC {figure(warnings['auroc'], 2) or 'unknown'}."
    )
    yield (
        f"An alarm at a fall of {warnings['alarm_fall']:.3f} warns of {warnings['warned']:.0%} of "
        + count_of(warnings["takeovers"], "takeover")
        + ("" if lead is None else f", a median {lead:.2f} s ahead")
        + ("." if chance is None else f"; it also sounds in {chance:.0%} of calm stretches as long.")
    )
