"""The quadratic bandit of Silver et al. (2014): one step, with cost (a - target)'C(a - target)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from dpgjax.core.precision import precise
from dpgjax.envs.builtin.base import ObservedEnv, cost_matrix, unbounded
from dpgjax.envs.builtin.linear_quadratic import LinearQuadratic
from dpgjax.errors import InputError

MAX_SIZE = 4096


@struct.dataclass
class BanditParams:
    C: Any
    target: Any
    size: int = struct.field(pytree_node=False, default=10)
    max_steps_in_episode: int = 1


class QuadraticBandit(ObservedEnv):
    """The observation is the constant 1."""

    is_linear_quadratic, is_one_step = True, True

    @property
    def default_params(self) -> BanditParams:
        return self.configure({})

    def configure(self, changes: dict[str, Any]) -> BanditParams:
        """By default C has eigenvalues 1 and 0.1 in turn, in a fixed random basis."""
        given = dataclasses.replace(BanditParams(None, 4.0), **changes)
        implied = [len(value) for value in (given.C, given.target) if np.ndim(value)]
        size = changes.get("size", implied[0] if implied else given.size)
        if not 1 <= size <= MAX_SIZE:
            raise InputError(f"env.params.size: {size} is not between 1 and {MAX_SIZE}")
        if np.shape(given.target) not in ((), (size,)):
            raise InputError(f"env.params.target: it should be one number, or {size} of them")
        cost = given.C
        if cost is None:
            basis, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))
            cost = basis * np.resize([1.0, 0.1], size) @ basis.T
        cost = cost_matrix("C", cost, size, "with a row for each action")
        return dataclasses.replace(given, C=cost, target=given.target * np.ones(size), size=size)

    def start(self, key: jax.Array, params: BanditParams) -> jax.Array:
        return jnp.ones(1)

    @precise
    def move(self, key: jax.Array, x: jax.Array, action: jax.Array, params: BanditParams) -> Any:
        miss = action - params.target
        return x, -(miss @ params.C @ miss), True

    def action_space(self, params: BanditParams) -> Any:
        return unbounded(params.size)

    def model(self, params: BanditParams) -> LinearQuadratic:
        miss = jnp.column_stack([-params.target, jnp.zeros(params.size), jnp.eye(params.size)])
        return LinearQuadratic(
            dynamics=jnp.eye(2, 2 + params.size),
            cost=miss.T @ (params.C + params.C.T) @ miss / 2,
            noise_covariance=jnp.zeros((2, 2)),
            start_moment=jnp.ones((2, 2)),
            continues=jnp.zeros(()),
        )
