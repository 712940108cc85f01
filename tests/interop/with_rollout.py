"""Run by a lerobot environment's Python: `ARGUMENTS...`, each a JSON list for one run of `lerobot-rollout`.

A simulated robot and leader arm are the hardware. The operator types into a real terminal, or presses the leader's
buttons, by a script of `TICKS:DEED`.
"""

import json
import os
import pty
import sys
from dataclasses import dataclass, field

import numpy as np
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors
from lerobot.robots import Robot, RobotConfig
from lerobot.scripts import lerobot_rollout
from lerobot.teleoperators import Teleoperator, TeleoperatorConfig, TeleopEvents

JOINTS = {"pan.pos": float, "lift.pos": float}
POLICY_ACTION, LEADER_PAN = [1.0, 2.0], 30.0
KEYBOARD, TERMINAL = pty.openpty()
BUTTONS = {}


class Device:
    is_connected, is_calibrated, action_features = False, True, JOINTS

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def calibrate(self):
        pass

    configure = calibrate


@RobotConfig.register_subclass("arm")
@dataclass
class ArmConfig(RobotConfig):
    script: list[str] = field(default_factory=list)


class Arm(Device, Robot):
    name, config_class, observation_features = "arm", ArmConfig, {**JOINTS, "front": (32, 32, 3)}

    def __init__(self, config):
        super().__init__(config)
        self.config, self.pose, self.ticks = config, dict.fromkeys(JOINTS, 0.0), 0
        self.script = [line.split(":") for line in config.script]

    def get_observation(self):
        self.ticks += 1
        if self.script and self.ticks >= int(self.script[0][0]):
            self.ticks, deed = 0, self.script.pop(0)[1]
            if deed == "unplug":
                raise ConnectionError("the arm was unplugged")
            if deed.isupper():
                BUTTONS[TeleopEvents[deed]] = not BUTTONS.get(TeleopEvents[deed])
            else:
                os.write(KEYBOARD, {"space": b" ", "tab": b"\t", "esc": b"\x1b"}.get(deed, deed.encode()))
        return {**self.pose, "front": np.random.default_rng(self.ticks).integers(0, 255, (32, 32, 3), np.uint8)}

    def send_action(self, action):
        self.pose = dict(action)
        return action


@TeleoperatorConfig.register_subclass("leader")
@dataclass
class LeaderConfig(TeleoperatorConfig):
    has_motors: bool = True


class Leader(Device, Teleoperator):
    """Once its torque is off, a hand turns it further at each reading."""

    name, config_class = "leader", LeaderConfig

    def __init__(self, config):
        super().__init__(config)
        self.has_motors, self.pose, self.is_stiff = config.has_motors, {"pan.pos": LEADER_PAN, "lift.pos": 0.0}, False

    @property
    def feedback_features(self):
        return JOINTS if self.has_motors else {}

    def get_action(self):
        self.pose["lift.pos"] += 0 if self.is_stiff else 0.5
        return dict(self.pose)

    def send_feedback(self, feedback):
        self.pose = dict(feedback)

    def enable_torque(self):
        self.is_stiff = True

    def disable_torque(self):
        self.is_stiff = False

    def get_teleop_events(self):
        return {**BUTTONS, TeleopEvents.SUCCESS: BUTTONS.pop(TeleopEvents.SUCCESS, False)}


def write_policy(folder):
    """An ACT that always gives `POLICY_ACTION`."""
    inputs = {"observation.images.front": PolicyFeature(FeatureType.VISUAL, (3, 32, 32))}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (2,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (2,))}
    small = {"dim_model": 16, "dim_feedforward": 16, "n_encoder_layers": 1, "pretrained_backbone_weights": None}
    policy = ACTPolicy(ACTConfig(input_features=inputs, output_features=outputs, device="cpu", use_vae=False, **small))
    head = policy.model.action_head
    head.weight.data, head.bias.data = head.weight * 0, torch.tensor(POLICY_ACTION)
    for part in (policy, *make_pre_post_processors(policy.config)):
        part.save_pretrained(folder)


if __name__ == "__main__":
    write_policy("policy")
    sys.stdin = os.fdopen(TERMINAL)
    for run in sys.argv[1:]:
        sys.argv = ["lerobot-rollout", *json.loads(run)]
        try:
            lerobot_rollout.main()
        except ConnectionError as error:
            print(error)
