"""Observations as flat vectors, and actions in unit coordinates."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from dpgjax.core.trees import Tree, named_leaves, pytree
from dpgjax.errors import InputError

# gymnax writes "no bound" as the largest float32.
UNBOUNDED = 1e30


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shapes of one raw observation (by leaf name; "" for a plain array) and one action."""

    obs: tuple[tuple[str, tuple[int, ...]], ...]
    action: tuple[int, ...]

    @classmethod
    def of(cls, obs: Tree, action_shape: Any) -> Self:
        shapes = {name: tuple(leaf.shape) for name, leaf in named_leaves(obs).items()}
        return cls(tuple(sorted(shapes.items())), tuple(action_shape))

    @classmethod
    def from_lists(cls, obs: Any, action: Any) -> Self:
        return cls(tuple((name, tuple(shape)) for name, shape in obs), tuple(action))

    def fits(self, other: "Layout") -> bool:
        """Whether flat observations and actions mean the same under both."""
        sizes = (self.obs_size, self.action_size) == (other.obs_size, other.action_size)
        return sizes and self._entries == other._entries

    @property
    def _entries(self) -> list[tuple[str, int]]:
        """Names and sizes, where there are several entries to be confused."""
        return [(name, math.prod(shape)) for name, shape in self.obs] if self.obs[1:] else []

    def __str__(self) -> str:
        obs = ", ".join(f"{name} {shape}".strip() for name, shape in self.obs)
        return f"observations {obs} and actions {self.action}"

    @property
    def obs_size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.obs)

    @property
    def action_size(self) -> int:
        return math.prod(self.action)

    def flatten(self, obs: Tree) -> jax.Array:
        """One raw observation, or a batch of them, as floats of shape [..., obs_size]."""
        leaves = {"": obs} if self.obs[0][0] == "" else named_leaves(_lists_as_arrays(obs, self))
        parts = []
        for name, shape in self.obs:
            if name not in leaves:
                raise InputError(f"the observation has no entry {name!r}")
            leaf = jnp.asarray(leaves[name], float)
            batch_rank = leaf.ndim - len(shape)
            if batch_rank < 0 or leaf.shape[batch_rank:] != shape:
                raise InputError(f"observation {name} has shape {leaf.shape}; expected {shape}")
            parts.append(leaf.reshape((*leaf.shape[:batch_rank], math.prod(shape))))
        return jnp.concatenate(parts, axis=-1)

    def unflatten(self, flat: Tree) -> Tree:
        """The inverse of `flatten`: an array, or a dict by leaf name."""
        ends = itertools.accumulate(math.prod(shape) for _, shape in self.obs)
        leaves = {
            name: flat[..., end - math.prod(shape) : end].reshape(flat.shape[:-1] + shape)
            for (name, shape), end in zip(self.obs, ends, strict=True)
        }
        return leaves.get("", leaves)


def _lists_as_arrays(obs: Tree, layout: Layout, prefix: str = "") -> Tree:
    """Lets people write {"position": [0.1, 0.2]}, where JAX would see two leaves."""
    if not isinstance(obs, Mapping):
        return obs
    names = dict(layout.obs)
    return {
        key: jnp.asarray(value)
        if f"{prefix}{key}" in names
        else _lists_as_arrays(value, layout, f"{prefix}{key}.")
        for key, value in obs.items()
    }


@pytree
class Box:
    """Bounds for each dimension. Unit coordinates map a bounded dimension onto [-1, 1]."""

    low: jax.Array
    high: jax.Array

    @classmethod
    def of(cls, low: Any, high: Any, shape: tuple[int, ...]) -> Self:
        def flat(bound: Any) -> jax.Array:
            bound = jnp.asarray(bound, float)
            if bound.size == math.prod(shape):
                return bound.ravel()
            return jnp.broadcast_to(bound, shape).ravel()

        return cls(flat(low), flat(high))

    @property
    def bounded(self) -> jax.Array:
        return (self.low > -UNBOUNDED) & (self.high < UNBOUNDED)

    def center_and_radius(self) -> tuple[jax.Array, jax.Array]:
        low = jnp.where(self.bounded, self.low, -1.0)
        high = jnp.where(self.bounded, self.high, 1.0)
        # With one bound only, start a unit inside it: beyond it no probe changes anything.
        inside = jnp.clip(0.0, self.low + 1, self.high - 1)
        radius = jnp.where(high > low, (high - low) / 2, 1.0)
        return jnp.where(self.bounded, (low + high) / 2, inside), radius

    def from_unit(self, unit: jax.Array) -> jax.Array:
        center, radius = self.center_and_radius()
        return self.clip(center + radius * unit)

    def clip(self, value: jax.Array) -> jax.Array:
        # Not jnp.clip: on a CPU that may turn a NaN into a bound, and hide a divergence.
        return jnp.where(value < self.low, self.low, jnp.where(value > self.high, self.high, value))

    def to_unit(self, value: jax.Array) -> jax.Array:
        center, radius = self.center_and_radius()
        return (value - center) / radius
