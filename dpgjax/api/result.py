"""What `fit` returns."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from dpgjax.core.trees import pytree
from dpgjax.models.policies import Policy
from dpgjax.training.health import HEALTHY
from dpgjax.training.loop import Run, final_fault
from dpgjax.training.trainer import State


@pytree
class Result:
    """Returns are means over test episodes. They are NaN without an env, and carry no gradient."""

    policy: Policy  # the best iterate
    final_policy: Policy
    best_return: Array
    final_return: Array
    best_iteration: Array
    diverged: Array
    metrics: dict[str, Array]  # one entry for each validation
    state: State

    @classmethod
    def of(
        cls, run: Run, metrics: dict[str, Array], returns: Float[Array, "2"], is_scored: bool
    ) -> Self:
        diverged = final_fault(run.state.health.fault, returns[1], is_scored) != HEALTHY
        return cls(
            policy=run.best_policy,
            final_policy=run.state.policy,
            best_return=returns[0],
            final_return=jnp.where(diverged, jnp.nan, returns[1]),
            best_iteration=run.best.iteration,
            diverged=diverged,
            metrics=metrics,
            state=run.state,
        )
