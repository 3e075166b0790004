"""Samples from a simulator: chains for d and ν, exploration, and mirrored probes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dpgjax.config.settings import Settings
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import Tree, pytree, select, take
from dpgjax.envs.interface import Env, Step
from dpgjax.envs.rollouts import Trajectory, correlated, random_rollouts
from dpgjax.errors import InputError
from dpgjax.models.critics import Critic, States
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import needs_warmup
from dpgjax.plugins import blamed_on, resolve


class Batch(NamedTuple):
    """One iteration's samples. Axes are [probes, M, ...]; both probes share `states` [M, ...]."""

    states: States
    offsets: jax.Array  # a - μ(s), in unit coordinates
    reward: jax.Array
    discount: jax.Array  # γ, or 0 where the episode terminated
    next_states: States
    next_offsets: jax.Array | None  # None where the next action is μ(s')
    actor_states: States


class Lanes(NamedTuple):
    """Simulator states with their observations. Inside a block, `seen` is a `States`."""

    seen: Any
    state: Tree


class Chains(NamedTuple):
    critic: Lanes
    actor: Lanes | None
    noise: jax.Array | None  # the last exploration noise, if the next depends on it
    starts: Lanes  # a pool, so that no step has to compute a reset
    starts_used: jax.Array


class Draws(NamedTuple):
    """The random numbers of one iteration. XLA drops the ones that go unused."""

    normal: jax.Array  # [4, M, m], by the rows below
    uniform: jax.Array  # [2, M], for restarts
    keys: jax.Array  # [4, M], by the rows below


EXPLORE, NEXT_ACTION, CRITIC_BEHAVIOR, ACTOR_BEHAVIOR = range(4)
CRITIC_STEP, ACTOR_STEP = range(2)


@pytree
class Simulation:
    """M persistent chains stand in for d, and M more that restart with chance 1 - γ for ν."""

    env: Env
    settings: Settings

    @property
    def layout(self) -> Layout:
        return self.env.layout

    @property
    def follows_a_probe(self) -> bool:
        return self.settings.probes == "none" or self.settings.follows == "policy"

    @property
    def critic_rows(self) -> slice:
        """Of the steps taken from each state, those that the critic learns from."""
        return slice(0 if self.follows_a_probe else 1, None)

    @property
    def noisy_target(self) -> bool:
        """NoiDPG-TD to the letter draws the next action from the noisy policy too."""
        return (self.settings.algorithm, self.settings.probes) == ("noidpg-td", "none")

    @property
    def steps_per_iteration(self) -> int:
        settings = self.settings
        probes = 2 if settings.probes == "mirrored" else 1
        extra = (not self.follows_a_probe) + (settings.actor.states == "discounted")
        return settings.batch_size * (probes + extra)

    @property
    def warmup_steps(self) -> int:
        size = self.settings.warmup
        return size.chains * size.steps if needs_warmup(self.settings) else 0

    def action_bounds(self) -> Box:
        return self.env.action_bounds()

    def obs_bounds(self) -> Box:
        return self.env.obs_bounds()

    def warmup(self, key: jax.Array, bounds: Box) -> Trajectory:
        size = self.settings.warmup
        episodes = random_rollouts(self.env, bounds, key, size.chains, size.steps)
        episodes = episodes._replace(state=None)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), episodes)

    def spread(self, chains: Chains | None, noise: jax.Array) -> jax.Array:
        """The typical size of a - μ(s) in the critic's batch."""
        settings = self.settings
        if settings.probes == "mirrored" or settings.follows == "policy":
            return noise
        if settings.follows == "gaussian":
            return self.settings.behavior_std * jnp.ones_like(noise)
        return jnp.ones_like(noise)

    def _fresh(self, key: jax.Array, count: int) -> Lanes:
        return Lanes(*jax.vmap(self.env.reset)(jax.random.split(key, count)))

    def init(self, key: jax.Array, policy: Policy) -> Chains:
        size = self.settings.batch_size
        pool = self.settings.sampling.start_pool * size + 8
        separate = self.settings.actor.states == "discounted"
        lanes = self._fresh(key, pool + size * (1 + separate))
        if self.settings.follows not in ("mean", "policy", "gaussian", "uniform"):
            jax.eval_shape(self._own_behavior, key, lanes.seen[0])  # to fail now, if at all
        noise = jnp.zeros((size, self.layout.action_size))
        return Chains(
            critic=take(lanes, slice(pool, pool + size)),
            actor=take(lanes, slice(pool + size, None)) if separate else None,
            noise=None if self.settings.correlation is None else noise,
            starts=take(lanes, slice(pool)),
            starts_used=jnp.zeros(()),
        )

    def restock(self, chains: Chains, due: jax.Array, key: jax.Array) -> Chains:
        """Redraw the pool once it is half used, so that resets cost what the episodes need."""
        pool = len(chains.starts.seen)
        return jax.lax.cond(
            due & (2 * chains.starts_used >= pool),
            lambda: chains._replace(starts=self._fresh(key, pool), starts_used=jnp.zeros(())),
            lambda: chains,
        )

    def open(self, chains: Chains, policy: Policy, critic: Critic) -> Chains:
        """Add the codes, which a block carries from each step to the next."""
        return _map_seen(chains, lambda obs: critic.encode(policy, obs))

    def close(self, chains: Chains) -> Chains:
        return _map_seen(chains, lambda states: states.obs)

    def draw(self, key: jax.Array) -> Draws:
        size, keys = self.settings.batch_size, jax.random.split(key, 3)
        simple = self.settings.probes == "mirrored" and self.settings.follows in ("mean", "policy")
        rows = 1 if simple and self.settings.actor.states == "critic" else 4
        return Draws(
            jax.random.normal(keys[0], (rows, size, self.layout.action_size)),
            jax.random.uniform(keys[1], (2, size)),
            jax.random.split(keys[2], (4, size)),
        )

    def sample(
        self,
        chains: Chains,
        draws: Draws,
        iteration: jax.Array,
        policy: Policy,
        critic: Critic,
        noise: jax.Array,
    ) -> tuple[Chains, Batch]:
        settings, lanes = self.settings, chains.critic
        size = settings.batch_size
        normal = draws.normal[EXPLORE]
        if chains.noise is not None:
            normal = correlated(chains.noise, normal, self.settings.correlation)
        means = policy.means(lanes.seen.code)
        offsets = self.offsets(policy, lanes.seen, means, noise * normal, draws)
        # Every row steps from the same state with the same key, so the env's noise cancels.
        step = jax.vmap(self._step, (None, None, None, 0))(
            policy, lanes, draws.keys[CRITIC_STEP], means + offsets
        )
        reached = critic.encode(policy, step.obs)

        # Each chain cuts its first episode at its own time, which staggers their clocks.
        cut = iteration == (jnp.arange(size) / size * self.env.horizon).astype(jnp.int32)
        if settings.sampling.restart is not None:
            cut |= draws.uniform[CRITIC_STEP] < settings.sampling.restart
        chains, moved = _restart(chains, take((reached, step), 0), cut, 2 * iteration)
        chains = chains._replace(critic=moved, noise=None if chains.noise is None else normal)

        actor_states = lanes.seen
        if chains.actor is not None:
            actor_states = chains.actor.seen
            chains = self._move_actor_chains(chains, draws, iteration, policy, critic, noise)
        rows = self.critic_rows
        return chains, Batch(
            states=lanes.seen,
            offsets=offsets[rows],
            reward=step.reward[rows],
            discount=jnp.where(step.terminated[rows], 0.0, settings.gamma),
            next_states=take(reached, rows),
            next_offsets=noise * draws.normal[NEXT_ACTION, None] if self.noisy_target else None,
            actor_states=actor_states,
        )

    def offsets(
        self, policy: Policy, states: States, means: jax.Array, probe: jax.Array, draws: Draws
    ) -> jax.Array:
        """a - μ(s) for each step to take. The chain follows row 0."""
        followed = self.behave(policy, states, means, probe, draws, CRITIC_BEHAVIOR)
        if self.settings.probes == "none":
            return followed[None]
        return jnp.stack([probe, -probe] if self.follows_a_probe else [followed, probe, -probe])

    def behave(
        self,
        policy: Policy,
        states: States,
        means: jax.Array,
        exploration: jax.Array,
        draws: Draws,
        row: int,
    ) -> jax.Array:
        """a - μ(s) under what the chains follow."""
        kind = self.settings.follows
        if kind == "mean":
            return jnp.zeros_like(means)
        if kind == "policy":
            return exploration
        if kind == "gaussian":
            return (
                self.settings.behavior.mean + self.settings.behavior_std * draws.normal[row] - means
            )
        if kind == "uniform":
            return jax.lax.erf(draws.normal[row] / 2**0.5) - means
        actions = jax.vmap(self._own_behavior)(draws.keys[row], states.obs)
        return policy.bounds.to_unit(actions) - means

    def _own_behavior(self, key: jax.Array, obs: jax.Array) -> jax.Array:
        behavior = resolve(self.settings.follows, "behavior.kind")
        with blamed_on("behavior.kind"):
            action = jnp.asarray(behavior(key, self.layout.unflatten(obs)))
        if action.size != self.layout.action_size:
            raise InputError(
                f"behavior.kind: it gives shape {action.shape}, "
                f"but actions have shape {self.layout.action}"
            )
        return action.ravel()

    def _step(self, policy: Policy, lanes: Lanes, keys: jax.Array, actions: jax.Array) -> Step:
        return jax.vmap(self.env.step)(keys, lanes.state, policy.bounds.from_unit(actions))

    def _move_actor_chains(
        self,
        chains: Chains,
        draws: Draws,
        iteration: jax.Array,
        policy: Policy,
        critic: Critic,
        noise: jax.Array,
    ) -> Chains:
        """ν_θ for the on-policy algorithms, and ν_β (equation 5) for DPG-TDC."""
        lanes = chains.actor
        assert lanes is not None
        actions = policy.means(lanes.seen.code)
        if self.settings.algorithm == "dpg-tdc":
            exploration = noise * draws.normal[ACTOR_BEHAVIOR]
            actions += self.behave(policy, lanes.seen, actions, exploration, draws, ACTOR_BEHAVIOR)
        step = self._step(policy, lanes, draws.keys[ACTOR_STEP], actions)
        cut = draws.uniform[ACTOR_STEP] >= self.settings.gamma
        reached = critic.encode(policy, step.obs)
        chains, moved = _restart(chains, (reached, step), cut, 2 * iteration + 1)
        return chains._replace(actor=moved)


def _map_seen(chains: Chains, function: Any) -> Chains:
    def apply(lanes: Any) -> Any:
        return lanes and lanes._replace(seen=function(lanes.seen))

    return chains._replace(
        critic=apply(chains.critic), actor=apply(chains.actor), starts=apply(chains.starts)
    )


def _restart(
    chains: Chains, outcome: tuple[States, Step], cut: jax.Array, turn: jax.Array
) -> tuple[Chains, Lanes]:
    """The lanes after a step: where an episode ended or was cut, a start from the pool."""
    reached, step = outcome
    ended = step.terminated | step.truncated | cut
    size, pool = len(ended), len(chains.starts.seen.obs)
    # A window that jumps about the pool, so that a lane seldom meets the same start twice.
    first = (turn.astype(jnp.uint32) * jnp.uint32(2654435761) >> 8) % (pool - size + 1)
    starts = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), chains.starts)
    used = chains.starts_used + ended.sum()
    return chains._replace(starts_used=used), select(ended, starts, Lanes(reached, step.state))
