"""A replay buffer on the device, fed once in each block and read at every iteration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from dpgjax.core.discount import Discount
from dpgjax.core.spaces import Box
from dpgjax.core.transitions import BLOCK, Batch, Transition, n_step
from dpgjax.core.trees import Key, Number, Tree, merge_axes, pytree, static, take
from dpgjax.envs.interface import Spaces
from dpgjax.models.policies import Explorer
from dpgjax.sources.lanes import Collector
from dpgjax.sources.protocol import Source


class Buffer(NamedTuple):
    rows: Transition  # [length, lanes, ...], a ring in time
    written: Int[Array, ""]  # steps of each lane
    lanes: Tree
    return_steps: Int[Array, ""]  # those in use


def _steps_to_forget(rows: Transition, most: int) -> Int[Array, ""]:
    """How many random actions halve the median observation's correlation with its past.

    A target that looks further ahead than that tells more of the noise than of its own action.
    """
    variance = rows.obs.var(axis=0)
    lost = jnp.mean((rows.next_obs - rows.obs) ** 2, axis=0) / (2 * variance)
    lost = jnp.nanmedian(jnp.where(variance > 0, jax.lax.stop_gradient(lost), jnp.nan))
    return 1 + jnp.sum(~(lost * jnp.arange(1, most) >= 0.5), dtype=jnp.int32)


@pytree
class Replay(Source):
    collector: Collector
    discount: Discount
    recency: Number  # a uniform draw to this power is a row's age, as a share of the oldest
    size: int = static()  # of a batch
    length: int = static()  # steps kept of each lane
    steps: int = static()  # of each lane in each block
    random_steps: int = static()  # of each lane, before the first
    return_steps: int = static()
    fewer_if_jumpy: bool = static(default=False)

    @property
    def spaces(self) -> Spaces:
        return self.collector.env

    def env_steps(self, iterations: Tree) -> Tree:
        blocks = -(-iterations // BLOCK)
        return (self.random_steps + blocks * self.steps) * self.collector.exploration.lanes

    def warm_up(self, key: Key, bounds: Box) -> tuple[Transition, Tree]:
        lanes, rows = self.collector.start(key, bounds, self.random_steps)
        return merge_axes(rows), (lanes, rows)

    def init(self, key: Key, explorer: Explorer, warmed: Tree) -> Buffer:
        def padded(leaf: Array) -> Array:
            return jnp.zeros((self.length, *leaf.shape[1:]), leaf.dtype).at[: len(leaf)].set(leaf)

        lanes, rows = warmed
        steps = jnp.int32(self.return_steps)
        if self.fewer_if_jumpy:  # but the news of a fall should always travel fast
            fewer = _steps_to_forget(merge_axes(rows), self.return_steps)
            steps = jnp.where(rows.terminated.any(), steps, fewer)
        return Buffer(jax.tree.map(padded, rows), jnp.int32(self.random_steps), lanes, steps)

    def open(
        self, key: Key, state: Buffer, explorer: Explorer, due: Bool[Array, ""]
    ) -> tuple[Buffer, Transition]:
        lanes, fresh = self.collector.collect(key, state.lanes, explorer.policy, self.steps, due)
        # Rows that are not due go out of range, where they are dropped: a branch would copy.
        times = jnp.where(due, (state.written + jnp.arange(self.steps)) % self.length, self.length)
        rows = jax.tree.map(lambda old, new: old.at[times].set(new, mode="drop"), state.rows, fresh)
        written = state.written + due * self.steps
        return state._replace(rows=rows, written=written, lanes=lanes), merge_axes(fresh)

    def interrupted(self, state: Buffer) -> Buffer:
        """For when the envs restart: what comes next does not continue the last rows."""
        truncated = state.rows.truncated.at[(state.written - 1) % self.length].set(True)
        return state._replace(rows=state.rows._replace(truncated=truncated))

    def draw(self, key: Key) -> UInt32[Array, " M"]:
        return jax.random.bits(key, (self.size,), jnp.uint32)

    def sample(
        self, draws: UInt32[Array, " M"], state: Buffer, explorer: Explorer, iteration: Array
    ) -> tuple[Buffer, Batch]:
        rows, lanes = state.rows, self.collector.exploration.lanes
        choices = jnp.minimum(state.written, self.length) - self.return_steps + 1
        lane, share = (draws % lanes).astype(jnp.int32), draws.astype(float) / 2.0**32
        age = jnp.minimum((share**self.recency * choices).astype(jnp.int32), choices - 1)
        first = state.written - self.return_steps - age
        times = (first[:, None] + jnp.arange(self.return_steps)) % self.length
        reward, terminated, truncated = take(
            (rows.reward, rows.terminated, rows.truncated), (times, lane[:, None])
        )
        # A scout's next actions are far from the policy's, so its targets look one step ahead only.
        steps = jnp.where(self.collector.exploration.is_scout(lane), 1, state.return_steps)
        ended = terminated | truncated | (jnp.arange(1, self.return_steps + 1) >= steps[:, None])
        reward, discount, last = n_step(reward, terminated, ended, self.discount(iteration))
        obs, action = take((rows.obs, rows.action), (times[:, 0], lane))
        next_obs = rows.next_obs[(first + last) % self.length, lane]
        return state, Batch(obs, explorer.policy.bounds.to_unit(action), reward, discount, next_obs)
