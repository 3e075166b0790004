"""The discount γ, which may rise to its final value as training goes on."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from dpgjax.core.trees import Number, pytree


@pytree
class Discount:
    """Over `ramp` iterations the horizon 1 / (1 - γ) grows geometrically from `first`'s.

    A short horizon is learned sooner, and has finite values even where the plant is unstable.
    """

    final: Number
    first: Number | None = None
    ramp: Number = 1.0

    def __call__(self, iteration: Int[Array, ""]) -> Number:
        if self.first is None:
            return self.final
        first, share = jnp.minimum(self.first, self.final), jnp.minimum(iteration / self.ramp, 1)
        return 1 - (1 - first) ** (1 - share) * (1 - self.final) ** share
