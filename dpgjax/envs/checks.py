"""Start-up checks that say what is wrong with an env, before a scan fails obscurely."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.spaces import Layout
from dpgjax.core.trees import Tree, named_leaves
from dpgjax.envs.interface import Env
from dpgjax.envs.rollouts import random_transitions
from dpgjax.envs.stepping import Simulator, by_a_later_limit, by_step_env, has_own_step, raw_reset
from dpgjax.errors import InputError
from dpgjax.plugins import blamed_on

MAX_HORIZON = 10**7


def inspect(simulator: Simulator, params: Tree, name: str) -> Env:
    """Trace one reset and one step, and wrap the simulator if their shapes and types are sound."""
    subject = f"env.name: {name}"
    if not hasattr(params, "max_steps_in_episode"):
        raise InputError(f"{subject}: its params have no max_steps_in_episode")
    with blamed_on(f"{subject}: action_space"):
        action_shape = _action_shape(simulator, params, subject)
    key = jax.eval_shape(jax.random.key, 0)
    action = jax.ShapeDtypeStruct(action_shape, jnp.result_type(float))
    with blamed_on(f"{subject}: reset"):
        obs, state = jax.eval_shape(lambda *args: raw_reset(simulator, *args), key, params)
    with blamed_on(f"{subject}: step"):
        rule = by_a_later_limit if has_own_step(simulator) else by_step_env
        next_obs, next_state, *scalars = rule.eval_shape(simulator, key, state, action, params)

    for what, value in zip(("reward", "terminated", "truncated"), scalars, strict=True):
        if not hasattr(value, "shape") or math.prod(value.shape) != 1:
            shape = getattr(value, "shape", type(value).__name__)
            raise InputError(f"{subject}: {what} has shape {shape}; it should be a scalar")
    _check_unchanged(obs, next_obs, f"{subject}: observation")
    _check_unchanged(state, next_state, f"{subject}: state")
    layout = Layout.of(obs, action_shape)
    if layout.obs_size == 0:
        raise InputError(f"{subject}: the observation is empty")
    dtypes = tuple(leaf.dtype for leaf in jax.tree.leaves(next_state))
    return Env(params, None, simulator, rule, layout, dtypes)


def _action_shape(simulator: Simulator, params: Tree, subject: str) -> tuple[int, ...]:
    def lower_bound(params: Tree) -> jax.Array:
        space = simulator.action_space(params)
        if not hasattr(space, "low") or not jnp.issubdtype(space.dtype, jnp.floating):
            raise InputError(
                f"{subject} has a {type(space).__name__} action space. "
                "DPG needs continuous actions in a Box, not discrete ones"
            )
        return jnp.zeros(space.shape)

    return jax.eval_shape(lower_bound, params).shape


def _check_unchanged(after_reset: Tree, after_step: Tree, subject: str) -> None:
    before, after = named_leaves(after_reset), named_leaves(after_step)
    if before.keys() != after.keys():
        raise InputError(f"{subject} has {list(before)} after reset but {list(after)} after step")
    for name, old in before.items():
        new, what = after[name], f"{subject} {name}".rstrip()
        if old.shape != new.shape:
            raise InputError(f"{what} has shape {old.shape} after reset but {new.shape} after step")
        if old.dtype != new.dtype and not old.weak_type:
            raise InputError(f"{what} has dtype {old.dtype} after reset but {new.dtype} after step")


def check_horizon(horizon: Any) -> None:
    if isinstance(horizon, int | float) and not 1 <= horizon <= MAX_HORIZON:
        raise InputError(
            f"env.params.max_steps_in_episode: {horizon} is not between 1 and {MAX_HORIZON:,}"
        )


def check_values(env: Env) -> None:
    """Run a few random steps, and refuse an env whose bounds, observations or rewards are bad."""

    @jax.jit
    def probe(env: Env) -> Any:
        bounds = env.action_bounds()
        return bounds, random_transitions(env, bounds, jax.random.key(0), chains=8, rows=8)

    bounds, steps = jax.device_get(probe(env))
    if not np.all(bounds.low <= bounds.high):
        raise InputError(f"env: the action bounds are {bounds.low} to {bounds.high}")
    for what, values in (("observation", (steps.obs, steps.next_obs)), ("reward", [steps.reward])):
        if not all(np.isfinite(value).all() for value in values):
            raise InputError(
                f"env: it gave a non-finite {what} (NaN or infinity) in a live episode, "
                "within 8 random steps of a reset"
            )
