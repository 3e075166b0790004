"""Whole episodes: recorded trajectories, and returns."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dpgjax.core.spaces import Box
from dpgjax.core.transitions import BLOCK, Transition
from dpgjax.core.trees import Key, Number, Tree, in_any_run, select
from dpgjax.envs.interface import Simulated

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
    env: Simulated,
    act: Callable[[jax.Array, Tree], jax.Array],
    start: tuple[jax.Array, Tree],
    keys: jax.Array,
    inputs: Tree = None,
    time_limit: bool = True,
) -> Trajectory:
    """One step for each key from `start`. `act(obs, inputs[t])` is in the env's units."""

    def advance(carry: Tree, per_step: Tree) -> tuple[Tree, Trajectory]:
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


def correlated(previous: jax.Array, normal: jax.Array, correlation: Number) -> jax.Array:
    """The next value of a unit-variance AR(1) process."""
    return correlation * previous + jnp.sqrt(1 - correlation**2) * normal


def random_transitions(
    env: Simulated, bounds: Box, key: Key, chains: int, rows: int, strides: Array | None = None
) -> Transition:
    """Random actions, as [chains, rows, ...]: each row `strides` steps after the last, or one.

    Episodes that end restart.
    """

    def chain(keys: Key) -> Transition:
        normal = jax.random.normal(keys[0], (rows + 1, env.layout.action_size))
        start = env.reset(keys[1])

        def move(carry: Tree, key: Key, normal: Array) -> tuple[Tree, Transition]:
            (obs, state), noise = carry
            noise = correlated(noise, normal, WARMUP_CORRELATION)
            step = env.step(key, state, action := bounds.from_unit(noise))
            ended = step.terminated | step.truncated
            return (select(ended, start, step[:2]), noise), step.after(obs, action)

        def row(carry: Tree, drawn: tuple[Key, Array, Tree]) -> tuple[Tree, Transition]:
            if strides is None:
                return move(carry, *drawn[:2])

            def skip(index: Array, moved: Tree) -> Tree:
                key = jax.random.fold_in(drawn[0], index)
                return move(moved[0], key, jax.random.normal(key, drawn[1].shape))

            like = jax.eval_shape(move, carry, *drawn[:2])[1]
            return jax.lax.fori_loop(0, drawn[2], skip, (carry, jax.tree.map(jnp.zeros_like, like)))

        return jax.lax.scan(row, (start, normal[0]), (keys[2:], normal[1:], strides))[1]

    return jax.vmap(chain)(jax.random.split(key, (chains, rows + 2)))


class Episodes(NamedTuple):
    returns: Float[Array, " episodes"]  # undiscounted
    chatter: Float[Array, " episodes"]  # the mean change of an action in a step, in the env's units


def step_keys(keys: Key, time: Array) -> Key:
    """Counted down from the top, so that no step reuses a key that the reset split off."""
    return jax.vmap(jax.random.fold_in, (0, None))(keys, ~time)


def play(env: Simulated, act: Callable[[Array], Array], keys: Key) -> Episodes:
    """The episode that starts at `reset(key)`, for each key."""

    def advance(carry: Tree, _: None) -> tuple[Tree, None]:
        time, obs, state, alive, previous, (total, lost, moved, steps) = carry
        action = jax.vmap(act)(obs)
        step = jax.vmap(env.step)(step_keys(keys, time), state, action)
        # Kahan's sum: a plain one drifts by 1% over a million steps.
        addend = jnp.where(alive, step.reward, 0) - lost
        grown = total + addend
        lost = jnp.where(jnp.isfinite(grown), (grown - total) - addend, 0)
        moved += jnp.where(alive & (time > 0), jnp.abs(action - previous).mean(axis=1), 0)
        going = alive & ~(step.terminated | step.truncated) & (time + 1 < env.horizon)
        return (time + 1, *step[:2], going, action, (grown, lost, moved, steps + going)), None

    zeros, actions = jnp.zeros(len(keys)), jnp.zeros((len(keys), env.layout.action_size))
    start = (jnp.uint32(0), *jax.vmap(env.reset)(keys), jnp.ones(len(keys), bool), actions)
    # An accelerator waits for the host at each pass of a loop whose count is not fixed.
    total, _, moved, steps = jax.lax.while_loop(
        lambda carry: in_any_run(carry[3].any()),
        lambda carry: jax.lax.scan(advance, carry, length=BLOCK)[0],
        (*start, (zeros,) * 4),
    )[-1]
    return Episodes(total, moved / jnp.maximum(steps, 1))
