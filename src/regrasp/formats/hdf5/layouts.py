"""What the attributes of known layouts say about an episode."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from regrasp.align.recipe import MAX_RATE_HZ, MIN_RATE_HZ
from regrasp.formats.arrays import is_camera_name, task_among
from regrasp.formats.hdf5.tree import DOCUMENTS, MOST_TEXT
from regrasp.formats.lerobot.documents import as_float, as_object, as_text
from regrasp.model.convention import Convention
from regrasp.model.finding import Finding, Severity

_ALOHA_HZ = 50  # ACT's DT, which its files do not record.
_ROBOSUITE_HZ = 20
_RATE_KEYS = ("fps", "frame_rate", "rate", "rate_hz", "hz", "frequency", "control_freq", "control_frequency")
_JOINT_POSITIONS: Convention = {"space": "joint", "mode": "absolute"}


def layout_name(attributes: Mapping[str, Any], names: set[str]) -> str:
    if "problem_info" in attributes:
        return "LIBERO"
    if "env_args" in attributes:
        is_isaac = as_text(_document(attributes["env_args"]).get("env_name")).startswith("Isaac-")
        return "Isaac Lab" if is_isaac or any(name.startswith("initial_state/") for name in names) else "robomimic"
    if "env_info" in attributes or "repository_version" in attributes:
        return "robosuite"
    return "ALOHA" if "observations/qpos" in names else ""


def picture_doubts(attributes: Mapping[str, Any], names: set[str]) -> list[Finding]:
    """What a layout is known to do to pictures. All its episodes share it, so no comparison would show it."""
    if not any(map(is_camera_name, names)):
        return []
    if attributes.get("macros_image_convention") == "opengl":
        message, fix = "the file says that its pictures are stored upside down", "flip_vertical"
    elif "compress_len" in names:
        message, fix = "ACT's recorder writes JPEGs through OpenCV, which often swaps red and blue", "swap_red_blue"
    else:
        return []
    remedy = f'Look at a frame; if so, give its cameras fix = ["{fix}"] in a rig.'
    return [Finding("picture_convention", Severity.INFO, message, remedy=remedy)]


def interpret(attributes: Mapping[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Arguments for `build_episode`."""
    layout = layout_name(attributes, set(arrays))
    environment = _document(attributes.get("env_args"))
    settings = as_object(environment.get("env_kwargs")) or _document(attributes.get("env_info"))
    robots = settings.get("robots") or attributes.get("robot") or attributes.get("robot_type")
    instructions = (
        _document(attributes.get("problem_info")).get("language_instruction"),
        _document(attributes.get("ep_meta")).get("lang"),
        task_among(attributes) if layout not in ("", "ALOHA") else None,
        environment.get("env_name") or attributes.get("env"),
    )
    simulated = attributes.get("sim")
    stated = _settings_among(attributes, arrays)
    found: dict[str, Any] = {
        "rate_hz": _rate(stated, settings, as_object(environment.get("sim_args")), arrays if layout else {}),
        "task": next((as_text(text).strip('"') for text in instructions if text), ""),
        "embodiment": "+".join(map(as_text, robots)) if isinstance(robots, list) else as_text(robots) or None,
        "simulated": bool(simulated) if isinstance(simulated, int) else True if layout not in ("", "ALOHA") else None,
        "attributes": {
            key: v
            for key, v in attributes.items()
            if key != "total" and (key not in DOCUMENTS or len(str(v)) <= MOST_TEXT)
        },
    }
    if layout == "ALOHA":
        arrays.pop("compress_len", None)  # The padding is zeros, which no JPEG ends with.
        conventions = dict.fromkeys(("observations/qpos", "action"), _JOINT_POSITIONS)
        return found | {"assumed_hz": _ALOHA_HZ, "conventions": conventions}
    if layout:
        quaternion = "quat_wxyz" if layout == "Isaac Lab" and not attributes.get("format_version") else "quat_xyzw"
        turns = {name: {"rotation": quaternion, "rotation_at": [0]} for name in arrays if name.endswith("eef_quat")}
        controls = _controller(as_object(settings.get("controller_configs")), np.shape(arrays.get("actions", ())))
        found |= {"assumed_hz": _ROBOSUITE_HZ, "conventions": {**turns, "actions": controls}}
        found["roles"] = {"states": "other"}  # The whole scene, with velocities that leap at every contact.
    return found


def _document(text: object) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return as_object(json.loads(text)) if isinstance(text, str) else {}
    return {}


def _settings_among(attributes: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    """A rate may also be an array of one number, or lie in a group such as `metadata`."""
    lone = {name: a.item() for name, a in arrays.items() if isinstance(a, np.ndarray | np.number) and a.size == 1}
    return {re.sub(r"^(meta|metadata|info|config)/", "", key): v for key, v in {**lone, **attributes}.items()}


def _rate(
    attributes: Mapping[str, Any], settings: Mapping[str, Any], simulator: Mapping[str, Any], arrays: Mapping[str, Any]
) -> float | None:
    rates = [as_float(source.get(key)) for source in (attributes, settings) for key in _RATE_KEYS]
    periods = [
        as_float(attributes.get("dt")),
        (as_float(simulator.get("dt")) or 0) * (as_float(simulator.get("decimation")) or 0),
    ]
    states = arrays.get("states")
    if (
        isinstance(states, np.ndarray)
        and states.ndim == 2
        and len(states) > 2
        and states.size
        and states.dtype.kind == "f"
    ):
        steps = np.diff(states[:, 0])  # MuJoCo's flattened state starts with the time.
        periods.append(float(steps[0]) if np.allclose(steps, steps[0], rtol=1e-3, atol=0) else None)
    rates += [round(1 / period, 3) for period in periods if period]
    return next((rate for rate in rates if rate and MIN_RATE_HZ <= rate <= MAX_RATE_HZ), None)


def _controller(config: Mapping[str, Any], shape: tuple[int, ...]) -> Convention:
    """One arm under operational-space control. Its deltas are scaled to -1..1, so they have no unit."""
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
