"""What a controller keeps from step to step: its recent past, and a limit on its next move."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpgjax.core.spaces import Layout
from dpgjax.core.trees import pytree, static

# An action that follows its own running mean, plus a multiple of the error, integrates that error:
# a PI controller in its automatic-reset form. Unlike a plain sum, the mean cannot wind up.
RATES = (0.2, 0.03)


class Past(NamedTuple):
    """The newest row comes first, and the running means after the last."""

    actions: Float[Array, "rows m"]
    obs: Float[Array, "rows n"]


@pytree
class Memory:
    """The carry is one vector: whether the episode has begun, then the `Past`. Zeros reset it."""

    rest: Float[Array, " m"]  # the action that counts as the one before the first
    max_change: Float[Array, " m"] | None
    layout: Layout = static()  # the env's
    history: int = static()

    @property
    def _rows(self) -> tuple[int, int]:
        kept = self.history + len(RATES) if self.history else 0
        return max(kept, 1), kept

    @property
    def carry_size(self) -> int:
        return 1 + self._rows[0] * self.layout.action_size + self._rows[1] * self.layout.obs_size

    @property
    def input_size(self) -> int:
        return self.layout.obs_size + self.carry_size - 1

    def _past(self, carry: Float[Array, " c"], obs: Float[Array, " n"]) -> Past:
        (first, second), m = self._rows, self.layout.action_size
        actions, seen = (
            carry[1 : 1 + first * m].reshape(first, m),
            carry[1 + first * m :].reshape(second, len(obs)),
        )
        return Past(jnp.where(carry[0] > 0, actions, self.rest), jnp.where(carry[0] > 0, seen, obs))

    def inputs(self, carry: Float[Array, " c"], obs: Float[Array, " n"]) -> Float[Array, " k"]:
        """The observation, the past actions, and how far the observation is from its own past."""
        past = self._past(carry, obs)
        changes = [(obs - past.obs).ravel()] if self.history else []
        return jnp.concatenate([obs, past.actions.ravel(), *changes])

    def previous(self, inputs: Float[Array, " k"]) -> Float[Array, " m"]:
        return inputs[self.layout.obs_size : self.layout.obs_size + self.layout.action_size]

    def limited(self, inputs: Float[Array, " k"], action: Float[Array, " m"]) -> Float[Array, " m"]:
        if self.max_change is None:
            return action
        previous = self.previous(inputs)
        # Less what rounding could add, so that the limit holds to the last bit.
        most = jnp.maximum(self.max_change - 2.4e-7 * (jnp.abs(previous) + self.max_change), 0)
        low, high = previous - most, previous + most
        return jnp.where(action < low, low, jnp.where(action > high, high, action))

    def stored(
        self, carry: Float[Array, " c"], obs: Float[Array, " n"], action: Float[Array, " m"]
    ) -> Float[Array, " c"]:
        if not self.history:
            return jnp.concatenate([jnp.ones(1, obs.dtype), action])
        parts = [jnp.ones(1, obs.dtype)]
        for rows, new in zip(self._past(carry, obs), (action, obs), strict=True):
            means = rows[self.history :]
            means += np.array(RATES, obs.dtype)[:, None] * (new - means)
            parts += [new, rows[: self.history - 1].ravel(), means.ravel()]
        return jnp.concatenate([part for part in parts if part.size])
