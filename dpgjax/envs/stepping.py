"""The true transitions of a gymnax env or wrapper, whose own `step` hides them behind resets."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.trees import Tree, replace, select
from dpgjax.errors import InputError

type Simulator = Any  # gymnax envs and wrappers share methods, but no base class
# (simulator, key, state, action, params) to (true next obs, state, reward, terminated, truncated)
type StepRule = Callable[..., tuple[Tree, Tree, jax.Array, jax.Array, jax.Array]]
LONGEST_PROBE = 2000


def _behind(simulator: Simulator, method: str) -> Simulator | None:
    """The env whose `step_env` (or `reset_env`) is all that `method` calls, if there is one."""
    bound = getattr(simulator, method, None)
    if bound is None:
        return simulator
    if getattr(bound, "__module__", None) != "gymnax.environments.environment":
        return None
    inner, hook = bound.__self__, f"{method}_env"
    if getattr(simulator, hook) != getattr(inner, hook):
        raise InputError(
            f"env.name: {type(simulator).__name__} defines {hook} {place(getattr(simulator, hook))}"
            f", but its {method} is that of the {type(inner).__name__} inside, which never calls "
            f"it. A wrapper should define {method}"
        )
    return inner


def place(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"({code.co_filename}, line {code.co_firstlineno})" if code else ""


def raw_reset(simulator: Simulator, key: jax.Array, params: Tree) -> tuple[Tree, Tree]:
    inner = _behind(simulator, "reset")
    return (simulator.reset if inner is None else inner.reset_env)(key, params)


def _own_step(simulator: Simulator, *arguments: Tree) -> tuple[Any, ...]:
    result = simulator.step(*arguments)
    if len(result) != 6:
        raise InputError(
            f"env.name: step returns {len(result)} values {place(simulator.step)}, as before "
            "gymnax 1.0. Return (obs, state, reward, terminated, truncated, info), or define "
            "step_env and inherit step"
        )
    return result


def _limited(params: Tree, steps: Any) -> Tree:
    return replace(params, max_steps_in_episode=steps)


@functools.partial(jax.jit, static_argnums=0)
def by_step_env(
    simulator: Simulator, key: jax.Array, state: Tree, action: Tree, params: Tree
) -> Any:
    """gymnax's own `step` would compute a reset every time, at several times the cost."""
    inner: Simulator = _behind(simulator, "step")
    try:
        result = inner.step_env(key, state, action, params)
    except NotImplementedError:
        if inner.is_terminal.__module__ == "gymnax.environments.environment":
            raise
        raise InputError(
            f"env.name: {type(inner).__name__} defines is_terminal {place(inner.is_terminal)}, as "
            "for gymnax 0.0.x, and gymnax 1.x calls is_terminated. Add is_terminated = is_terminal "
            "to the class, or to a subclass"
        ) from None
    if len(result) != 5:
        raise InputError(
            f"env.name: step_env returns {len(result)} values {place(inner.step_env)}. "
            "Return (obs, state, reward, terminated, info)"
        )
    obs, state, reward, terminated, _ = result
    return obs, state, reward, terminated, inner.is_truncated(state, params)


@functools.partial(jax.jit, static_argnums=0)
def by_final_observation(simulator: Simulator, *arguments: Tree) -> Any:
    obs, state, reward, terminated, truncated, info = _own_step(simulator, *arguments)
    ended = jnp.any(jnp.logical_or(terminated, truncated))
    return select(ended, info["final_observation"], obs), state, reward, terminated, truncated


@functools.partial(jax.jit, static_argnums=0)
def by_a_later_limit(
    simulator: Simulator, key: jax.Array, state: Tree, action: Tree, params: Tree
) -> Any:
    """Takes the step again with the time limit one later, so that no reset hides its outcome."""
    later = _limited(params, params.max_steps_in_episode + 1)
    obs = _own_step(simulator, key, state, action, later)[0]
    return obs, *_own_step(simulator, key, state, action, params)[1:5]


def has_own_step(simulator: Simulator) -> bool:
    return _behind(simulator, "step") is None


def rule_for_own_step(simulator: Simulator, params: Tree, actions: tuple[int, ...]) -> StepRule:
    """Watches whole episodes to find a way to their last observations. `params` are concrete."""
    steps = min(int(params.max_steps_in_episode), LONGEST_PROBE)
    seen = jax.device_get(_watch(simulator, _limited(params, steps), actions, steps))
    live, cut = ~seen["ended"], seen["cut"]

    def agree(left: str, right: str, rows: np.ndarray) -> bool:
        size = np.nanmax(np.abs(seen[right]), axis=(0, 1))
        return np.allclose(seen[left][rows], seen[right][rows], 0, 1e-5 * size, equal_nan=True)

    later_works = agree("later", "obs", live) and not seen["later_cut"][cut].any()
    final_works = "final" in seen and agree("final", "obs", live)
    if final_works and (not later_works or agree("final", "later", cut)):
        return by_final_observation
    if later_works:
        return by_a_later_limit
    fault = "is not what step observes" if "final" in seen else "is missing, or of another shape"
    raise InputError(
        f"env.name: {type(simulator).__name__}.step {place(simulator.step)}: "
        'info["final_observation"] '
        f"{fault}, so an episode's last observation is unknown. Put it there, converted as obs is"
    )


@functools.partial(jax.jit, static_argnums=(0, 2, 3))
def _watch(
    simulator: Simulator, params: Tree, actions: tuple[int, ...], steps: int
) -> dict[str, jax.Array]:
    space, later = simulator.action_space(params), _limited(params, params.max_steps_in_episode + 1)

    def flat(obs: Tree) -> jax.Array:
        return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(obs)])

    def advance(state: Tree, keys: jax.Array) -> tuple[Tree, dict[str, jax.Array]]:
        action = jnp.clip(jax.random.normal(keys[0], actions), space.low, space.high)
        obs, moved, _, *flags, info = _own_step(simulator, keys[1], state, action, params)
        again = _own_step(simulator, keys[1], state, action, later)
        row = {"obs": flat(obs), "later": flat(again[0]), "later_cut": jnp.any(again[4])}
        row |= {"ended": jnp.any(flags[0]) | jnp.any(flags[1]), "cut": jnp.any(flags[1])}
        final = info.get("final_observation")
        if jax.tree.map(jnp.shape, final) == jax.tree.map(jnp.shape, obs):
            row["final"] = flat(final)
        return moved, row

    def episode(keys: jax.Array) -> dict[str, jax.Array]:
        return jax.lax.scan(advance, raw_reset(simulator, keys[0, 0], params)[1], keys[1:])[1]

    return jax.vmap(episode)(jax.random.split(jax.random.key(0), (4, steps + 1, 2)))
