"""An env as a policy with memory meets it: its observations are the policy's inputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import Key, Number, Tree, pytree
from dpgjax.envs.host.lanes import HostLanes, Outcome
from dpgjax.envs.interface import Step
from dpgjax.models.memory import Memory


@pytree
class Remembering:
    """It applies the limit on the action's change, and charges for the change."""

    env: Tree  # any `Spaces`; `reset` and `step` need a `Simulated`
    memory: Memory
    change_penalty: Number | None = None

    @property
    def layout(self) -> Layout:
        return Layout((("", (self.memory.input_size,)),), self.env.layout.action)

    @property
    def horizon(self) -> Tree:
        return self.env.horizon

    def action_bounds(self) -> Box:
        return self.env.action_bounds()

    def obs_bounds(self) -> Box:
        added = Box.of(-jnp.inf, jnp.inf, (self.memory.carry_size - 1,))
        return jax.tree.map(jnp.append, self.env.obs_bounds(), added)

    def begin(self, obs: Float[Array, " n"]) -> tuple[Array, Array]:
        """(carry, inputs)."""
        carry = jnp.zeros(self.memory.carry_size, obs.dtype)
        return carry, self.memory.inputs(carry, obs)

    def carry_on(
        self, carry: Array, inputs: Array, action: Array, next_obs: Array
    ) -> tuple[Array, Array, Number]:
        """(carry, inputs, cost), after an action that is already within the limit."""
        memory, cost = self.memory, jnp.zeros(())
        if self.change_penalty is not None:
            bounds = self.action_bounds()
            change = bounds.to_unit(action) - bounds.to_unit(memory.previous(inputs))
            cost = self.change_penalty * jnp.mean(change**2) * carry[0]
        carry = memory.stored(carry, inputs[: len(next_obs)], action)
        return carry, memory.inputs(carry, next_obs), cost

    def reset(self, key: Key) -> tuple[Array, Tree]:
        obs, state = self.env.reset(key)
        carry, inputs = self.begin(obs)
        return inputs, (state, carry, inputs)

    def step(self, key: Key, state: Tree, action: Array) -> Step:
        inner, carry, inputs = state
        action = self.memory.limited(inputs, action)
        step = self.env.step(key, inner, action)
        carry, inputs, cost = self.carry_on(carry, inputs, action, step.obs)
        return step._replace(
            obs=inputs, state=(step.state, carry, inputs), reward=step.reward - cost
        )


class RememberingLanes:
    """The same around a host env's lanes."""

    def __init__(self, lanes: HostLanes, wrapper: Remembering) -> None:
        self._lanes, self.close = lanes, lanes.close
        parts = wrapper.begin, wrapper.memory.limited, wrapper.carry_on
        self._begin, self._limited, self._carry_on = (jax.jit(jax.vmap(part)) for part in parts)

    def reset(self, seed: int, count: int) -> np.ndarray:
        self._carry, self._inputs = map(np.array, self._begin(self._lanes.reset(seed, count)))
        return self._inputs

    def step(self, actions: np.ndarray, cuts: np.ndarray | None = None) -> Outcome:
        actions = np.asarray(self._limited(self._inputs, actions))
        after = self._lanes.step(actions, cuts)
        self._carry, inputs, cost = map(
            np.array, self._carry_on(self._carry, self._inputs, actions, after.next_obs)
        )
        fresh = (
            after.terminated | after.truncated | (False if after.skipped is None else after.skipped)
        )
        self._inputs = inputs.copy()
        if fresh.any():
            self._carry[fresh], self._inputs[fresh] = (
                np.asarray(x)[fresh] for x in self._begin(after.obs)
            )
        return after._replace(next_obs=inputs, reward=after.reward - cost, obs=self._inputs)
