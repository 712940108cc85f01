"""Regrasp inside LeRobot. `lerobot-rollout` and `lerobot-train` import this as they start."""

from lerobot_strategy_regrasp.config import AttemptsConfig

__all__ = ["AttemptsConfig"]
