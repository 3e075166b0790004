"""What the built-in envs share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from dpgjax.envs.gymnax_import import environment, spaces
from dpgjax.errors import InputError


@struct.dataclass
class State:
    x: jax.Array
    time: Any


class ObservedEnv(environment.Environment):
    """A gymnax env whose state is its observation. Subclasses give `start` and `move`."""

    def start(self, key: jax.Array, params: Any) -> jax.Array:
        raise NotImplementedError

    def move(self, key: jax.Array, x: jax.Array, action: jax.Array, params: Any) -> tuple[Any, ...]:
        """(next x, reward, terminated)."""
        raise NotImplementedError

    def reset_env(self, key: jax.Array, params: Any) -> Any:
        x = self.start(key, params)
        return x, State(x, jnp.int32(0))

    def step_env(self, key: jax.Array, state: State, action: Any, params: Any) -> Any:
        x, reward, terminated = self.move(key, state.x, jnp.asarray(action), params)
        return x, State(x, state.time + 1), reward, jnp.asarray(terminated), {}

    def get_obs(self, state: State, params: Any = None, key: Any = None) -> jax.Array:
        return state.x

    def observation_space(self, params: Any) -> spaces.Box:
        x = jax.eval_shape(self.start, jax.eval_shape(jax.random.key, 0), params)
        return unbounded(len(x))


def unbounded(size: int) -> spaces.Box:
    return spaces.Box(-jnp.inf, jnp.inf, (size,))


def matrix(name: str, value: Any, shape: tuple[int, int], reason: str) -> Any:
    """`value` as a matrix of `shape`. One number stands for a multiple of the identity."""
    if np.ndim(value) == 0 and shape[0] == shape[1]:
        value = value * np.eye(shape[0])
    if np.shape(value) != shape:
        raise InputError(
            f"env.params.{name}: its shape is {np.shape(value)}, but should be {shape}, {reason}"
        )
    if isinstance(value, np.ndarray) and not np.isfinite(value).all():
        raise InputError(f"env.params.{name}: it holds a value that is not finite")
    return value


def cost_matrix(name: str, value: Any, size: int, reason: str) -> Any:
    value = matrix(name, value, (size, size), reason)
    if isinstance(value, np.ndarray):
        eigenvalues = np.linalg.eigvalsh(value + value.T)
        if eigenvalues[0] < -1e-6 * abs(eigenvalues[-1]):
            raise InputError(
                f"env.params.{name}: it is not positive semidefinite, so the reward has no maximum"
            )
    return value
