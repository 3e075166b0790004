"""Two forces on the actor that are not in the paper: one off tanh's plateaus, one to the data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Shaped

from dpgjax.core.transitions import Probes
from dpgjax.core.trees import Key, Number, Tree, pytree
from dpgjax.core.updates import Params
from dpgjax.models.networks import MLP
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import Scales

_OPTIMIZER = optax.adam(3e-3)


def saturation(policy: Policy, outputs: Float[Array, "M m"]) -> Array:
    """The size of the output before the tanh, from whose plateaus no gradient brings it back."""
    return 0.5 * jnp.sum(policy.bounds.bounded * outputs**2) / len(outputs)


def unsaturate(policy: Policy, features: Shaped[Array, "M k"], weight: Number) -> Params:
    def reward(theta: Params) -> Array:
        return -weight * saturation(policy, policy.with_theta(theta).outputs(features))

    return jax.grad(reward)(policy.theta)


class Restraint(NamedTuple):
    """A Gaussian model of the logged action in each state, fitted alongside the policy."""

    params: Params
    optimizer: Tree
    mean: Float[Array, " m"]  # of all logged actions, in unit coordinates


def _model(policy: Policy) -> MLP:
    return MLP((32, 32), 2 * policy.layout.action_size)


@pytree
class Constraint:
    """Pulls back on actions more than `deviations` from the logged behaviour's mean.

    The pull is zero inside that band. Half a deviation beyond it, it outweighs the critic.
    """

    deviations: Number

    def init(self, key: Key, policy: Policy, scales: Scales) -> Restraint:
        params = _model(policy).init(key, jnp.zeros(1 + policy.layout.obs_size))
        return Restraint(
            params, _OPTIMIZER.init(params), policy.bounds.to_unit(scales.actions).mean(0)
        )

    def __call__(
        self, state: Restraint, policy: Policy, slopes: Float[Array, "M m"], batch: Probes
    ) -> tuple[Restraint, Params]:
        inputs = jnp.pad(policy.scaler(batch.states.obs), ((0, 0), (1, 0)), constant_values=1)

        def loss(params: Params) -> tuple[Array, tuple[Array, Array]]:
            shift, log_scale = jnp.split(
                jax.vmap(_model(policy).apply, (None, 0))(params, inputs), 2, 1
            )
            center, std = (
                state.mean + batch.spread * shift,
                batch.spread * (jnp.exp(log_scale) + 0.01),
            )
            z = (batch.action[0] - center) / std
            return jnp.mean(z**2 / 2 + jnp.log(std)), (center, std)

        gradient, (center, std) = jax.grad(loss, has_aux=True)(state.params)
        updates, optimizer = _OPTIMIZER.update(gradient, state.optimizer)
        features = batch.states.features
        means, pull = jax.vjp(lambda theta: policy.with_theta(theta).means(features), policy.theta)
        z = (means - center) / std
        strength = 2 * (jnp.abs(slopes) + jnp.abs(slopes).mean(0))
        force = -jnp.sign(z) * jnp.clip(jnp.abs(z) - self.deviations, 0, 1) * strength
        fitted = Restraint(optax.apply_updates(state.params, updates), optimizer, state.mean)
        return fitted, pull(force / len(force))[0]
