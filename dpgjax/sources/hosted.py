"""The pure side of a host env: its rows are handed in, and its workers act by a compiled policy."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpgjax.core.spaces import Box
from dpgjax.core.transitions import BLOCK, Batch, Transition
from dpgjax.core.trees import Key, Tree, pytree, take
from dpgjax.envs.interface import Spaces
from dpgjax.models.policies import Explorer, Policy
from dpgjax.sources.lanes import Exploration
from dpgjax.sources.replay import Buffer, Replay


@pytree
class Delivery:
    """A collector whose rows the host puts in `rows` before each block."""

    env: Spaces
    exploration: Exploration
    rows: Float[Array, "steps N columns"] | None = None  # None gives zeros, which show the shapes

    def _unpacked(self, steps: int) -> Transition:
        n, m = self.env.layout.obs_size, self.env.layout.action_size
        rows = (
            jnp.zeros((steps, self.exploration.lanes, 2 * n + m + 3))
            if self.rows is None
            else self.rows
        )
        obs, action, reward, next_obs, flags = jnp.split(rows, np.cumsum([n, m, 1, n]), axis=-1)
        return Transition(
            obs, action, reward[..., 0], next_obs, flags[..., 0] > 0, flags[..., 1] > 0
        )

    def start(self, key: Key, bounds: Box, steps: int) -> tuple[None, Transition]:
        return None, self._unpacked(steps)

    def collect(
        self, key: Key, state: None, policy: Policy, steps: int, due: Array
    ) -> tuple[None, Transition]:
        return None, self._unpacked(steps)


@pytree
class Newest(Replay):
    """For the paper's algorithms: each iteration takes the next step of every lane, once."""

    def sample(
        self, draws: Tree, state: Buffer, explorer: Explorer, iteration: Array
    ) -> tuple[Buffer, Batch]:
        rows = take(state.rows, (state.written - BLOCK + iteration % BLOCK) % self.length)
        return state, Batch.of(rows, explorer.policy.bounds, self.discount(iteration))


def as_vector(policy: Policy) -> Float[Array, " size"]:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(policy)])


class Actor:
    """What a worker computes. The policy comes as one vector, which is cheap to send."""

    def __init__(self, like: Policy, exploration: Exploration, bounds: Box) -> None:
        self._like = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
        self.exploration, self._bounds = jax.device_get((exploration, bounds))
        self.dtype, self.action_size = self._like.scaler.shift.dtype, like.layout.action_size
        self.blank = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(like)), self.dtype)

    def _policy(self, vector: Array) -> Policy:
        leaves, structure = jax.tree.flatten(self._like)
        parts = jnp.split(vector, list(itertools.accumulate(leaf.size for leaf in leaves))[:-1])
        return jax.tree.unflatten(
            structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        )

    def _noisy(self, policy: Policy | Box, obs: Array, previous: Array, normal: Array) -> Array:
        noise = self.exploration.noise(previous, normal)
        return jnp.stack([self.exploration.act(policy, obs, noise), noise])

    @functools.cached_property
    def explore(self) -> Tree:
        return jax.jit(lambda vector, *rest: self._noisy(self._policy(vector), *rest))

    @functools.cached_property
    def wander(self) -> Tree:
        return jax.jit(lambda vector, *rest: self._noisy(self._bounds, *rest))

    @functools.cached_property
    def act(self) -> Tree:
        return jax.jit(lambda vector, obs: jax.vmap(self._policy(vector).act)(obs))
