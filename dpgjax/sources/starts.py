"""A pool of start states, so that no step has to compute a reset."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from dpgjax.core.trees import Key, Tree, in_any_run, select
from dpgjax.envs.interface import Simulated


class Lanes(NamedTuple):
    """Simulator states, and what is seen of them: observations, perhaps with their features."""

    seen: Tree
    state: Tree


def fresh_lanes(env: Simulated, key: Key, count: int) -> Lanes:
    return Lanes(*jax.vmap(env.reset)(jax.random.split(key, count)))


class Starts(NamedTuple):
    pool: Lanes
    used: Array

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.pool)[0])

    def restocked(self, env: Simulated, key: Key, due: Bool[Array, ""]) -> Self:
        """Redraw the pool once it is half used, so that resets cost what the episodes need."""
        wanted = due & (2 * self.used >= self.size)

        def redraw() -> Tree:
            return select(wanted, type(self)(fresh_lanes(env, key, self.size), jnp.zeros(())), self)

        return jax.lax.cond(in_any_run(wanted), redraw, lambda: self)

    def restart(
        self, lanes: Lanes, ended: Bool[Array, " M"], turn: Int[Array, ""]
    ) -> tuple[Self, Lanes]:
        # A window that jumps about the pool, so that a lane seldom meets the same start twice.
        places = self.size - len(ended) + 1
        first = (turn.astype(jnp.uint32) * jnp.uint32(2654435761) >> 8) % places
        starts = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, len(ended)), self.pool
        )
        return self._replace(used=self.used + ended.sum()), select(ended, starts, lanes)
