"""Encodings of one scaled observation: polynomial, RBF, Fourier, tiles, or the user's."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpgjax.core.spaces import Box
from dpgjax.core.trees import Key, Number, pytree, static
from dpgjax.errors import InputError
from dpgjax.plugins import blamed_on

MAX_FEATURES = 2**24
MAX_MONOMIALS = 100_000
MAX_RBFS = 2**14


class Encoder(Protocol):
    """Maps an observation to a feature vector, or to the indices of the active features."""

    @property
    def size(self) -> int: ...

    def __call__(self, obs: jax.Array) -> jax.Array: ...


type Visited = Float[Array, "rows n"]  # scaled observations from the warm-up
type FeatureMaker = Callable[[Key, Visited, Box], Encoder]


@functools.cache
def _factors(inputs: int, degree: int, bias: bool) -> np.ndarray:
    """Each monomial as `degree` indices into [1, *obs]."""
    monomials = itertools.combinations_with_replacement(range(inputs + 1), degree)
    return np.array(list(monomials)[0 if bias else 1 :])


@pytree
class Polynomial:
    """All monomials up to a total degree, the constant first. Degree 1 is the identity."""

    inputs: int = static()
    degree: int = static()
    bias: bool = static()

    @property
    def size(self) -> int:
        return math.comb(self.inputs + self.degree, self.degree) - (not self.bias)

    def __call__(self, obs: jax.Array) -> jax.Array:
        padded = jnp.concatenate([jnp.ones(1, obs.dtype), obs])
        if self.degree == 1:
            return padded if self.bias else obs
        columns = _factors(self.inputs, self.degree, self.bias).T
        return functools.reduce(jnp.multiply, [_pick(padded, column) for column in columns])


def _pick(vector: jax.Array, indices: np.ndarray) -> jax.Array:
    if len(vector) * len(indices) > 2**20:  # the matrix below would be too large
        return vector[indices]
    one_hot = np.eye(len(vector), dtype=vector.dtype)[:, indices]
    return jnp.dot(vector, one_hot, precision="highest")  # up to 5 times faster than a gather


@pytree
class RadialBasis:
    """Gaussian bumps exp(-|obs - center|² / 2 width²), times a constant."""

    centers: jax.Array  # [inputs, count]
    width: jax.Array
    height: jax.Array

    @property
    def size(self) -> int:
        return self.centers.shape[-1]

    def __call__(self, obs: jax.Array) -> jax.Array:
        return self.height * jnp.exp(_squared_distances(obs, self.centers) * (-0.5 / self.width**2))


def _squared_distances(point: jax.Array, centers: jax.Array) -> jax.Array:
    if len(point) <= 8:  # unrolled, XLA fuses this and the exp into one pass
        return sum((point[i] - centers[i]) ** 2 for i in range(len(point)))  # type: ignore[return-value]
    cross = jnp.dot(point, centers, precision="highest")
    return point @ point - 2 * cross + jnp.sum(centers**2, axis=0)


@pytree
class Fourier:
    """Random Fourier features of a Gaussian kernel, of about unit norm."""

    frequencies: jax.Array  # [inputs, count]
    phases: jax.Array

    @property
    def size(self) -> int:
        return self.phases.shape[-1]

    def __call__(self, obs: jax.Array) -> jax.Array:
        return math.sqrt(2 / self.size) * _cosine(obs @ self.frequencies + self.phases)


def _cosine(angle: jax.Array) -> jax.Array:
    """To 1e-10 plus rounding. On a CPU, XLA's own is a library call for each number."""
    turns = angle * (0.5 / math.pi)
    square, total = (2 * math.pi * (turns - jnp.floor(turns + 0.5))) ** 2, jnp.zeros_like(angle)
    for power in range(20, -1, -2):
        total = 1 / math.factorial(power) - square * total
    return total


@pytree
class Tiles:
    """Tile coding over a box. It gives one active index for each tiling."""

    low: jax.Array
    cells_per_unit: jax.Array
    tilings: int = static()
    bins: int = static()

    @property
    def size(self) -> int:
        return self.tilings * self.bins ** self.low.shape[-1]

    def __call__(self, obs: jax.Array) -> jax.Array:
        position = jnp.clip((obs - self.low) * self.cells_per_unit, 0, self.bins - 1)
        tiling = np.arange(self.tilings)
        index = jnp.asarray(tiling, jnp.int32)
        for axis in range(len(obs)):
            # Odd multiples, so that the tilings do not all line up along the diagonal.
            shift = tiling * (2 * axis + 1) % self.tilings / self.tilings
            index = index * self.bins + (position[axis] + shift).astype(jnp.int32)
        return index


@pytree
class OwnFeatures:
    function: Callable[[jax.Array], jax.Array] = static()
    size: int = static()

    def __call__(self, obs: jax.Array) -> jax.Array:
        return jnp.asarray(self.function(obs), obs.dtype).ravel()


def polynomial(key: Key, visited: Visited, region: Box, *, degree: int, bias: bool) -> Encoder:
    encoder = Polynomial(visited.shape[-1], degree, bias)
    _check_size("degree", encoder.size, MAX_MONOMIALS, visited)
    return encoder


def tiles(key: Key, visited: Visited, region: Box, *, tilings: int, bins: int) -> Encoder:
    _check_size("bins", tilings * bins ** min(visited.shape[-1], 64), MAX_FEATURES, visited)
    return Tiles(region.low, (bins - 1) / (region.high - region.low), tilings, bins)


def fourier(key: Key, visited: Visited, region: Box, *, count: int, width: Number) -> Encoder:
    normal = jax.random.normal(key, (visited.shape[-1], count))
    return Fourier(normal / width, jnp.linspace(0, 2 * jnp.pi, count, endpoint=False))


def radial_basis(
    key: Key, visited: Visited, region: Box, *, count: int, width: Number, fills_region: bool
) -> Encoder:
    _check_size("count", count, MAX_RBFS, visited)
    if fills_region:
        from scipy.stats import qmc  # slow to import

        points = qmc.Halton(visited.shape[-1], rng=0).random(8 * count)
        visited = region.low + (region.high - region.low) * points
    centers, spacing = _farthest_points(visited, count)
    unit = RadialBasis(centers, width * spacing, jnp.ones(()))
    some = centers.T[:: max(1, count // 64)]
    mean_square = jnp.sum(jax.vmap(unit)(some) ** 2) / len(some)
    return RadialBasis(centers, unit.width, jax.lax.rsqrt(mean_square))


def own_features(
    key: Key, visited: Visited, region: Box, *, function: Callable[[jax.Array], jax.Array]
) -> Encoder:
    with blamed_on("features.kind"):
        return OwnFeatures(function, jax.eval_shape(OwnFeatures(function, 0), visited[0]).size)


def _check_size(key: str, size: int, limit: int, visited: Visited) -> None:
    if size > limit:
        raise InputError(
            f"features.{key}: over {visited.shape[-1]} observation dimensions this makes more "
            f"than {limit:,} features, the limit"
        )


def _farthest_points(points: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """`count` well-spread points as columns, and the gap that the last one filled."""
    points = points[:: max(1, len(points) // (4 * count))]
    columns = points.T

    def add_farthest(distances: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        index = jnp.argmax(distances)
        nearer = jnp.minimum(distances, _squared_distances(points[index], columns))
        return nearer, (points[index], distances[index])

    start = jnp.full(len(points), jnp.finfo(points.dtype).max)
    _, (centers, gaps) = jax.lax.scan(add_farthest, start, length=count)
    # With fewer distinct points than centres, the last gaps are zero.
    gap = jnp.min(jnp.where(gaps[1:] > 1e-6, gaps[1:], jnp.inf))
    return centers.T, jnp.sqrt(jnp.where(jnp.isfinite(gap), gap, 1.0))
