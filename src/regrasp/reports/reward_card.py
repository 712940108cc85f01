"""A reward model's README. It holds none of the user's own text but names, which are plain."""

from regrasp.learn.results import RewardCard
from regrasp.model.wording import count_of
from regrasp.reports.learning_text import learned_from


def render_reward_card(card: RewardCard) -> str:
    release, frames = card["release"], card["frame_encoder"]
    detectors = count_of(sum(bool(task["calibration"]) for task in card["tasks"]), "task")
    checks = ", ".join(f"{check['step']:,}" for check in card["validation"])
    area = card["held_out_success_auroc"]
    auroc_text = "" if area is None else f" It tells held-out successes from failures with AUROC {area:.2f}."
    return f"""---
library_name: regrasp
tags: [robotics, reward-model]
---

# {card["run"]}

A reward model that gives a robot's progress and success from video and an instruction. It follows ReWiND (Zhang et al.,
2025, arXiv 2505.10911), and was trained by {card["written_by"]} with the preset `{card["preset"]}`.

- Release: `{release["name"]}`, at commit {release["commit"]} of its store.
  `regrasp trace {card["run"]}` lists its episodes and licences.
- Learned from {learned_from(card)}.
- Frozen frame encoder: SHA-256 `{frames["sha256"]}`, at {frames["spec"]["pixels"]} px, {frames["spec"]["runtime"]}.
- Frozen text encoder: SHA-256 `{card["text_encoder"]["sha256"]}`.
- Checkpoints: the steps of least validation loss, of {card["training"]["steps"]:,}: {checks}.
- It has a success detector for {detectors}, calibrated on held-out episodes.{auroc_text}

`reward.json` names the encoders, cameras, tasks and episodes.

```python
scorer = regrasp.RewardScorer("{card["run"]}", "the instruction")
score = scorer.score(frame)
```

Its figures hold for scenes like those it was trained on. Judge it on yours with `regrasp reward eval`.
"""
