"""Batches from logged transitions, with no simulator."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from dpgjax.core.discount import Discount
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.transitions import Batch, Transition
from dpgjax.core.trees import Key, Tree, pytree, replace, static
from dpgjax.envs.interface import Spaces
from dpgjax.errors import InputError
from dpgjax.models.policies import Explorer
from dpgjax.sources.protocol import Source

WARMUP_ROWS = 8192


class Notes(tuple[str, ...]):
    """What a reader found worth saying. All compare equal, so that they cause no compilation."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Notes)

    def __hash__(self) -> int:
        return 0


@pytree
class Transitions:
    """Flat rows in the env's units. `next_obs` is the true successor, never a new episode's."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    layout: Layout = static()
    notes: Notes = static(default=Notes())

    def action_bounds(self) -> Box:
        return Box(self.action.min(0), self.action.max(0))

    def obs_bounds(self) -> Box:
        return Box.of(-jnp.inf, jnp.inf, (self.layout.obs_size,))

    def arranged(self, order: Sequence[str], layout: Layout) -> Self:
        """For a log whose plain observations hold the entries of `layout`, in this order."""
        places = layout.unflatten(np.arange(layout.obs_size))  # type: ignore[arg-type]
        names = [name for name, _ in layout.obs]
        if sorted(order) != names or self.layout.obs[1:] or self.layout.obs_size != layout.obs_size:
            raise InputError(
                f"data.order: it should list each of {', '.join(names)} once, for a log with "
                f"{layout.obs_size} plain columns. The log has {self.layout}"
            )
        columns = np.argsort(np.concatenate([places[name].ravel() for name in order]))
        layout = replace(layout, action=self.layout.action)
        return replace(
            self, obs=self.obs[:, columns], next_obs=self.next_obs[:, columns], layout=layout
        )


@pytree
class Dataset(Source):
    """Uniform draws from the log stand in for both d_β and ν_β."""

    data: Transitions
    env: Spaces | None  # for its action bounds and its names only
    discount: Discount
    size: int = static()

    @property
    def spaces(self) -> Spaces:
        return self.env or self.data

    def env_steps(self, iterations: Tree) -> Tree:
        return 0 * iterations

    def _rows(self, key: Key, count: int) -> Int[Array, " count"]:
        return jax.random.randint(key, (count,), 0, len(self.data.reward))

    def _at(self, rows: Int[Array, " count"]) -> Transition:
        data = self.data
        columns = (data.obs, data.action, data.reward, data.next_obs, data.terminated)
        return Transition(*(column[rows] for column in columns), jnp.zeros(len(rows), bool))  # type: ignore[call-arg]

    def warm_up(self, key: Key, bounds: Box) -> tuple[Transition, None]:
        return self._at(self._rows(key, WARMUP_ROWS)), None

    def init(self, key: Key, explorer: Explorer, warmed: None) -> None:
        return None

    def draw(self, key: Key) -> Int[Array, " M"]:
        return self._rows(key, self.size)

    def sample(
        self, draws: Int[Array, " M"], state: None, explorer: Explorer, iteration: Array
    ) -> tuple[None, Batch]:
        return None, Batch.of(self._at(draws), explorer.policy.bounds, self.discount(iteration))
