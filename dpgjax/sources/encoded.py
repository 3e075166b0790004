"""Shows any source's plain batches to the compatible critic, as one probe of each state."""

import jax.numpy as jnp
from jaxtyping import Array

from dpgjax.core.spaces import Box
from dpgjax.core.transitions import Batch, Probes, Transition
from dpgjax.core.trees import Key, Tree, pytree, static
from dpgjax.envs.interface import Spaces
from dpgjax.models.policies import Explorer
from dpgjax.sources.protocol import Source


@pytree
class Encoded(Source):
    """Its state is the inner source's, and the spread of the actions if they are logged."""

    inner: Source
    is_logged: bool = static()

    @property
    def spaces(self) -> Spaces:
        return self.inner.spaces

    def env_steps(self, iterations: Tree) -> Tree:
        return self.inner.env_steps(iterations)

    def warm_up(self, key: Key, bounds: Box) -> tuple[Transition | None, Tree]:
        rows, warmed = self.inner.warm_up(key, bounds)
        assert rows is not None
        spread = jnp.maximum(bounds.to_unit(rows.action).std(axis=0), 1e-6)
        return rows, (warmed, spread if self.is_logged else None)

    def init(self, key: Key, explorer: Explorer, warmed: Tree) -> Tree:
        return {"inner": self.inner.init(key, explorer, warmed[0]), "spread": warmed[1]}

    def open(
        self, key: Key, state: Tree, explorer: Explorer, due: Array
    ) -> tuple[Tree, Transition | None]:
        inner, fresh = self.inner.open(key, state["inner"], explorer, due)
        return state | {"inner": inner}, fresh

    def draw(self, key: Key) -> Tree:
        return self.inner.draw(key)

    def sample(
        self, draws: Tree, state: Tree, explorer: Explorer, iteration: Array
    ) -> tuple[Tree, Probes]:
        inner, batch = self.inner.sample(draws, state["inner"], explorer, iteration)
        assert isinstance(batch, Batch)
        states = explorer.encode(batch.obs)
        return state | {"inner": inner}, Probes(
            states=states,
            action=batch.action[None],
            reward=batch.reward[None],
            discount=batch.discount[None],
            next_states=explorer.encode(batch.next_obs[None]),
            next_action=None,
            actor_states=states,
            spread=state["spread"] if self.is_logged else explorer.noise,
        )

    def close(self, state: Tree) -> Tree:
        return state | {"inner": self.inner.close(state["inner"])}
