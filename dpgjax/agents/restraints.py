"""Two forces on the actor that are not in the paper: one off tanh's plateaus, one to the data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dpgjax.core.trees import Tree
from dpgjax.core.updates import Params
from dpgjax.models.critics import action_slopes
from dpgjax.models.networks import MLP
from dpgjax.models.policies import Policy
from dpgjax.sources.chains import Batch
from dpgjax.sources.dataset import ActionStatistics

_OPTIMIZER = optax.adam(3e-3)


def unsaturate(policy: Policy, codes: jax.Array, weight: Any) -> Params:
    """Shrinks the output before the tanh, from whose plateaus no gradient would bring it back."""

    def penalty(theta: Params) -> jax.Array:
        outputs = jax.vmap(policy.output, (None, 0))(theta, codes)
        return -0.5 * weight * jnp.sum(policy.bounds.bounded * outputs**2) / len(outputs)

    return jax.grad(penalty)(policy.theta)


class Leash(NamedTuple):
    """A Gaussian model of the logged action in each state, fitted alongside the policy."""

    params: Params
    optimizer_state: Tree


def _model(policy: Policy) -> MLP:
    return MLP((32, 32), 2 * policy.layout.action_size)


def init_leash(key: jax.Array, policy: Policy) -> Leash:
    params = _model(policy).init(key, jnp.zeros(1 + policy.layout.obs_size))
    return Leash(params, _OPTIMIZER.init(params))


def pull_leash(
    leash: Leash,
    policy: Policy,
    w: Params,
    batch: Batch,
    logged: ActionStatistics,
    length: Any,
) -> tuple[Leash, Params]:
    """Fit the model one step, and pull back on actions more than `length` deviations from it.

    The pull is zero inside that band. Half a deviation beyond it, it outweighs the critic.
    """
    codes = batch.states.code
    means, slopes = action_slopes(policy, w, codes)
    inputs = jnp.pad(policy.scaler(batch.states.obs), ((0, 0), (1, 0)), constant_values=1)

    def loss(params: Params) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        shift, log_scale = jnp.split(
            jax.vmap(_model(policy).apply, (None, 0))(params, inputs), 2, 1
        )
        center, std = logged.mean + logged.std * shift, logged.std * (jnp.exp(log_scale) + 0.01)
        z = (means + batch.offsets[0] - center) / std
        return jnp.mean(z**2 / 2 + jnp.log(std)), (center, std)

    gradient, (center, std) = jax.grad(loss, has_aux=True)(leash.params)
    updates, optimizer_state = _OPTIMIZER.update(gradient, leash.optimizer_state)
    z = (means - center) / std
    strength = 2 * (jnp.abs(slopes) + jnp.abs(slopes).mean(0))
    force = -jnp.sign(z) * jnp.clip(jnp.abs(z) - length, 0, 1) * strength
    _, pull = jax.vjp(lambda theta: policy.with_theta(theta).means(codes), policy.theta)
    (direction,) = pull(force / len(force))
    return Leash(optax.apply_updates(leash.params, updates), optimizer_state), direction
