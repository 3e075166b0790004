"""The compatible critic: Q(s, a) = (a - μ(s))ᵀ∇μ(s)ᵀw + V(s) + curvature."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Shaped

from dpgjax.core.transitions import Probes, States
from dpgjax.core.trees import Key, Number, pytree, replace, static
from dpgjax.core.updates import CriticValues, Params
from dpgjax.errors import InputError
from dpgjax.models.features import Encoder, FeatureMaker
from dpgjax.models.networks import Model
from dpgjax.models.policies import Explorer, Policy
from dpgjax.models.scaling import Scales, Units
from dpgjax.plugins import blamed_on

type Actions = Float[Array, "P M m"]
type Advantage = Callable[[Policy, Params, States, Actions], Float[Array, "P M"]]
type Terms = tuple[CriticValues, CriticValues, Array, Array]


class Weights(NamedTuple):
    """The critic's parameters. `advantage` is the paper's w, and is shaped like theta."""

    advantage: Params
    baseline: Params | None
    curvature: Array | None  # the upper triangle of a matrix
    spread: Array | None  # stochastic-ac: the score features of the log standard deviation


def action_slopes(
    policy: Policy, w: Params, features: Shaped[Array, "M k"]
) -> tuple[Float[Array, "M m"], Float[Array, "M m"]]:
    """μ(s), and the critic's action gradient ∇μ(s)ᵀw."""
    return jax.jvp(lambda theta: policy.with_theta(theta).means(features), (policy.theta,), (w,))


def centered(policy: Policy, w: Params, states: States, actions: Actions) -> Array:
    """φ = ∇μ(s) (a - μ(s))."""
    means, slopes = action_slopes(policy, w, states.features)
    return jnp.sum((actions - means) * slopes, axis=-1)


def uncentered(policy: Policy, w: Params, states: States, actions: Actions) -> Array:
    """φ = ∇μ(s) a."""
    return jnp.sum(actions * action_slopes(policy, w, states.features)[1], axis=-1)


@dataclasses.dataclass(frozen=True)
class OwnAdvantage:
    phi: Callable[[Array, Array], Array]

    def __call__(self, policy: Policy, w: Params, states: States, actions: Actions) -> Array:
        flat = ravel_pytree(w)[0]
        with blamed_on("critic.advantage"):
            features = jax.vmap(jax.vmap(self.phi), (None, 0))(policy.scaler(states.obs), actions)
        if features.shape[2:] != flat.shape:
            raise InputError(
                f"critic.advantage: phi has shape {features.shape[2:]}, "
                f"but theta has {flat.size} entries"
            )
        return features @ flat


@pytree
class Critic:
    """Everything about Q but its weights. Its values are in `units`."""

    encoder: Encoder | None
    units: Units
    baseline: Model | None = static()
    advantage: Advantage = static()

    def encode(self, policy: Policy, obs: Float[Array, "*rows n"]) -> States:
        return Explorer(policy, None, self.encoder).encode(obs)

    def terms(self, policy: Policy, batch: Probes) -> Terms:
        """(q, q_next, reward, discount), as the update rules take them."""
        return (
            self.q(policy, batch.states, batch.action, batch.spread),
            self.q(policy, batch.next_states, batch.next_action, batch.spread),
            self.units.reward(batch.reward, batch.discount).ravel(),
            batch.discount.ravel(),
        )

    def recentered(self, td_errors: Array, discount: Array, share: Number) -> Self:
        """TD learns V's constant 1 / (1 - γ) times slower than the rest, which bend to make up.

        So the offset takes its own TD step, that much larger. The fixed point stays where it is.
        """
        scale, offset = self.units.value_scale, self.units.value_offset
        step = share * scale * jnp.sum(td_errors) / jnp.sum(1 - discount)
        return replace(self, units=Units(scale, offset + step))

    def q(
        self, policy: Policy, states: States, actions: Actions | None, spread: Float[Array, " m"]
    ) -> CriticValues:
        """Q as a function of the weights, flattened. With no `actions` it is Q(s, μ(s))."""
        states = jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[-1]), states)
        if actions is None and self.advantage is centered:
            return lambda w: self.heads(w, states)[:, 0]
        means = policy.means(states.features)
        tried = means[None] if actions is None else actions
        z = (tried - means) / spread

        def values(w: Weights) -> Array:
            heads = self.heads(w, states)
            total = heads[:, 0] + self.advantage(policy, w.advantage, states, tried)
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

    def heads(self, w: Weights, states: States) -> Float[Array, "M heads"]:
        """V(s) in column 0, then the state-dependent curvature of each action, if any."""
        if self.baseline is None:
            return jnp.zeros((len(states.obs), 1))
        return jax.vmap(self.baseline.apply, (None, 0))(w.baseline, baseline_inputs(states))


def baseline_inputs(states: States) -> Array:
    return states.features if states.baseline_features is None else states.baseline_features


@pytree
class CriticMaker:
    features: FeatureMaker | None  # V's own; None if it shares the actor's
    baseline: Callable[[int, int], Model] | None
    advantage: Advantage = static()
    curved: bool = static()
    curved_by_state: bool = static()

    def __call__(self, key: Key, policy: Policy, scales: Scales) -> tuple[Critic, Weights]:
        feature_key, model_key = jax.random.split(key)
        visited, region = scales.in_units_of(policy.scaler)
        encoder = self.features(feature_key, visited, region) if self.features else None
        inputs, actions = encoder or policy.encoder, policy.layout.action_size
        heads = 1 + actions * self.curved_by_state
        baseline = self.baseline(inputs.size, heads) if self.baseline else None
        weights = Weights(
            advantage=jax.tree.map(jnp.zeros_like, policy.theta),
            baseline=baseline and baseline.init(model_key, inputs(visited[0])),
            curvature=jnp.zeros(actions * (actions + 1) // 2) if self.curved else None,
            spread=None,
        )
        critic = Critic(encoder, scales.units, baseline, self.advantage)
        if isinstance(self.advantage, OwnAdvantage):  # to fail now, if at all
            states = critic.encode(policy, scales.visited[:1])
            self.advantage(policy, policy.theta, states, jnp.zeros((1, 1, actions)))
        return critic, weights
