"""Samples from logged transitions, with no simulator."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dpgjax.config.settings import Settings
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import pytree, static
from dpgjax.envs.interface import Env
from dpgjax.envs.rollouts import Trajectory
from dpgjax.models.critics import Critic
from dpgjax.models.policies import Policy
from dpgjax.sources.chains import Batch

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


class ActionStatistics(NamedTuple):
    """Of all logged actions, in unit coordinates."""

    mean: jax.Array
    std: jax.Array


@pytree
class Replay:
    """Uniform draws from the log stand in for both d_β and ν_β. It has `Simulation`'s methods."""

    data: Transitions
    settings: Settings
    env: Env | None  # for its action bounds and layout only

    @property
    def layout(self) -> Layout:
        return (self.env or self.data).layout

    def action_bounds(self) -> Box:
        if self.env is not None:
            return self.env.action_bounds()
        return Box(self.data.action.min(0), self.data.action.max(0))

    def obs_bounds(self) -> Box:
        return Box.of(-jnp.inf, jnp.inf, (self.layout.obs_size,))

    def _rows(self, key: jax.Array, count: int) -> jax.Array:
        return jax.random.randint(key, (count,), 0, len(self.data.reward))

    def warmup(self, key: jax.Array, bounds: Box) -> Trajectory:
        data, rows = self.data, self._rows(key, WARMUP_ROWS)
        columns = (data.obs, data.action, data.reward, data.next_obs, data.terminated)
        return Trajectory(*(column[rows] for column in columns), jnp.ones(len(rows), bool), None)  # type: ignore[call-arg]

    def init(self, key: jax.Array, policy: Policy) -> ActionStatistics:
        actions = policy.bounds.to_unit(self.data.action[self._rows(key, WARMUP_ROWS)])
        return ActionStatistics(actions.mean(0), jnp.maximum(actions.std(0), 1e-6))

    def spread(self, statistics: ActionStatistics, noise: jax.Array) -> jax.Array:
        return statistics.std

    def restock(
        self, statistics: ActionStatistics, due: jax.Array, key: jax.Array
    ) -> ActionStatistics:
        return statistics

    def open(
        self, statistics: ActionStatistics, policy: Policy, critic: Critic
    ) -> ActionStatistics:
        return statistics

    def close(self, statistics: ActionStatistics) -> ActionStatistics:
        return statistics

    def draw(self, key: jax.Array) -> jax.Array:
        return self._rows(key, self.settings.batch_size)

    def sample(
        self,
        statistics: ActionStatistics,
        rows: jax.Array,
        iteration: jax.Array,
        policy: Policy,
        critic: Critic,
        noise: jax.Array,
    ) -> tuple[ActionStatistics, Batch]:
        data = self.data
        states = critic.encode(policy, data.obs[rows])
        return statistics, Batch(
            states=states,
            offsets=(policy.bounds.to_unit(data.action[rows]) - policy.means(states.code))[None],
            reward=data.reward[rows][None],
            discount=jnp.where(data.terminated[rows], 0.0, self.settings.gamma)[None],
            next_states=critic.encode(policy, data.next_obs[rows][None]),
            next_offsets=None,
            actor_states=states,
        )
