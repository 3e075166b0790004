"""Small built-in tasks, each of which shows one thing about the algorithms."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from dpgjax.envs.builtin.base import ObservedEnv, unbounded
from dpgjax.envs.gymnax_import import spaces


@struct.dataclass
class LinearQParams:
    G: Any
    max_steps_in_episode: int = 100


class LinearQ(ObservedEnv):
    """Reward a·Gx for a in [-1, 1], with a fresh x ~ N(0, I) at each step: Q is linear in a.

    With two or more rows in G, a noise-free critic's D is singular, and some starts stall.
    """

    @property
    def default_params(self) -> LinearQParams:
        return LinearQParams(np.array([[1.0, -0.5, 0.25]]))

    def start(self, key: jax.Array, params: LinearQParams) -> jax.Array:
        return jax.random.normal(key, (params.G.shape[1],))

    def move(self, key: jax.Array, x: jax.Array, action: jax.Array, params: LinearQParams) -> Any:
        return self.start(key, params), jnp.clip(action, -1, 1) @ (x @ params.G.T), False

    def action_space(self, params: LinearQParams) -> Any:
        return spaces.Box(-1.0, 1.0, (len(params.G),))

    def optimal_return(self, params: LinearQParams) -> jax.Array:
        """The mean episode return of a = sign(Gx)."""
        per_step = np.sqrt(2 / np.pi) * jnp.linalg.norm(params.G, axis=1).sum()
        return params.max_steps_in_episode * per_step


@struct.dataclass
class TwoPeaksParams:
    low_peak: float = 0.6
    width: float = 0.5
    max_steps_in_episode: int = 1


class TwoPeaks(ObservedEnv):
    """A bandit with a peak of height 1 at a = 1, and a lower one at a = -1."""

    @property
    def default_params(self) -> TwoPeaksParams:
        return TwoPeaksParams()

    def start(self, key: jax.Array, params: TwoPeaksParams) -> jax.Array:
        return jnp.ones(1)

    def move(self, key: jax.Array, x: jax.Array, action: jax.Array, params: TwoPeaksParams) -> Any:
        high, low = jnp.exp(-0.5 * ((action - jnp.array([1.0, -1.0])) / params.width) ** 2)
        return x, high + params.low_peak * low, True

    def action_space(self, params: TwoPeaksParams) -> Any:
        return unbounded(1)


@struct.dataclass
class DegrisParams:
    gravity: float = 9.8
    friction: float = 0.01
    max_torque: float = 5.0
    max_speed: float = 2.5 * np.pi
    dt: float = 0.01
    max_steps_in_episode: int = 5000


class DegrisPendulum(ObservedEnv):
    """The swing-up of Degris et al. (2012). x is (angle from upright, speed); reward cos(angle)."""

    @property
    def default_params(self) -> DegrisParams:
        return DegrisParams()

    def start(self, key: jax.Array, params: DegrisParams) -> jax.Array:
        return jnp.array([np.pi / 2, 0.0])

    def move(self, key: jax.Array, x: jax.Array, action: jax.Array, params: DegrisParams) -> Any:
        angle, speed = x
        torque = jnp.clip(action[0], -params.max_torque, params.max_torque)
        speed += params.dt * (params.gravity * jnp.sin(angle) - params.friction * speed + torque)
        speed = jnp.clip(speed, -params.max_speed, params.max_speed)
        angle += params.dt * speed
        angle -= 2 * np.pi * jnp.round(angle / (2 * np.pi))
        return jnp.stack([angle, speed]), jnp.cos(angle), False

    def action_space(self, params: DegrisParams) -> Any:
        return spaces.Box(-params.max_torque, params.max_torque, (1,))

    def observation_space(self, params: DegrisParams) -> Any:
        high = jnp.array([np.pi, params.max_speed])
        return spaces.Box(-high, high, (2,))
