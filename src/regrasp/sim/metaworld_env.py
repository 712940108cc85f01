"""One MetaWorld task as a Gymnasium environment, with its scripted expert and a renderer that suits a CPU."""

import ctypes.util
import os
import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.errors import MissingExtraError, RegraspError
from regrasp.model.wording import suggestion
from regrasp.sim.metaworld_tasks import TASKS, wordings_of

# MuJoCo chooses its renderer when it is imported.
if sys.platform == "linux" and not os.environ.get("DISPLAY") and ctypes.util.find_library("OSMesa"):
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    os.environ.setdefault("LP_NUM_THREADS", "0")

try:
    import gymnasium
    import mujoco
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
    from metaworld.policies import ENV_POLICY_MAP
except ModuleNotFoundError as error:
    raise MissingExtraError("MetaWorld", "sim") from error

STEPS_PER_S = 80
HAND, OBJECT, GOAL = slice(0, 3), slice(4, 7), slice(36, 39)
"""Parts of an observation."""
_ARM_JOINTS, _FINGERS = 9, ("rightclaw", "rightpad", "leftclaw", "leftpad")
_CAMERA = "corner2"
_CROP_FOVY = 30.16  # The middle 224 pixels of the camera's 480.

Array = NDArray[Any]


class MetaWorld(gymnasium.Env[Array, Array]):
    """The seed of `reset` sets the layout. The task ends at success, which `info["success"]` also tells."""

    def __init__(self, task: str, *, pixels: int = 224, most_steps: int = 200) -> None:
        if task not in TASKS:
            raise RegraspError(f"MetaWorld has no task {task!r}. {suggestion(task, TASKS)}")
        self.task, self.instruction = task, wordings_of(task)[0]
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"], "render_fps": STEPS_PER_S}, "rgb_array"
        self._world = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-v3-goal-observable"](seed=0)
        self._world._freeze_rand_vec, self._world.seeded_rand_vec = False, True
        self._expert = ENV_POLICY_MAP[f"{task}-v3"]()
        self._pixels, self._most_steps, self._world.max_path_length = pixels, most_steps, sys.maxsize
        self._renderer: Any = None
        self.action_space = self._world.action_space
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (39,), np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._world.seed(int(self.np_random.integers(2**31)))
        return self._world.reset()[0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observation, reward, _, _, info = self._world.step(np.clip(action, -1, 1).astype(np.float32))
        is_success, is_late = bool(info["success"]), self._world.curr_path_length >= self._most_steps
        return observation, float(reward), is_success, is_late and not is_success, {"success": is_success}

    def expert(self, observation: Array) -> Array:
        with warnings.catch_warnings(action="ignore"):  # It warns whenever it asks for more than full speed.
            return np.asarray(np.clip(self._expert.get_action(observation.copy()), -1, 1), np.float32)

    @property
    def has_loose_object(self) -> bool:
        model = self._world.model
        return bool(np.any((model.jnt_qposadr == _ARM_JOINTS) & (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)))

    def disturb(self, object_m: Array, hand_m: Array) -> None:
        """Move the loose object, and the place where the hand is held."""
        data = self._world.data
        data.qpos[_ARM_JOINTS : _ARM_JOINTS + 3] += object_m
        data.mocap_pos[0] += hand_m

    def change_view(self, light: float, camera_m: tuple[float, float, float]) -> None:
        """Scale every light, and move the camera."""
        model = self._world.model
        for colours in (
            model.light_diffuse,
            model.light_ambient,
            model.vis.headlight.diffuse,
            model.vis.headlight.ambient,
        ):
            colours *= light
        model.camera(_CAMERA).pos += camera_m

    def wrench(self) -> Array:
        """The force of all contacts on the fingers, and their torque about the hand, along the world's axes."""
        model, data = self._world.model, self._world.data
        mujoco.mj_rnePostConstraint(model, data)
        fingers = [model.body(name).id for name in _FINGERS]
        torque, force = np.split(data.cfrc_ext[fingers].sum(0), 2)  # About the robot's centre of mass.
        arm = data.subtree_com[model.body_rootid[fingers[0]]] - data.body("hand").xpos
        return np.concatenate([force, torque + np.cross(arm, force)])

    def render(self) -> Any:
        """Without shadows, reflections and multisampling, which is ten times as fast in software."""
        if self._renderer is None:
            self._renderer = self._open_renderer()
        self._renderer.update_scene(self._world.data, _CAMERA)
        flags = self._renderer.scene.flags
        flags[mujoco.mjtRndFlag.mjRND_SHADOW] = flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        return np.ascontiguousarray(self._renderer.render()[::-1, ::-1])  # This camera hangs upside down.

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _open_renderer(self) -> Any:
        model = self._world.model
        model.vis.quality.offsamples, model.vis.quality.shadowsize = 0, 0
        model.camera(_CAMERA).fovy = _CROP_FOVY
        try:
            mujoco.Renderer._mjr_context = None  # Or one that fails to open prints a traceback when it is collected.
            with warnings.catch_warnings(action="ignore"):
                return mujoco.Renderer(model, self._pixels, self._pixels)
        except (mujoco.FatalError, RuntimeError, AttributeError) as error:
            raise RegraspError(
                f"MetaWorld cannot draw here ({error}). With no display it needs OSMesa: on Debian or Ubuntu, "
                "run `apt-get install libosmesa6 libgl1`."
            ) from error
