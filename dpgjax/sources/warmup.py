"""The random actions from which the paper's algorithms take their scales."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dpgjax.core.spaces import Box
from dpgjax.core.transitions import Transition
from dpgjax.core.trees import Key, Tree, merge_axes, pytree, select, static, take
from dpgjax.envs.interface import Simulated
from dpgjax.envs.rollouts import random_transitions

LONGEST_STRIDE = 64
SUDDEN = 5.0  # times all that a sensor has moved before


@pytree
class WarmUp:
    """It keeps each episode's first steps, since random actions drift far from where a policy goes.

    If it `spans_episodes`, it watches the rest too, for any sensor that first moves there.
    """

    chains: int = static()
    rows: int = static()
    spans_episodes: bool = static()

    def _stride(self, horizon: Tree) -> Tree:
        clip: Tree = np.clip if isinstance(horizon, int) else jnp.clip
        return clip((horizon - 1) // self.rows, 1, LONGEST_STRIDE)

    def env_steps(self, env: Simulated) -> int:
        stride = int(self._stride(int(env.horizon)))
        return self.chains * self.rows * (1 + self.spans_episodes * stride)

    def __call__(self, env: Simulated, key: Key, bounds: Box) -> Transition:
        if not self.spans_episodes:
            return merge_axes(random_transitions(env, bounds, key, self.chains, self.rows))
        env, bounds = jax.lax.stop_gradient((env, bounds))  # its loops have no reverse mode
        strides = jnp.where(jnp.arange(2 * self.rows) < self.rows, 1, self._stride(env.horizon))
        seen = random_transitions(env, bounds, key, self.chains, 2 * self.rows, strides)
        early, whole = (take(seen, (slice(None), x)) for x in (slice(self.rows), slice(0, None, 2)))
        late = self._moves_late(seen.obs)
        kept = select(late.any(), whole, early)._replace(obs=jnp.where(late, whole.obs, early.obs))
        return merge_axes(kept)

    def _moves_late(self, obs: Float[Array, "chains rows n"]) -> Bool[Array, " n"]:
        level = obs[:, : self.rows].mean(axis=(0, 1))
        spreads = jnp.abs(obs - level).mean(axis=0)
        before = jax.lax.cummax(spreads)[self.rows - 1 : -1]
        return (spreads[self.rows :] > SUDDEN * before + 1e-5 * jnp.abs(level)).any(axis=0)
