"""The paper's samples from a simulator: chains for d and ν, and our mirrored probes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dpgjax.core.discount import Discount
from dpgjax.core.spaces import Box
from dpgjax.core.transitions import Probes, States, Transition
from dpgjax.core.trees import Key, Number, Tree, pytree, static, take
from dpgjax.envs.interface import Simulated, Step
from dpgjax.envs.rollouts import correlated
from dpgjax.models.policies import Explorer, Policy
from dpgjax.sources.behaviors import Behavior, Greedy, Noisy, Situation
from dpgjax.sources.protocol import Source
from dpgjax.sources.starts import Lanes, Starts, fresh_lanes
from dpgjax.sources.warmup import WarmUp

EXPLORE, NEXT_ACTION, CRITIC_BEHAVIOR, ACTOR_BEHAVIOR = range(4)
CRITIC_STEP, ACTOR_STEP = range(2)


class ChainsState(NamedTuple):
    """Inside a block, what the lanes have `seen` is a `States`."""

    critic: Lanes
    actor: Lanes | None
    noise: Float[Array, "M m"] | None  # the last exploration noise, if the next depends on it
    starts: Starts


class Draws(NamedTuple):
    """The random numbers of one iteration. XLA drops the ones that go unused."""

    normal: Float[Array, "4 M m"]
    uniform: Float[Array, "2 M"]  # for restarts
    keys: Key  # [4, M]


@pytree
class Chains(Source):
    """M persistent chains stand in for d, and M more that restart with chance 1 - γ for ν."""

    env: Simulated
    behavior: Behavior
    visiting: Behavior  # what ν follows: μ, or for DPG-TDC the behaviour (equation 5)
    discount: Discount
    correlation: Number | None
    restart: Number | None
    warmup: WarmUp | None
    size: int = static()
    pool: int = static()  # start states for each chain
    mirrored: bool = static()
    samples_nu: bool = static()  # if not, the actor reuses d's states
    noisy_target: bool = static()  # NoiDPG-TD to the letter draws the next action with noise too

    @property
    def spaces(self) -> Simulated:
        return self.env

    @property
    def follows_a_probe(self) -> bool:
        return not self.mirrored or isinstance(self.behavior, Noisy)

    @property
    def critic_rows(self) -> slice:
        """Of the steps taken from each state, those that the critic learns from."""
        return slice(0 if self.follows_a_probe else 1, None)

    def env_steps(self, iterations: Tree) -> Tree:
        each = 1 + self.mirrored + (not self.follows_a_probe) + self.samples_nu
        return (
            self.warmup.env_steps(self.env) if self.warmup else 0
        ) + iterations * self.size * each

    def spread(self, noise: Float[Array, " m"]) -> Float[Array, " m"]:
        return noise if self.mirrored else self.behavior.spread(noise)

    def warm_up(self, key: Key, bounds: Box) -> tuple[Transition | None, None]:
        return self.warmup(self.env, key, bounds) if self.warmup else None, None

    def init(self, key: Key, explorer: Explorer, warmed: None = None) -> ChainsState:
        size, separate = self.size, self.samples_nu
        pool = self.pool * size + 8
        lanes = fresh_lanes(self.env, key, pool + size * (1 + separate))
        noise = jnp.zeros((size, self.env.layout.action_size))
        if not isinstance(self.behavior, Greedy | Noisy):  # to fail now, if at all
            keys = jax.random.split(key, size)
            self.behavior(Situation(explorer.policy, lanes.seen[:size], noise, noise, noise, keys))
        return ChainsState(
            critic=take(lanes, slice(pool, pool + size)),
            actor=take(lanes, slice(pool + size, None)) if separate else None,
            noise=None if self.correlation is None else noise,
            starts=Starts(take(lanes, slice(pool)), jnp.zeros(())),
        )

    def current(self, state: ChainsState) -> Transition:
        obs, zeros, flags = state.critic.seen, jnp.zeros(self.size), jnp.zeros(self.size, bool)
        return Transition(obs, zeros[:, None], zeros, obs, flags, flags)

    def open(
        self, key: Key, state: ChainsState, explorer: Explorer, due: Bool[Array, ""]
    ) -> tuple[ChainsState, None]:
        """Adds the features, which a block carries from each step to the next."""
        state = state._replace(starts=state.starts.restocked(self.env, key, due))
        return _map_seen(state, explorer.encode), None

    def close(self, state: ChainsState) -> ChainsState:
        return _map_seen(state, lambda states: states.obs)

    def draw(self, key: Key) -> Draws:
        keys = jax.random.split(key, 3)
        simple = self.mirrored and isinstance(self.behavior, Greedy | Noisy)
        rows = 1 if simple and not self.samples_nu else 4
        return Draws(
            jax.random.normal(keys[0], (rows, self.size, self.env.layout.action_size)),
            jax.random.uniform(keys[1], (2, self.size)),
            jax.random.split(keys[2], (4, self.size)),
        )

    def sample(
        self, draws: Draws, state: ChainsState, explorer: Explorer, iteration: Int[Array, ""]
    ) -> tuple[ChainsState, Probes]:
        """Lines 3 to 5 of both algorithms."""
        lanes, policy, noise = state.critic, explorer.policy, explorer.noise
        assert noise is not None
        normal = draws.normal[EXPLORE]
        if state.noise is not None and self.correlation is not None:
            normal = correlated(state.noise, normal, self.correlation)
            state = state._replace(noise=normal)
        actions = self.actions(
            _situation(policy, lanes.seen, noise * normal, draws, CRITIC_BEHAVIOR)
        )
        # Every row steps from the same state with the same key, so the env's noise cancels.
        step = jax.vmap(self._step, (None, None, None, 0))(
            policy, lanes, draws.keys[CRITIC_STEP], actions
        )
        reached = explorer.encode(step.obs)

        cut = self._is_cut(iteration, draws.uniform[CRITIC_STEP], iteration)
        ended = step.terminated[0] | step.truncated[0] | cut
        starts, moved = state.starts.restart(
            take(Lanes(reached, step.state), 0), ended, 2 * iteration
        )
        state = state._replace(critic=moved, starts=starts)

        rows, next_action = self.critic_rows, None
        if self.noisy_target:
            next_action = (policy.means(reached.features[0]) + noise * draws.normal[NEXT_ACTION])[
                None
            ]
        batch = Probes(
            states=lanes.seen,
            action=actions[rows],
            reward=step.reward[rows],
            discount=jnp.where(step.terminated[rows], 0.0, self.discount(iteration)),
            next_states=take(reached, rows),
            next_action=next_action,
            actor_states=(state.actor or lanes).seen,
            spread=self.spread(noise),
        )
        return self._move_actor_chains(draws, state, explorer, iteration), batch

    def _is_cut(self, time: Array, uniform: Array, iteration: Array) -> Bool[Array, " M"]:
        # Each chain cuts its first episode at its own time, which staggers their clocks.
        cut = time == (jnp.arange(self.size) / self.size * self.env.horizon).astype(jnp.int32)
        return cut if self.restart is None else cut | (uniform < self._restart_chance(iteration))

    def _restart_chance(self, iteration: Int[Array, ""]) -> Tree:
        """While γ is low, chains restart as much more often as 1 - γ² is larger.

        That keeps their states bounded under any policy whose discounted cost is finite.
        """
        if self.restart is None or self.discount.first is None:
            return self.restart
        return self.restart * (1 - self.discount(iteration) ** 2) / (1 - self.discount.final**2)

    def actions(self, now: Situation) -> Float[Array, "steps M m"]:
        """The steps to take from each state. The chain follows the first."""
        if not self.mirrored:
            return self.behavior(now)[None]
        probes = [now.means + now.exploration, now.means - now.exploration]
        return jnp.stack(probes if self.follows_a_probe else [self.behavior(now), *probes])

    def _step(self, policy: Policy, lanes: Lanes, keys: Key, actions: Float[Array, "M m"]) -> Step:
        return jax.vmap(self.env.step)(keys, lanes.state, policy.bounds.from_unit(actions))

    def _move_actor_chains(
        self, draws: Draws, state: ChainsState, explorer: Explorer, iteration: Int[Array, ""]
    ) -> ChainsState:
        if state.actor is None:
            return state
        exploration = explorer.noise * draws.normal[ACTOR_BEHAVIOR]
        now = _situation(explorer.policy, state.actor.seen, exploration, draws, ACTOR_BEHAVIOR)
        step = self._step(now.policy, state.actor, draws.keys[ACTOR_STEP], self.visiting(now))
        ended = (
            step.terminated
            | step.truncated
            | (draws.uniform[ACTOR_STEP] >= self.discount(iteration))
        )
        reached = Lanes(explorer.encode(step.obs), step.state)
        starts, moved = state.starts.restart(reached, ended, 2 * iteration + 1)
        return state._replace(actor=moved, starts=starts)


def _situation(
    policy: Policy, seen: States, exploration: Array, draws: Draws, row: int
) -> Situation:
    normal = draws.normal[row % len(draws.normal)]
    return Situation(
        policy, seen.obs, policy.means(seen.features), exploration, normal, draws.keys[row]
    )


def _map_seen(state: ChainsState, function: Callable[[Tree], Tree]) -> ChainsState:
    def apply(lanes: Tree) -> Tree:
        return lanes and lanes._replace(seen=function(lanes.seen))

    starts = state.starts._replace(pool=apply(state.starts.pool))
    return state._replace(critic=apply(state.critic), actor=apply(state.actor), starts=starts)
