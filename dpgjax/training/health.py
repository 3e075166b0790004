"""When a run has diverged, and what is to blame. Every comparison is one that a NaN fails."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dpgjax.core.transitions import Batch, Probes, Transition
from dpgjax.models.policies import Policy

HEALTHY, CRITIC_FAULT, ACTOR_FAULT, ENV_FAULT = range(4)
TD_ERROR_LIMIT = 1e5  # times the size of the rewards
SQUASHED_OUTPUT_LIMIT, OUTPUT_LIMIT = 1e3, 1e6
CHECKED_ROWS = 8  # of a plain batch, whose features are not at hand


class Health(NamedTuple):
    fault: Int[Array, ""]  # what blew up first
    iterations: Int[Array, ""]  # how many counted: those before a fault or a stop
    td_error: Float[Array, ""]  # the mean |δ| of the last batch
    value_scale: Float[Array, ""]
    stopped: Bool[Array, ""]  # it has met its goal

    @property
    def frozen(self) -> Bool[Array, ""]:
        return (self.fault != HEALTHY) | self.stopped

    def _with(self, fault: Array) -> Self:
        return self._replace(fault=jnp.where(self.frozen, self.fault, fault).astype(jnp.int32))

    def after_update(self, policy: Policy, batch: Batch | Probes, td_errors: Array) -> Self:
        error = jnp.mean(jnp.abs(td_errors))
        sound = error < TD_ERROR_LIMIT * (jnp.mean(jnp.abs(batch.reward)) + self.value_scale)
        fault = jnp.where(sound, HEALTHY, CRITIC_FAULT)
        fault = jnp.where(_is_finite(batch), fault, ENV_FAULT)
        health = self._with(jnp.where(_acts_soundly(policy, batch), fault, ACTOR_FAULT))
        counts = ~health.frozen
        return health._replace(
            iterations=self.iterations + counts, td_error=jnp.where(counts, error, self.td_error)
        )

    def after_steps(self, rows: Transition) -> Self:
        fault = jnp.where(_is_finite(rows), HEALTHY, ENV_FAULT)
        return self._with(jnp.where(jnp.isfinite(rows.action).all(), fault, ACTOR_FAULT))


def _is_finite(rows: Transition | Batch | Probes) -> Array:
    return jnp.abs(rows.reward + rows.next_obs.sum(axis=-1)).sum() < jnp.inf


def _acts_soundly(policy: Policy, batch: Batch | Probes) -> Array:
    if isinstance(batch, Probes):
        features = batch.states.features
    else:
        features = jax.vmap(policy.encode)(batch.obs[:CHECKED_ROWS])
    limit = jnp.where(policy.bounds.bounded & policy.squash, SQUASHED_OUTPUT_LIMIT, OUTPUT_LIMIT)
    # A few chains that stray far are no divergence, so only a majority counts.
    return jnp.sum(jnp.where(jnp.abs(policy.outputs(features)) < limit, 1.0, -1.0)) > 0
