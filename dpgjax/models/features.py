"""Encodings of one scaled observation: polynomial, RBF, Fourier, tiles, or the user's."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.config.settings import FEATURE_KINDS, Features
from dpgjax.core.spaces import Box
from dpgjax.core.trees import pytree, static
from dpgjax.errors import InputError
from dpgjax.plugins import blamed_on, resolve

MAX_FEATURES = 2**24
MAX_MONOMIALS = 100_000
MAX_RBFS = 2**14


class Encoder(Protocol):
    """Maps an observation to a code: a feature vector, or the indices of the active features."""

    @property
    def size(self) -> int: ...

    def __call__(self, obs: jax.Array) -> jax.Array: ...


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
    if len(vector) > 32:
        return vector[indices]
    if len(vector) <= 6:  # selects fuse, whereas a matrix kernel splits the loop into tasks
        return sum(jnp.where(indices == i, vector[i], 0) for i in range(len(vector)))  # type: ignore[return-value]
    one_hot = np.eye(len(vector), dtype=vector.dtype)[:, indices]
    return jnp.dot(vector, one_hot, precision="highest")  # faster than a gather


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
        return math.sqrt(2 / self.size) * jnp.cos(obs @ self.frequencies + self.phases)


@pytree
class Tiles:
    """Tile coding over a box. The code holds one active index for each tiling."""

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


def needs_states(spec: Features) -> bool:
    return spec.kind in ("rbf", "tile")


def build_encoder(spec: Features, key: jax.Array, visited: jax.Array, box: Box) -> Encoder:
    """`visited` holds scaled states [n, inputs], and `box` the region to cover."""
    inputs = visited.shape[-1]
    if spec.kind not in FEATURE_KINDS:
        function = resolve(spec.kind, "features.kind")
        with blamed_on("features.kind"):
            return OwnFeatures(function, jax.eval_shape(OwnFeatures(function, 0), visited[0]).size)
    _check_size(spec, inputs)
    if spec.kind in ("identity", "polynomial"):
        return Polynomial(inputs, 1 if spec.kind == "identity" else spec.degree, spec.bias)
    if spec.kind == "tile":
        return Tiles(box.low, (spec.bins - 1) / (box.high - box.low), spec.tilings, spec.bins)
    if spec.kind == "fourier":
        normal = jax.random.normal(key, (inputs, spec.count))
        return Fourier(normal / spec.width, jnp.linspace(0, 2 * jnp.pi, spec.count, endpoint=False))
    if spec.centers == "box":
        visited = box.low + (box.high - box.low) * _even_points(8 * spec.count, inputs)
    centers, spacing = _farthest_points(visited, spec.count)
    unit = RadialBasis(centers, spec.width * spacing, jnp.ones(()))
    some = centers.T[:: max(1, spec.count // 64)]
    mean_square = jnp.sum(jax.vmap(unit)(some) ** 2) / len(some)
    return RadialBasis(centers, unit.width, jax.lax.rsqrt(mean_square))


def _check_size(spec: Features, inputs: int) -> None:
    key, size, limit = {
        "polynomial": ("degree", math.comb(inputs + spec.degree, spec.degree), MAX_MONOMIALS),
        "tile": ("bins", spec.tilings * spec.bins ** min(inputs, 64), MAX_FEATURES),
        "rbf": ("count", spec.count, MAX_RBFS),
    }.get(spec.kind, ("count", 0, MAX_FEATURES))
    if size > limit:
        raise InputError(
            f"features.{key}: over {inputs} observation dimensions this makes more than "
            f"{limit:,} {spec.kind} features, the limit"
        )


def _even_points(count: int, inputs: int) -> np.ndarray:
    """A low-discrepancy sequence in the unit cube, from powers of a generalised golden ratio."""
    ratio = 2.0
    for _ in range(32):
        ratio = (1 + ratio) ** (1 / (inputs + 1))
    return (0.5 + np.outer(np.arange(count), ratio ** -np.arange(1.0, inputs + 1))) % 1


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
