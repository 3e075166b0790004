"""Scales of observations and rewards, and where features go, from a sample of transitions."""

import jax
import jax.numpy as jnp

from dpgjax.config.settings import Settings
from dpgjax.core.spaces import Box
from dpgjax.core.trees import pytree
from dpgjax.envs.rollouts import Trajectory
from dpgjax.models.features import needs_states
from dpgjax.models.policies import Scaler


@pytree
class Scales:
    scaler: Scaler
    reward_scale: jax.Array
    value_offset: jax.Array
    visited: jax.Array  # raw observations [n, obs_size]
    region: Box  # the declared bounds where there are any, else the range visited

    def in_units_of(self, scaler: Scaler) -> tuple[jax.Array, Box]:
        return scaler(self.visited), jax.tree.map(scaler, self.region)


def needs_warmup(settings: Settings) -> bool:
    features = (settings.actor.features, settings.baseline_features)
    rates = (settings.actor.lr, settings.critic.lr, settings.critic.baseline_lr)
    return (
        (settings.warmup.observations, settings.warmup.rewards) != ("raw", "raw")
        or any(spec is not None and needs_states(spec) for spec in features)
        or any(rate is None for rate in rates)
    )


def unit_scales(obs_size: int) -> Scales:
    zeros, ones = jnp.zeros(obs_size), jnp.ones(obs_size)
    return Scales(Scaler(zeros, ones), jnp.ones(()), jnp.zeros(()), zeros[None], Box(-ones, ones))


def measure_scales(settings: Settings, sample: Trajectory, declared: Box) -> Scales:
    """`sample` holds transitions along one axis. Rows that are not `alive` do not count."""
    weights = sample.alive / sample.alive.sum()

    def mean(values: jax.Array) -> jax.Array:
        return jnp.tensordot(weights, values, 1, precision="highest")

    def root_mean_square(deviations: jax.Array, level: jax.Array) -> jax.Array:
        size = jnp.sqrt(mean(deviations**2))
        # What never varied in the sample may vary later, by about its own size.
        return jnp.where(size > 1e-5 * level + 1e-20, size, jnp.where(level > 0, level, 1.0))

    plain = unit_scales(sample.obs.shape[-1])
    scaler, reward_scale, value_offset = plain.scaler, plain.reward_scale, plain.value_offset
    if settings.warmup.observations != "raw":
        shift = mean(sample.obs) if settings.warmup.observations == "standardize" else scaler.shift
        scaler = Scaler(shift, root_mean_square(sample.obs - shift, jnp.abs(shift)))
    if settings.warmup.rewards != "raw":
        leak = 1 - settings.gamma * ~sample.terminated
        if settings.baseline != "none":
            value_offset = mean(sample.reward) / mean(leak)
        size = root_mean_square(sample.reward - leak * value_offset, jnp.abs(mean(sample.reward)))
        # So that a value, a sum of about 1 / leak such rewards, is of order 1 too.
        reward_scale = size / jnp.sqrt(mean(leak))

    low = jnp.where(declared.bounded, declared.low, sample.obs.min(axis=0))
    high = jnp.where(declared.bounded, declared.high, sample.obs.max(axis=0))
    region = Box(low, jnp.where(high > low, high, low + 1))
    return Scales(scaler, reward_scale, value_offset, sample.obs, region)
