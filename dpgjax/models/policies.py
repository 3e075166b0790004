"""A policy with everything that it needs to act: scaling, features, network and bounds."""

import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from dpgjax.core.spaces import Box, Layout
from dpgjax.core.transitions import States
from dpgjax.core.trees import Key, Number, Tree, pytree, replace, static
from dpgjax.core.updates import Params
from dpgjax.errors import InputError
from dpgjax.models.features import Encoder, FeatureMaker
from dpgjax.models.memory import Memory
from dpgjax.models.networks import MLP, Linear, Model
from dpgjax.models.scaling import Scaler, Scales
from dpgjax.plugins import blamed_on


@pytree
class Policy:
    """Call it on one raw observation, or a batch, for actions in the env's own units."""

    theta: Params
    scaler: Scaler
    encoder: Encoder
    bounds: Box
    model: Model = static()
    layout: Layout = static()
    squash: bool = static()
    memory: Memory | None = None
    limits: Box | None = None  # narrower bounds than those that it was trained in

    # By identity, so that it can be given to `jax.jit` as a function.
    __hash__ = object.__hash__

    def __call__(self, obs: Tree) -> Array:
        if self.memory is not None:
            raise InputError(
                "this policy has memory. Start with carry = policy.initial_carry(), "
                "then call carry, action = policy.step(carry, obs)"
            )
        return self.step(self.initial_carry(), obs)[1]

    def initial_carry(self) -> Float[Array, " c"]:
        """What `step` takes at the start of an episode. It is empty if there is no memory."""
        return jnp.zeros(self.memory.carry_size if self.memory else 0, self.scaler.shift.dtype)

    def step(self, carry: Float[Array, "*rows c"], obs: Tree) -> tuple[Array, Array]:
        """(the next carry, the action), for one raw observation or a batch."""
        flat = self.layout.flatten(obs)
        rows, size = flat.shape[:-1], jnp.shape(carry)[-1]
        carry = jnp.broadcast_to(carry, (*rows, size)).reshape(math.prod(rows), size)
        carry, actions = self.step_rows(carry, flat.reshape(-1, flat.shape[-1]))
        return carry.reshape(*rows, size), actions.reshape(rows + self.layout.action)

    @jax.jit
    def step_rows(
        self, carry: Float[Array, "M c"], obs: Float[Array, "M n"]
    ) -> tuple[Array, Array]:
        return jax.vmap(self.step_flat)(carry, obs)

    def step_flat(self, carry: Float[Array, " c"], obs: Float[Array, " n"]) -> tuple[Array, Array]:
        if self.memory is None:
            return carry, self.act(obs)
        action = self.act(self.memory.inputs(carry, obs))
        return self.memory.stored(carry, obs, action), action

    def act(self, inputs: Float[Array, " n"]) -> Float[Array, " m"]:
        """From the flat observation, with what memory adds, to an action in the env's units."""
        action = self.bounds.from_unit(self.mu(self.theta, self.encode(inputs)))
        action = action if self.memory is None else self.memory.limited(inputs, action)
        return action if self.limits is None else self.limits.clip(action)

    def __repr__(self) -> str:
        weights = sum(math.prod(jnp.shape(leaf)) for leaf in jax.tree.leaves(self.theta))
        kind = type(self.model).__name__ + " with memory" * (self.memory is not None)
        return f"Policy({kind}, {weights:,} weights, for {self.layout})"

    def encode(self, obs: Float[Array, " n"]) -> Shaped[Array, " k"]:
        return self.encoder(self.scaler(obs))

    def output(self, theta: Params, features: Shaped[Array, " k"]) -> Float[Array, " m"]:
        """The network's output, before any squashing."""
        return jnp.ravel(self.model.apply(theta, features))

    def squashed(self, output: Float[Array, "*rows m"]) -> Float[Array, "*rows m"]:
        return jnp.where(self.bounds.bounded, jnp.tanh(output), output) if self.squash else output

    def mu(self, theta: Params, features: Shaped[Array, " k"]) -> Float[Array, " m"]:
        """The paper's μ_θ, from features to an action in unit coordinates."""
        return self.squashed(self.output(theta, features))

    def outputs(self, features: Shaped[Array, "M k"]) -> Float[Array, "M m"]:
        return jax.vmap(self.output, (None, 0))(self.theta, features)

    def means(self, features: Shaped[Array, "M k"]) -> Float[Array, "M m"]:
        return self.squashed(self.outputs(features))

    def actions(self, obs: Float[Array, "M n"]) -> Float[Array, "M m"]:
        """μ of flat observations, in unit coordinates."""
        return self.means(jax.vmap(self.encode)(obs))

    def with_theta(self, theta: Params) -> Self:
        return replace(self, theta=theta)


@pytree
class Explorer:
    """All that a source needs to know of an agent."""

    policy: Policy
    noise: Tree = None  # σ for each action, where the agent, and not the source, sets it
    baseline_encoder: Encoder | None = None

    def encode(self, obs: Float[Array, "*rows n"]) -> States:
        flat = self.policy.scaler(obs.reshape(-1, obs.shape[-1]))

        def through(encoder: Encoder) -> Array:
            features = jax.vmap(encoder)(flat)
            return features.reshape(obs.shape[:-1] + features.shape[1:])

        second = self.baseline_encoder
        return States(obs, through(self.policy.encoder), through(second) if second else None)


@pytree
class PolicyMaker:
    """Makes the untrained policy, once the warm-up has shown where its features should go."""

    features: FeatureMaker
    network: Callable[[int, int], Model]  # from the numbers of inputs and outputs
    init_scale: Number | None
    memory: Memory | None
    squash: bool = static()

    def __call__(self, key: Key, layout: Layout, bounds: Box, scales: Scales) -> Policy:
        feature_key, model_key = jax.random.split(key)
        visited, region = scales.in_units_of(scales.scaler)
        encoder = self.features(feature_key, visited, region)
        model, features = self.network(encoder.size, layout.action_size), encoder(visited[0])
        with blamed_on(f"actor.policy, given {encoder.size} inputs"):
            theta = model.init(model_key, features)
            output = jax.eval_shape(model.apply, theta, features)
        if output.size != layout.action_size:
            raise InputError(
                f"actor.policy: it gives shape {output.shape}, "
                f"but actions have shape {layout.action}"
            )
        if self.init_scale is not None and isinstance(model, Linear | MLP):
            theta = model.randomized(theta, jax.random.fold_in(key, 2), self.init_scale)
        return Policy(
            theta, scales.scaler, encoder, bounds, model, layout, self.squash, self.memory
        )
