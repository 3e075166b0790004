"""Functions of features, with parameters: linear, MLP, and the user's own."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.trees import Number
from dpgjax.core.updates import Params
from dpgjax.errors import InputError
from dpgjax.plugins import blamed_on


class Model(Protocol):
    """The protocol of a Flax Linen module. `inputs` is one input, not a batch."""

    def init(self, key: jax.Array, inputs: jax.Array) -> Params: ...

    def apply(self, params: Params, inputs: jax.Array) -> jax.Array: ...


@dataclasses.dataclass(frozen=True)
class Linear:
    inputs: int
    outputs: int

    def init(self, key: jax.Array, inputs: jax.Array) -> Params:
        return jnp.zeros((self.outputs, self.inputs))

    def randomized(self, params: Params, key: jax.Array, scale: Number) -> Params:
        return scale / math.sqrt(self.inputs) * jax.random.normal(key, params.shape)

    def apply(self, params: Params, inputs: jax.Array) -> jax.Array:
        if jnp.issubdtype(inputs.dtype, jnp.integer):
            active = params.at[:, inputs].get(mode="promise_in_bounds", wrap_negative_indices=False)
            return active.sum(axis=1) / math.sqrt(len(inputs))
        return params @ inputs


@dataclasses.dataclass(frozen=True)
class MLP:
    """ReLU layers, by default with RMS-normalised pre-activations. The output starts at zero."""

    hidden: tuple[int, ...]
    outputs: int
    normalized: bool = True

    def init(self, key: jax.Array, inputs: jax.Array) -> Params:
        shapes = list(zip((len(inputs), *self.hidden), self.hidden, strict=False))
        # One draw for all layers, because each call to the generator is compiled apart.
        ends = np.cumsum([0, *(rows * columns for rows, columns in shapes)])
        normal = jax.random.normal(key, (ends[-1],))
        layers = [
            {
                "weight": normal[start:end].reshape(shape) / math.sqrt(shape[0]),
                "bias": jnp.zeros(shape[1]),
            }
            for shape, start, end in zip(shapes, ends, ends[1:], strict=False)
        ]
        last = (len(inputs), *self.hidden)[-1]
        return [
            *layers,
            {"weight": jnp.zeros((last, self.outputs)), "bias": jnp.zeros(self.outputs)},
        ]

    def randomized(self, params: Params, key: jax.Array, scale: Number) -> Params:
        last = params[-1]
        weight = Linear(*last["weight"].shape).randomized(last["weight"], key, scale)
        return [*params[:-1], last | {"weight": weight}]

    def last_hidden(self, params: Params, inputs: jax.Array) -> jax.Array:
        for layer in params[:-1]:
            inputs = inputs @ layer["weight"] + layer["bias"]
            if self.normalized:
                inputs *= jax.lax.rsqrt(jnp.mean(inputs**2) + 1e-6)
            inputs = jax.nn.relu(inputs)
        return inputs

    def apply(self, params: Params, inputs: jax.Array) -> jax.Array:
        return self.last_hidden(params, inputs) @ params[-1]["weight"] + params[-1]["bias"]


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """Your own `policy(theta, obs)`, with `theta` or a function `key -> theta` to start from."""

    apply: Callable[[Params, jax.Array], jax.Array]
    theta: Params | Callable[[jax.Array], Params]

    def init(self, key: jax.Array, inputs: jax.Array) -> Params:
        theta = self.theta(key) if callable(self.theta) else self.theta
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), theta)

    @classmethod
    def of(cls, module: Any) -> "Network":
        """From a callable pytree (Equinox, Flax NNX). Its float arrays become theta."""
        leaves, structure = jax.tree.flatten(module)
        trained = [
            index
            for index, leaf in enumerate(leaves)
            if hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
        ]
        if not trained:
            raise InputError(
                "actor.policy: it holds no float arrays to train. "
                "Wrap a function policy(theta, obs) as dpgjax.Network(policy, theta)"
            )

        def apply(theta: Params, obs: jax.Array) -> jax.Array:
            current = dict(enumerate(leaves)) | dict(zip(trained, theta, strict=True))
            return jax.tree.unflatten(structure, current.values())(obs)

        return cls(apply, [leaves[index] for index in trained])


def as_model(module: Any) -> Model:
    return module if hasattr(module, "init") and hasattr(module, "apply") else Network.of(module)


def linear(inputs: int, outputs: int) -> Model:
    return Linear(inputs, outputs)


def mlp(inputs: int, outputs: int, *, hidden: tuple[int, ...], normalized: bool = True) -> Model:
    return MLP(hidden, outputs, normalized)


def ready_made(inputs: int, outputs: int, *, model: Model) -> Model:
    return model


@functools.cache  # one object for each factory, so that compiled programs are found again
def from_factory(inputs: int, outputs: int, *, factory: Callable[[int, int], object]) -> Model:
    with blamed_on(f"actor.policy({inputs}, {outputs})"), jax.ensure_compile_time_eval():
        return as_model(factory(inputs, outputs))
