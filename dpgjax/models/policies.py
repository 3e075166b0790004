"""A policy with everything that it needs to act: scaling, features, network and bounds."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from dpgjax.config.settings import Settings
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import Tree, pytree, static
from dpgjax.core.updates import Params
from dpgjax.errors import InputError
from dpgjax.models.features import Encoder, build_encoder
from dpgjax.models.networks import MLP, Linear, Model, policy_model
from dpgjax.plugins import blamed_on


@pytree
class Scaler:
    shift: jax.Array
    scale: jax.Array

    def __call__(self, obs: jax.Array) -> jax.Array:
        return (obs - self.shift) * (1 / self.scale)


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

    def __call__(self, obs: Tree) -> jax.Array:
        flat = self.layout.flatten(obs)
        actions = _act_on_rows(self, flat.reshape(-1, flat.shape[-1]))
        return actions.reshape(flat.shape[:-1] + self.layout.action)

    def act(self, obs: jax.Array) -> jax.Array:
        """One flat observation to one flat action in the env's units."""
        return self.bounds.from_unit(self.mu(self.theta, self.encode(obs)))

    def encode(self, obs: jax.Array) -> jax.Array:
        return self.encoder(self.scaler(obs))

    def output(self, theta: Params, code: jax.Array) -> jax.Array:
        """The network's output, before any squashing."""
        return jnp.ravel(self.model.apply(theta, code))

    def mu(self, theta: Params, code: jax.Array) -> jax.Array:
        """The paper's μ_θ, from a code to an action in unit coordinates."""
        output = self.output(theta, code)
        return jnp.where(self.bounds.bounded, jnp.tanh(output), output) if self.squash else output

    def means(self, codes: jax.Array) -> jax.Array:
        return jax.vmap(self.mu, (None, 0))(self.theta, codes)

    def with_theta(self, theta: Params) -> Self:
        return dataclasses.replace(self, theta=theta)


@jax.jit
def _act_on_rows(policy: Policy, obs: jax.Array) -> jax.Array:
    return jax.vmap(policy.act)(obs)


def build_policy(
    settings: Settings,
    key: jax.Array,
    layout: Layout,
    bounds: Box,
    scaler: Scaler,
    placement: tuple[jax.Array, Box],
) -> Policy:
    """An untrained policy. `placement` is the scaled states and the region for its features."""
    actor, (visited, region) = settings.actor, placement
    feature_key, model_key = jax.random.split(key)
    spec: Any = actor.features
    if actor.policy not in ("linear", "mlp") and spec.kind == "identity":
        spec = spec.replace({"bias": False})  # the user's network expects the observation alone
    encoder = build_encoder(spec, feature_key, visited, region)
    model = policy_model(actor.policy, actor.hidden, encoder.size, layout.action_size)
    code = encoder(visited[0])
    with blamed_on(f"actor.policy, given {encoder.size} inputs"):
        theta = model.init(model_key, code)
        output = jax.eval_shape(model.apply, theta, code)
    if output.size != layout.action_size:
        raise InputError(
            f"actor.policy: it gives shape {output.shape}, but actions have shape {layout.action}"
        )
    if settings.init_scale is not None and isinstance(model, Linear | MLP):
        theta = model.randomized(theta, jax.random.fold_in(key, 2), settings.init_scale)
    return Policy(theta, scaler, encoder, bounds, model, layout, actor.squash)
