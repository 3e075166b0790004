"""Whole episodes: recorded trajectories, and returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dpgjax.core.spaces import Box
from dpgjax.core.trees import Tree, select
from dpgjax.envs.interface import Env

# Random actions that persist for a while reach states that white noise never does.
WARMUP_CORRELATION = 0.9


class Trajectory(NamedTuple):
    """Time is the leading axis. Once `alive` is false, the rows repeat the last state."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    alive: jax.Array
    state: Tree


def rollout(
    env: Env,
    act: Callable[[jax.Array, Any], jax.Array],
    start: tuple[jax.Array, Tree],
    keys: jax.Array,
    inputs: Any = None,
    time_limit: bool = True,
) -> Trajectory:
    """One step for each key from `start`. `act(obs, inputs[t])` is in the env's units."""

    def advance(carry: Any, per_step: Any) -> tuple[Any, Trajectory]:
        (obs, state), alive = carry
        key, extra = per_step
        action = act(obs, extra)
        step = env.step(key, state, action)
        row = Trajectory(
            obs, action, jnp.where(alive, step.reward, 0), step.obs, step.terminated, alive, state
        )
        alive &= ~(step.terminated | (step.truncated & time_limit))
        return (select(alive, (step.obs, step.state), (obs, state)), alive), row

    return jax.lax.scan(advance, (start, jnp.array(True)), (keys, inputs))[1]


def correlated(previous: jax.Array, normal: jax.Array, correlation: Any) -> jax.Array:
    """The next value of a unit-variance AR(1) process."""
    return correlation * previous + jnp.sqrt(1 - correlation**2) * normal


def random_rollouts(env: Env, bounds: Box, key: jax.Array, chains: int, steps: int) -> Trajectory:
    """Episodes of random actions, as [chains, steps, ...]."""

    def one(keys: jax.Array) -> Trajectory:
        normal = jax.random.normal(keys[0], (steps + 1, env.layout.action_size))
        _, noise = jax.lax.scan(
            lambda last, new: (correlated(last, new, WARMUP_CORRELATION),) * 2,
            normal[0],
            normal[1:],
        )
        start = env.reset(keys[1])
        return rollout(env, lambda _, unit: bounds.from_unit(unit), start, keys[2:], noise)

    return jax.vmap(one)(jax.random.split(key, (chains, steps + 2)))


def episode_returns(env: Env, act: Callable[[jax.Array], jax.Array], keys: jax.Array) -> jax.Array:
    """The undiscounted return of the episode that starts at `reset(key)`, for each key."""

    def running(carry: Any) -> jax.Array:
        time, _, _, alive, _ = carry
        return (time < env.horizon) & alive.any()

    def advance(carry: Any) -> Any:
        time, obs, state, alive, total = carry
        # Counted down from the top, so that no step reuses a key that the reset split off.
        step_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, ~time)
        step = jax.vmap(env.step)(step_keys, state, jax.vmap(act)(obs))
        total += jnp.where(alive, step.reward, 0)
        return time + 1, step.obs, step.state, alive & ~(step.terminated | step.truncated), total

    start = (jnp.uint32(0), *jax.vmap(env.reset)(keys), jnp.ones(len(keys), bool))
    return jax.lax.while_loop(running, advance, (*start, jnp.zeros(len(keys))))[-1]
