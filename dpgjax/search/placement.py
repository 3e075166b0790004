"""Many runs on many devices. Arrays are [tiles, devices x width, ...], sharded on the second axis.

Each device works through its tiles in turn and vmaps over a tile's width. A CPU wants tiles that
fit its cache, and an accelerator one tile as wide as its memory allows.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from dpgjax.core.trees import Tree, take
from dpgjax.machine import memory_bytes
from dpgjax.search.hosts import highest

CACHE_BYTES = 2**18
CPU_RUNS_PER_DEVICE = 128
ACCELERATOR_RUNS_PER_DEVICE = 2**16


def _usable_bytes() -> int:
    """A device's share of the memory, with room for copies. The same on every host."""
    sharers = jax.local_device_count() if jax.default_backend() == "cpu" else 1
    return -highest(-(memory_bytes() >> 20))[0] * 2**20 // (2 * sharers)


def batch_size(runs: int, state_bytes: int) -> int:
    """How many runs to hold at once. The rest wait their turn, so that memory stays flat."""
    limit = CPU_RUNS_PER_DEVICE if jax.default_backend() == "cpu" else ACCELERATOR_RUNS_PER_DEVICE
    per_device = max(1, min(limit, _usable_bytes() // (8 * state_bytes)))
    return math.ceil(runs / math.ceil(runs / (per_device * jax.device_count())))


@dataclasses.dataclass(frozen=True)
class Placement:
    mesh: Mesh
    tiles: int
    width: int

    @classmethod
    def choose(cls, runs: int, working_bytes: int) -> Self:
        devices, fits = jax.devices(), _usable_bytes() // working_bytes
        if jax.process_count() == 1:  # with several hosts, each must hold a part
            devices = devices[: min(runs, max(1, fits * len(devices)))]
        per_device = math.ceil(runs / len(devices))
        widest = CACHE_BYTES // working_bytes if jax.default_backend() == "cpu" else fits
        tiles = math.ceil(per_device / max(1, widest))
        return cls(Mesh(np.array(devices), ("runs",)), tiles, math.ceil(per_device / tiles))

    @property
    def lanes(self) -> int:
        return self.mesh.size * self.width

    def _sharding(self, spec: P) -> NamedSharding:
        return NamedSharding(self.mesh, spec)

    def spec(self, one_run: Tree) -> Tree:
        """The shapes that `scatter` gives to the arrays of one run."""
        sharding = self._sharding(P(None, "runs"))
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(
                (self.tiles, self.lanes, *leaf.shape), leaf.dtype, sharding=sharding
            ),
            one_run,
        )

    def replicate(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: self._put(leaf, P()), tree)

    def scatter(self, tree: Tree) -> Tree:
        """Host arrays [runs, ...] onto the devices. Spare places repeat the first runs."""

        def place(leaf: np.ndarray) -> jax.Array:
            padded = np.resize(leaf, (self.tiles, self.lanes, *leaf.shape[1:]))
            return self._put(padded, P(None, "runs"))

        return jax.tree.map(place, tree)

    def _put(self, array: Any, spec: P) -> jax.Array:
        if jax.process_count() == 1:
            return jax.device_put(array, self._sharding(spec))
        host = np.asarray(array)
        return jax.make_array_from_callback(host.shape, self._sharding(spec), host.__getitem__)

    def gather(self, tree: Tree, runs: int) -> Tree:
        """The inverse of `scatter`, on every host."""
        if jax.process_count() > 1:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        places = self.tiles * self.lanes
        # Copied, because on a CPU the arrays would share memory that the next call reuses.
        return jax.tree.map(
            lambda leaf: leaf.reshape(places, *leaf.shape[2:])[:runs].copy(), jax.device_get(tree)
        )

    def over_runs(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function(shared, own, carry)` for one run, as `(runs, shared, own, carry)` for all.

        It returns (carry, outputs). Tiles that hold none of the `runs` are skipped.
        """

        def one_tile(shared: Tree, tile: Tree) -> Tree:
            if self.width == 1:  # a vmap would turn each branch into a select
                return take(function(shared, *take(tile, 0)), None)
            return jax.vmap(function, (None, 0, 0))(shared, *tile)

        def all_tiles(runs: jax.Array, shared: Tree, own: Tree, carry: Tree) -> Tree:
            if self.tiles == 1:
                return take(one_tile(shared, take((own, carry), 0)), None)
            tile_function = jax.jit(one_tile)
            shapes = tile_function.eval_shape(shared, take((own, carry), 0))
            results = jax.tree.map(lambda x: jnp.zeros((self.tiles, *x.shape), x.dtype), shapes)

            def update(index: jax.Array, results: Tree) -> Tree:
                held = None if carry is None else results[0]
                tile = tile_function(shared, take((own, held), index))
                return jax.tree.map(lambda whole, part: whole.at[index].set(part), results, tile)

            start = results if carry is None else (carry, results[1])
            return jax.lax.fori_loop(0, -(-runs // self.lanes), update, start)

        if self.mesh.size == 1:
            return all_tiles
        split = P(None, "runs")
        return jax.shard_map(
            all_tiles,
            mesh=self.mesh,
            in_specs=(P(), P(), split, split),
            out_specs=split,
            check_vma=False,
        )
