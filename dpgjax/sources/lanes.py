"""Envs that are stepped side by side, each with its own exploration noise."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dpgjax.core.spaces import Box
from dpgjax.core.transitions import Transition
from dpgjax.core.trees import Key, Number, Tree, pytree, select, static
from dpgjax.envs.interface import Simulated, Spaces
from dpgjax.envs.rollouts import correlated
from dpgjax.models.policies import Policy
from dpgjax.sources.starts import Lanes, Starts, fresh_lanes

SCOUT_CORRELATION, SCOUT_NOISE = 0.95, 2.5
FIRST_LENGTH, LENGTH_GROWS_EVERY = 100, 8  # of the average longest episode, in steps of one lane
GOLDEN = 0.618  # its multiples spread evenly over (0, 1)
RUNAWAY = 10.0  # times the size of a first step's reward


@pytree
class Exploration:
    """The lanes' noise runs from `largest` down to 1 / `ratio` of it."""

    largest: Number
    ratio: Number
    correlation: Number
    lanes: int = static()
    scouts: int = static(default=0)  # the first lanes push hard and long, to find sparse rewards
    cuts_early: bool = static(default=False)

    def is_overdue(self, age: Tree, steps: Tree) -> Tree:
        """Which lanes' episodes to cut, once each lane has taken `steps`. It suits NumPy too.

        A poor policy soon gets stuck, as on its back, and would then learn mostly about that.
        """
        lanes = np.arange(self.lanes)
        # Lanes that restarted together would all show one phase of an episode at a time.
        longest = (FIRST_LENGTH + steps // LENGTH_GROWS_EVERY) * (0.5 + lanes * GOLDEN % 1)
        return (age >= longest) & ~self.is_scout(lanes) & self.cuts_early

    def is_scout(self, lane: Tree) -> Tree:
        return lane < self.scouts

    def noise(self, previous: Float[Array, "N m"], normal: Float[Array, "N m"]) -> Array:
        """The next noise, of unit variance."""
        scouting = self.is_scout(jnp.arange(self.lanes))[:, None]
        return correlated(
            previous, normal, jnp.where(scouting, SCOUT_CORRELATION, self.correlation)
        )

    def act(
        self, policy: Policy | Box, obs: Float[Array, "N n"], noise: Float[Array, "N m"]
    ) -> Array:
        """Actions in the env's units. Given only bounds, they are uniform between them."""
        if isinstance(policy, Box):
            return policy.from_unit(jax.lax.erf(noise / 2**0.5))
        sizes = self.largest * self.ratio ** -jnp.linspace(0, 1, self.lanes)
        sizes = jnp.where(self.is_scout(jnp.arange(self.lanes)), SCOUT_NOISE * self.largest, sizes)
        return policy.bounds.from_unit(policy.actions(obs) + sizes[:, None] * noise)


class Collector(Protocol):
    """Gives transitions as [steps, lanes, ...]. It resets its own envs."""

    @property
    def env(self) -> Spaces: ...

    @property
    def exploration(self) -> Exploration: ...

    def start(self, key: Key, bounds: Box, steps: int) -> tuple[Tree, Transition]:
        """Its state, after `steps` random actions in each lane."""

    def collect(
        self, key: Key, state: Tree, policy: Policy, steps: int, due: Bool[Array, ""]
    ) -> tuple[Tree, Transition]:
        """If it is not `due`, the state stays as it is and the rows mean nothing."""


class LanesState(NamedTuple):
    lanes: Lanes
    noise: Float[Array, "N m"]
    starts: Starts
    turn: Int[Array, ""]
    age: Int[Array, " N"]
    reward: Float[Array, " N"]  # the last
    floor: Float[Array, ""]  # of rewards, below which an episode is running away


@pytree
class DeviceLanes:
    env: Simulated
    exploration: Exploration

    def start(self, key: Key, bounds: Box, steps: int) -> tuple[LanesState, Transition]:
        count, (reset_key, key) = self.exploration.lanes, jax.random.split(key)
        pool = fresh_lanes(self.env, reset_key, 4 * count)
        lanes = jax.tree.map(lambda leaf: leaf[:count], pool)
        noise = jnp.zeros((count, self.env.layout.action_size))
        # Unbounded actions on an unstable plant bring costs that would dwarf all that matter.
        nudge = bounds.from_unit(noise + 0.5)
        first = jax.vmap(self.env.step)(
            jax.random.split(reset_key, count), lanes.state, nudge
        ).reward
        usual = jax.lax.stop_gradient(jnp.abs(first).mean())
        floor = jnp.where(bounds.bounded.all() | (usual == 0), -jnp.inf, -RUNAWAY * usual)
        return self._run(
            key,
            LanesState(
                lanes,
                noise,
                Starts(pool, jnp.zeros(())),
                jnp.int32(0),
                jnp.zeros(count, jnp.int32),
                jnp.zeros(count),
                floor,
            ),
            bounds,
            steps,
        )

    def collect(
        self, key: Key, state: LanesState, policy: Policy, steps: int, due: Bool[Array, ""]
    ) -> tuple[LanesState, Transition]:
        pool_key, key = jax.random.split(key)
        state = state._replace(starts=state.starts.restocked(self.env, pool_key, due))
        moved, rows = self._run(key, state, policy, steps)
        return select(due, moved, state), rows

    def _run(
        self, key: Key, state: LanesState, policy: Policy | Box, steps: int
    ) -> tuple[LanesState, Transition]:
        def advance(state: LanesState, drawn: tuple[Key, Array]) -> tuple[LanesState, Transition]:
            noise = self.exploration.noise(state.noise, drawn[1])
            action = self.exploration.act(policy, state.lanes.seen, noise)
            step = jax.vmap(self.env.step)(drawn[0], state.lanes.state, action)
            is_overdue = self.exploration.is_overdue(state.age + 1, state.turn)
            runs_away = (state.reward < state.floor) & (step.reward < state.reward)
            step = step._replace(truncated=step.truncated | runs_away | is_overdue)
            ended = step.terminated | step.truncated
            starts, lanes = state.starts.restart(Lanes(step.obs, step.state), ended, state.turn)
            return LanesState(
                lanes,
                noise,
                starts,
                state.turn + 1,
                (state.age + 1) * ~ended,
                jnp.where(ended, 0, step.reward),
                state.floor,
            ), step.after(state.lanes.seen, action)

        noise_key, key = jax.random.split(key)
        normal = jax.random.normal(noise_key, (steps, *state.noise.shape))
        return jax.lax.scan(advance, state, (jax.random.split(key, normal.shape[:2]), normal))
