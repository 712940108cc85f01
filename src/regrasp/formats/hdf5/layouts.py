"""What the attributes of known layouts say about an episode."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from regrasp.formats.arrays import ASSUMED_RATE_HZ, build_episode
from regrasp.formats.documents import as_float, as_object, as_text, parse_json
from regrasp.formats.hdf5.tree import DOCUMENTS, MOST_TEXT
from regrasp.formats.roles import is_camera_name
from regrasp.formats.stated import RATE_KEYS, StatedFields
from regrasp.formats.timeline import ArrayOrFrames
from regrasp.model.convention import Convention
from regrasp.model.episode import Episode
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity

_ALOHA_HZ = 50  # ACT's DT, which its files do not record.
_ROBOSUITE_HZ = 20
_JOINT_POSITIONS: Convention = {"space": "joint", "mode": "absolute"}


@dataclass(frozen=True)
class Hdf5Layout:
    """What the attributes of a file or an episode declare.

    Attributes:
        name: `ALOHA`, `robomimic`, `LIBERO`, `Isaac Lab` or `robosuite`; empty for any other layout.
        simulator_rates_hz: The rates in the environment's settings, likeliest first.
        simulator_period_s: Isaac Lab's time between two actions, or 0.
        controller: robosuite's `controller_configs`, as JSON.
    """

    name: str
    attributes: Mapping[str, Any]
    task: str
    embodiment: str | None
    simulated: bool | None
    simulator_rates_hz: list[float | None]
    simulator_period_s: float
    controller: object

    def picture_doubts(self, names: Collection[str]) -> list[Finding]:
        """What a layout is known to do to pictures. All its episodes share it, so no comparison would show it."""
        if not any(map(is_camera_name, names)):
            return []
        if self.attributes.get("macros_image_convention") == "opengl":
            message, fix = "the file says that its pictures are stored upside down", "flip_vertical"
        elif "compress_len" in names:
            message, fix = "ACT's recorder writes JPEGs through OpenCV, which often swaps red and blue", "swap_red_blue"
        else:
            return []
        remedy = f'Look at a frame; if so, give its cameras fix = ["{fix}"] in a rig.'
        return [Finding("picture_convention", Severity.INFO, message, remedy=remedy)]

    def episode(
        self, arrays: Mapping[str, ArrayOrFrames], videos: Mapping[str, File], left_out: Mapping[str, str]
    ) -> Episode:
        periods_s = self.simulator_period_s, _mujoco_step_s(arrays.get("states")) if self.name else None
        rate_hz = StatedFields(self.attributes).rate_hz(arrays, self.simulator_rates_hz, periods_s)
        assumed_hz, conventions, roles = ASSUMED_RATE_HZ, dict[str, Convention](), {}
        if self.name == "ALOHA":
            # The padding is zeros, which no JPEG ends with.
            arrays = {name: array for name, array in arrays.items() if name != "compress_len"}
            assumed_hz, conventions = _ALOHA_HZ, dict.fromkeys(("observations/qpos", "action"), _JOINT_POSITIONS)
        elif self.name:
            is_scalar_first = self.name == "Isaac Lab" and not self.attributes.get("format_version")
            turn: Convention = {"rotation": "quat_wxyz" if is_scalar_first else "quat_xyzw", "rotation_at": [0]}
            assumed_hz, conventions = _ROBOSUITE_HZ, {name: turn for name in arrays if name.endswith("eef_quat")}
            conventions["actions"] = _controller(self.controller, np.shape(arrays.get("actions", ())))
            roles = {"states": "other"}  # The whole scene, with velocities that leap at every contact.
        attributes = {
            key: value
            for key, value in self.attributes.items()
            if key != "total" and (key not in DOCUMENTS or len(str(value)) <= MOST_TEXT)
        }
        return build_episode(
            arrays,
            rate_hz=rate_hz,
            videos=videos,
            task=self.task,
            embodiment=self.embodiment,
            simulated=self.simulated,
            attributes=attributes,
            conventions=conventions,
            roles=roles,
            assumed_hz=assumed_hz,
            left_out=left_out,
        )


def parse_layout(attributes: Mapping[str, Any], names: Collection[str]) -> Hdf5Layout:
    """`names` are those of one episode's arrays."""
    documents = {key: as_object(_parsed(attributes.get(key))) for key in DOCUMENTS}
    environment = documents["env_args"]
    if "problem_info" in attributes:
        name = "LIBERO"
    elif "env_args" in attributes:
        is_isaac = as_text(environment.get("env_name")).startswith("Isaac-")
        name = "Isaac Lab" if is_isaac or any(array.startswith("initial_state/") for array in names) else "robomimic"
    elif "env_info" in attributes or "repository_version" in attributes:
        name = "robosuite"
    else:
        name = "ALOHA" if "observations/qpos" in names else ""
    is_simulator, simulated = name not in ("", "ALOHA"), attributes.get("sim")
    settings = as_object(environment.get("env_kwargs")) or documents["env_info"]
    simulator = as_object(environment.get("sim_args"))
    robots = settings.get("robots") or attributes.get("robot") or attributes.get("robot_type")
    instructions = (
        documents["problem_info"].get("language_instruction"),
        documents["ep_meta"].get("lang"),
        StatedFields(attributes).task if is_simulator else None,
        environment.get("env_name") or attributes.get("env"),
    )
    return Hdf5Layout(
        name=name,
        attributes=attributes,
        task=next((as_text(text).strip('"') for text in instructions if text), ""),
        embodiment="+".join(map(as_text, robots)) if isinstance(robots, list) else as_text(robots) or None,
        simulated=bool(simulated) if isinstance(simulated, int) else is_simulator or None,
        simulator_rates_hz=[as_float(settings.get(key)) for key in RATE_KEYS],
        simulator_period_s=(as_float(simulator.get("dt")) or 0) * (as_float(simulator.get("decimation")) or 0),
        controller=settings.get("controller_configs"),
    )


def _parsed(text: object) -> object:
    with suppress(ValueError):
        return parse_json(text.encode()) if isinstance(text, str) else None
    return None


def _mujoco_step_s(states: object) -> float | None:
    """MuJoCo's flattened state starts with the time."""
    if not isinstance(states, np.ndarray) or states.ndim != 2 or states.dtype.kind != "f" or not states[2:].size:
        return None
    steps = np.diff(states[:, 0])
    return float(steps[0]) if np.allclose(steps, steps[0], rtol=1e-3, atol=0) else None


def _controller(declared: object, shape: tuple[int, ...]) -> Convention:
    """One arm under operational-space control. Its deltas are scaled to -1..1, so they have no unit."""
    config = as_object(declared)
    config = as_object(as_object(config.get("body_parts")).get("right")) or config  # From robosuite 1.5 on.
    if config.get("type") != "OSC_POSE" or shape[1:] not in ((6,), (7,)):
        return {}
    return {
        "space": "end_effector",
        "mode": "delta" if config.get("control_delta", True) and config.get("input_type") != "absolute" else "absolute",
        "rotation": "rotvec",
        "position_at": [0],
        "rotation_at": [3],
        "grippers": [{"channel": 6, "closed": 1.0, "open": -1.0}] if shape[1] == 7 else [],
    }
