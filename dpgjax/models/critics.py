"""The compatible critic: Q(s, a) = (a - μ(s))ᵀ∇μ(s)ᵀw + V(s) + curvature."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from dpgjax.config.settings import Settings
from dpgjax.core.trees import pytree, static
from dpgjax.core.updates import CriticValues, Params
from dpgjax.errors import InputError
from dpgjax.models.features import Encoder, build_encoder
from dpgjax.models.networks import MLP, Linear, Model
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import Scales
from dpgjax.plugins import blamed_on, resolve


class Weights(NamedTuple):
    """The critic's parameters. The actor reads `advantage` alone, which is shaped like theta."""

    advantage: Params
    baseline: Params | None
    curvature: jax.Array | None  # the upper triangle of a matrix
    spread: jax.Array | None  # stochastic-ac: the score features of the log standard deviation


class States(NamedTuple):
    """Flat observations with their codes. `baseline_code` is None if V shares the actor's."""

    obs: jax.Array
    code: jax.Array
    baseline_code: jax.Array | None


@pytree
class Critic:
    """Everything about Q but its weights. Values are in units of `reward_scale`."""

    encoder: Encoder | None
    reward_scale: jax.Array
    value_offset: jax.Array
    baseline: Model | None = static()
    advantage: Any = static()

    def encode(self, policy: Policy, obs: jax.Array) -> States:
        """For observations with any leading axes."""
        flat = obs.reshape(-1, obs.shape[-1])

        def codes(encoder: Encoder) -> jax.Array:
            code = jax.vmap(encoder)(policy.scaler(flat))
            return code.reshape(obs.shape[:-1] + code.shape[1:])

        return States(obs, codes(policy.encoder), codes(self.encoder) if self.encoder else None)

    def scaled_reward(self, reward: jax.Array, discount: jax.Array) -> jax.Array:
        # Offsetting values, and not rewards, leaves the worth of ending an episode unchanged.
        return (reward - (1 - discount) * self.value_offset) * (1 / self.reward_scale)

    def centered(self, td_errors: jax.Array, discount: jax.Array, share: Any) -> Self:
        """TD learns V's constant 1 / (1 - γ) times slower than the rest, which bend to make up.

        So the offset takes its own TD step, that much larger. The fixed point stays where it is.
        """
        step = share * self.reward_scale * jnp.sum(td_errors) / jnp.sum(1 - discount)
        return dataclasses.replace(self, value_offset=self.value_offset + step)

    def q(
        self, policy: Policy, states: States, offsets: jax.Array | None, spread: jax.Array
    ) -> CriticValues:
        """Q at a = μ(s) + offsets, flattened. `offsets` is [probes, states, m], or None for μ."""
        states = jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[-1]), states)
        if offsets is None and self.advantage != "centered":
            offsets = jnp.zeros((1, len(states.obs), policy.layout.action_size))

        def values(w: Weights) -> jax.Array:
            heads = self.heads(w, states)
            if offsets is None:
                return heads[:, 0]
            total = heads[:, 0] + self._advantages(policy, w.advantage, states, offsets)
            z = offsets / spread
            if w.curvature is not None:
                size = z.shape[-1]
                upper = jnp.zeros((size, size)).at[jnp.triu_indices(size)].set(w.curvature)
                total += jnp.sum(z @ upper * z, axis=-1) / size
            if heads.shape[1] > 1:
                total += jnp.mean(heads[:, 1:] * z**2, axis=-1)
            if w.spread is not None:
                total += jnp.mean(w.spread * (z**2 - 1), axis=-1)
            return total.ravel()

        return values

    def heads(self, w: Weights, states: States) -> jax.Array:
        """V(s) in column 0, then the state-dependent curvature of each action, if any."""
        if self.baseline is None:
            return jnp.zeros((len(states.obs), 1))
        code = states.code if states.baseline_code is None else states.baseline_code
        return jax.vmap(self.baseline.apply, (None, 0))(w.baseline, code)

    def _advantages(
        self, policy: Policy, w: Params, states: States, offsets: jax.Array
    ) -> jax.Array:
        actions, slopes = action_slopes(policy, w, states.code)
        if self.advantage == "centered":
            return jnp.sum(offsets * slopes, axis=-1)
        if self.advantage == "uncentered":
            return jnp.sum((actions + offsets) * slopes, axis=-1)
        phi = jax.vmap(jax.vmap(self.advantage), (None, 0))
        return phi(policy.scaler(states.obs), actions + offsets) @ ravel_pytree(w)[0]


def action_slopes(policy: Policy, w: Params, codes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """μ(s), and the critic's action gradient ∇μ(s)ᵀw."""
    act = jax.vmap(policy.mu, (None, 0))
    return jax.jvp(lambda theta: act(theta, codes), (policy.theta,), (w,))


def build_critic(
    settings: Settings, key: jax.Array, policy: Policy, scales: Scales
) -> tuple[Critic, Weights]:
    feature_key, model_key = jax.random.split(key)
    visited, region = scales.in_units_of(policy.scaler)
    spec = settings.baseline_features
    encoder = None if spec is None else build_encoder(spec, feature_key, visited, region)
    source = encoder or policy.encoder
    actions = policy.layout.action_size
    heads = 1 + actions * (settings.curvature == "state")
    models: dict[str, Model] = {
        "linear": Linear(source.size, heads),
        "mlp": MLP(settings.critic.hidden, heads),
    }
    baseline = models.get(settings.baseline)
    pairs = actions * (actions + 1) // 2
    weights = Weights(
        advantage=jax.tree.map(jnp.zeros_like, policy.theta),
        baseline=baseline and baseline.init(model_key, source(visited[0])),
        curvature=None if settings.curvature == "none" else jnp.zeros(pairs),
        spread=jnp.zeros(actions) if settings.algorithm == "stochastic-ac" else None,
    )
    advantage = settings.critic.advantage
    if advantage not in ("centered", "uncentered"):
        advantage = _checked_phi(resolve(advantage, "critic.advantage"), policy, visited[0])
    return Critic(encoder, scales.reward_scale, scales.value_offset, baseline, advantage), weights


def _checked_phi(phi: Any, policy: Policy, obs: jax.Array) -> Any:
    size = sum(leaf.size for leaf in jax.tree.leaves(policy.theta))
    with blamed_on("critic.advantage"):
        shape = jax.eval_shape(phi, obs, jnp.zeros(policy.layout.action_size)).shape
    if shape != (size,):
        raise InputError(f"critic.advantage: phi has shape {shape}, but theta has {size} entries")
    return phi
