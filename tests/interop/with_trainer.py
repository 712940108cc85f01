"""Run by a lerobot environment's Python: `OUT ARGUMENTS...`, each a JSON list for one run of `lerobot-train`.

The runs share a process because importing lerobot takes longer than training.
"""

import json
import sys
from pathlib import Path

from lerobot.scripts import lerobot_train
from with_stand_ins import PLANTED_BIAS, write_stand_ins


def train(arguments):
    """Run the real entry point, and watch its configuration and each batch that reaches the optimiser."""
    seen = {"episodes": set(), "steps": 0, "weights": []}
    make_policy, update_policy = lerobot_train.make_policy, lerobot_train.update_policy
    make_datasets = lerobot_train.make_train_eval_datasets

    def watch_config(cfg):
        seen["is_tracked"] = (cfg.trackio if hasattr(cfg, "trackio") else cfg.wandb).enable
        seen["is_pushed"] = cfg.policy.push_to_hub
        return make_datasets(cfg)

    def watch_policy(*arguments, **options):
        policy = make_policy(*arguments, **options)
        seen["inputs"] = sorted(policy.config.input_features)
        if policy.name == "smolvla":
            seen["is_pretrained"] = bool((policy.model.state_proj.bias == PLANTED_BIAS).all())
        return policy

    def watch_batch(metrics, policy, batch, *arguments, **options):
        seen["steps"] += 1
        seen["episodes"].update(episodes := batch["episode_index"].flatten().tolist())
        if weighter := options.get("sample_weighter"):
            seen["weights"] += zip(episodes, weighter.compute_batch_weights(batch)[0].tolist(), strict=True)
        return update_policy(metrics, policy, batch, *arguments, **options)

    lerobot_train.make_train_eval_datasets = watch_config
    lerobot_train.make_policy, lerobot_train.update_policy = watch_policy, watch_batch
    sys.argv = ["lerobot-train", *arguments]
    lerobot_train.main()
    lerobot_train.make_train_eval_datasets = make_datasets
    lerobot_train.make_policy, lerobot_train.update_policy = make_policy, update_policy
    return seen


if __name__ == "__main__":
    out, *runs = sys.argv[1:]
    write_stand_ins()
    Path(out).write_text(json.dumps([train(json.loads(run)) for run in runs], default=sorted))
