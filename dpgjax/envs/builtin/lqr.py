"""The linear-quadratic regulator: x' = Ax + Ba + noise, reward -(x'Qx + a'Ra), x0 ~ N(0, I)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.linalg import block_diag

from dpgjax.core.precision import precise
from dpgjax.envs.builtin.base import ObservedEnv, cost_matrix, matrix, unbounded
from dpgjax.envs.builtin.linear_quadratic import LinearQuadratic
from dpgjax.errors import InputError


@struct.dataclass
class LQRParams:
    A: Any
    B: Any
    Q: Any
    R: Any
    noise_std: float = 0.1
    max_steps_in_episode: int = 100


class LQR(ObservedEnv):
    is_linear_quadratic, is_one_step = True, False

    @property
    def default_params(self) -> LQRParams:
        return self.configure({})

    def configure(self, changes: dict[str, Any]) -> LQRParams:
        """Checked params. Q and R default to identities of the sizes that A and B imply."""
        default = LQRParams(np.array([[0.9, 0.4], [-0.1, 0.8]]), np.array([[0.0], [1.0]]), 1.0, 1.0)
        given = dataclasses.replace(default, **changes)
        states = len(given.A) if np.ndim(given.A) else 1
        dynamics = matrix("A", given.A, (states, states), "square")
        control = given.B.reshape(-1, 1) if np.ndim(given.B) < 2 else given.B
        actions = max(1, control.shape[1])
        if isinstance(given.noise_std, float) and not 0 <= given.noise_std < np.inf:
            raise InputError(f"env.params.noise_std: {given.noise_std} is negative or infinite")
        return dataclasses.replace(
            given,
            A=dynamics,
            B=matrix("B", control, (states, actions), "with as many rows as A"),
            Q=cost_matrix("Q", given.Q, states, "like A"),
            R=cost_matrix("R", given.R, actions, "with as many rows as B has columns"),
        )

    def start(self, key: jax.Array, params: LQRParams) -> jax.Array:
        return jax.random.normal(key, (len(params.A),))

    @precise
    def move(self, key: jax.Array, x: jax.Array, action: jax.Array, params: LQRParams) -> Any:
        noise = params.noise_std * jax.random.normal(key, x.shape)
        reward = -(x @ params.Q @ x + action @ params.R @ action)
        return x @ params.A.T + action @ params.B.T + noise, reward, False

    def action_space(self, params: LQRParams) -> Any:
        return unbounded(params.B.shape[1])

    def model(self, params: LQRParams) -> LinearQuadratic:
        states, actions = params.B.shape
        control = jnp.vstack([jnp.zeros((1, actions)), params.B])
        cost = block_diag(0.0, params.Q, params.R)
        return LinearQuadratic(
            dynamics=jnp.hstack([block_diag(1.0, params.A), control]),
            cost=(cost + cost.T) / 2,
            noise_covariance=block_diag(0.0, params.noise_std**2 * jnp.eye(states)),
            start_moment=jnp.eye(1 + states),
            continues=jnp.ones(()),
        )
