"""Exact values, gradients and optima of affine policies a = gain @ x + offset."""

from typing import Any

import jax
import jax.numpy as jnp

from dpgjax.core.precision import precise
from dpgjax.core.trees import pytree


def lyapunov(transition: jax.Array, source: jax.Array) -> jax.Array:
    """The sum over t of Lᵗ S Lᵗᵀ, by doubling. Not finite if L is unstable."""

    def double(carry: Any, _: None) -> Any:
        power, total = carry
        return (power @ power, total + power @ total @ power.T), None

    return jax.lax.scan(double, (transition, source), length=24)[0][1]


@pytree
class LinearQuadratic:
    """With y = [1, x] and z = [y, a]: y' = dynamics @ z + noise, and the reward is -z' cost z."""

    dynamics: jax.Array
    cost: jax.Array
    noise_covariance: jax.Array
    start_moment: jax.Array  # E[y y'] at the start
    continues: jax.Array  # 0 if every step ends the episode, else 1

    def lift(self, gain: jax.Array, offset: Any = 0.0) -> jax.Array:
        """The matrix that maps y to z under the policy."""
        offset = jnp.broadcast_to(offset, (len(gain),))
        return jnp.vstack([jnp.eye(len(self.dynamics)), jnp.column_stack([offset, gain])])

    def _cost_to_go(self, gain: jax.Array, gamma: Any, offset: Any) -> tuple[jax.Array, jax.Array]:
        """V(y) = -(y' P y + constant)."""
        gamma = gamma * self.continues
        lift = self.lift(gain, offset)
        matrix = lyapunov(jnp.sqrt(gamma) * (self.dynamics @ lift).T, lift.T @ self.cost @ lift)
        return matrix, gamma / (1 - gamma) * jnp.trace(matrix @ self.noise_covariance)

    @precise
    def value(self, gain: jax.Array, gamma: Any, offset: Any = 0.0) -> jax.Array:
        """J, the expected discounted return without a time limit."""
        matrix, constant = self._cost_to_go(gain, gamma, offset)
        return -(jnp.trace(matrix @ self.start_moment) + constant)

    @precise
    def gradient(self, gain: jax.Array, gamma: Any, offset: Any = 0.0) -> jax.Array:
        """∇J with respect to the gain."""
        return jax.grad(self.value)(jnp.asarray(gain, float), gamma, offset)

    @precise
    def q_value(
        self, gain: jax.Array, gamma: Any, x: jax.Array, action: jax.Array, offset: Any = 0.0
    ) -> jax.Array:
        matrix, constant = self._cost_to_go(gain, gamma, offset)
        z = jnp.concatenate([jnp.ones(1), x, action])
        return -(z @ self._q_matrix(matrix, gamma) @ z + constant)

    def _q_matrix(self, cost_to_go: jax.Array, gamma: Any) -> jax.Array:
        return self.cost + gamma * self.continues * self.dynamics.T @ cost_to_go @ self.dynamics

    @precise
    def optimum(self, gamma: Any) -> tuple[jax.Array, jax.Array]:
        """The best (gain, offset), from the discounted Riccati recursion."""
        size = len(self.dynamics)

        def improve(matrix: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            q = self._q_matrix(matrix, gamma)
            affine = -jnp.linalg.solve(q[size:, size:], q[size:, :size])
            lift = self.lift(affine[:, 1:], affine[:, 0])
            return lift.T @ q @ lift, affine

        _, affine = jax.lax.scan(improve, jnp.zeros((size, size)), length=2000)
        return affine[-1, :, 1:], affine[-1, :, 0]
