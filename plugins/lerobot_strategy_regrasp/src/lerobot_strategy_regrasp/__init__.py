"""Regrasp inside LeRobot. `lerobot-rollout` and `lerobot-train` import this as they start."""

from lerobot.datasets import storage

from lerobot_strategy_regrasp.config import AttemptsConfig

__all__ = ["AttemptsConfig"]

storage.register_dataset_reader("regrasp", "regrasp.workflows.training")
# lerobot asks the formats about an address in this order, and Lance raises at a scheme that it does not know.
storage._DATASET_READER_MODULES["lance"] = storage._DATASET_READER_MODULES.pop("lance")
