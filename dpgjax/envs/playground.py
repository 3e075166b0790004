"""MuJoCo Playground's dm_control tasks, as gymnax-style simulators.

The raw env is used: Playground's wrappers drop the final observation and reuse one start state.
"""

import contextlib
import io
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from dpgjax.envs.gymnax_import import spaces
from dpgjax.errors import InputError, did_you_mean, import_extra

# All else in MuJoCo's data is computed from these at the start of a step.
PHYSICS = ("time", "qpos", "qvel", "act", "qacc_warmstart", "mocap_pos", "mocap_quat")


@struct.dataclass
class PlaygroundParams:
    max_steps_in_episode: int


@struct.dataclass
class PlaygroundState:
    physics: dict[str, jax.Array]
    info: dict[str, Any]
    time: jax.Array


class Playground:
    def __init__(self, task: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints about back ends not in use
            suite = import_extra("mujoco_playground", "playground").dm_control_suite
        if task not in suite.ALL_ENVS:
            raise InputError(
                f"env.name: no dm_control task {task!r}. {did_you_mean(task, suite.ALL_ENVS)}"
            )
        config = suite.get_default_config(task)
        self._env = suite.load(task, config, {"impl": "jax"})
        self.default_params = PlaygroundParams(int(config.episode_length))
        self._shapes: Any = None

    def reset_env(self, key: jax.Array, params: PlaygroundParams) -> Any:
        state = self._env.reset(key)
        self._shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(jnp.shape(x), jnp.result_type(x)), state
        )
        return state.obs, _slim(state, jnp.int32(0))

    def step_env(
        self, key: jax.Array, state: PlaygroundState, action: jax.Array, params: Any
    ) -> Any:
        from mujoco import mjx

        blank = jax.tree.map(jnp.zeros_like, self._shapes.replace(data=None))
        data = mjx.make_data(self._env.mj_model, impl="jax").replace(**state.physics)
        moved = self._env.step(blank.replace(data=data, info=dict(state.info)), action)
        return moved.obs, _slim(moved, state.time + 1), moved.reward, moved.done > 0, {}

    def is_truncated(self, state: PlaygroundState, params: PlaygroundParams) -> jax.Array:
        return state.time >= params.max_steps_in_episode

    def action_space(self, params: PlaygroundParams) -> Any:
        model = self._env.mj_model
        limited = model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(limited, model.actuator_ctrlrange, [-1.0, 1.0]).T
        return spaces.Box(low, high, low.shape)


def _slim(state: Any, time: jax.Array) -> PlaygroundState:
    physics = {name: jnp.asarray(getattr(state.data, name), float) for name in PHYSICS}
    return PlaygroundState(physics, state.info, time)
