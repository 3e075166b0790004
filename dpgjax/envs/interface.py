"""The one small interface that the trainer sees, over any gymnax-style simulator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import Tree, named_leaves, pytree, static


class Step(NamedTuple):
    """`obs` is the true next observation, also when the episode ends there."""

    obs: jax.Array
    state: Tree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array


@pytree
class Env:
    """A simulator with its params. Observations and actions are flat; nothing resets by itself.

    The params are leaves, so `vmap` over them works. Build one with `make_env`.
    """

    params: Tree
    simulator: Any = static()
    layout: Layout = static()
    state_dtypes: tuple[Any, ...] = static()

    def with_params(self, **changes: Any) -> Self:
        return dataclasses.replace(self, params=dataclasses.replace(self.params, **changes))

    @property
    def horizon(self) -> Any:
        return self.params.max_steps_in_episode

    def action_bounds(self) -> Box:
        space = self.simulator.action_space(self.params)
        return Box.of(space.low, space.high, self.layout.action)

    def obs_bounds(self) -> Box:
        """The declared bounds, infinite where the simulator declares none."""
        try:
            declared = _boxes(self.simulator.observation_space(self.params))
        except (AttributeError, NotImplementedError):
            declared = {}
        boxes = [
            Box.of(declared[name].low, declared[name].high, shape)
            if hasattr(declared.get(name), "low")
            else Box.of(-jnp.inf, jnp.inf, shape)
            for name, shape in self.layout.obs
        ]
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *boxes)

    @jax.jit
    def reset(self, key: jax.Array) -> tuple[jax.Array, Tree]:
        obs, state = raw_reset(self.simulator, key, self.params)
        return self.layout.flatten(obs), self._typed(state)

    @jax.jit
    def step(self, key: jax.Array, state: Tree, action: jax.Array) -> Step:
        obs, state, reward, terminated, truncated = raw_step(
            self.simulator,
            key,
            self._with_keys(state),
            action.reshape(self.layout.action),
            self.params,
        )
        return Step(
            self.layout.flatten(obs),
            self._typed(state),
            jnp.asarray(reward, float).reshape(()),
            jnp.asarray(terminated, bool).reshape(()),
            jnp.asarray(truncated, bool).reshape(()),
        )

    def _typed(self, state: Tree) -> Tree:
        """Plain arrays of fixed types. Weak types would retrace, and typed keys cannot be saved."""
        return self._convert(state, lambda key, _: jax.random.key_data(key))

    def _with_keys(self, state: Tree) -> Tree:
        return self._convert(state, lambda data, dtype: jax.random.wrap_key_data(data, dtype=dtype))

    def _convert(self, state: Tree, convert_key: Callable[[jax.Array, Any], jax.Array]) -> Tree:
        leaves, structure = jax.tree.flatten(state)

        def convert(leaf: Any, dtype: Any) -> jax.Array:
            is_key = jnp.issubdtype(dtype, jax.dtypes.prng_key)
            return convert_key(leaf, dtype) if is_key else jnp.asarray(leaf, dtype)

        return jax.tree.unflatten(structure, map(convert, leaves, self.state_dtypes))


def _boxes(space: Any) -> dict[str, Any]:
    def unpack(node: Any) -> Tree:
        return jax.tree.map(unpack, node.spaces) if hasattr(node, "spaces") else node

    return named_leaves(unpack(space))


def _overrides(simulator: Any, method: str) -> bool:
    """Whether a wrapper or subclass puts logic in `step` or `reset`, which must not be skipped."""
    owners = [cls for cls in type(simulator).__mro__ if method in vars(cls)]
    return bool(owners) and owners[0].__module__ != "gymnax.environments.environment"


def raw_reset(simulator: Any, key: jax.Array, params: Tree) -> tuple[Tree, Tree]:
    return (simulator.reset if _overrides(simulator, "reset") else simulator.reset_env)(key, params)


@functools.partial(jax.jit, static_argnums=0)
def raw_step(
    simulator: Any, key: jax.Array, state: Tree, action: jax.Array, params: Tree
) -> tuple[Any, ...]:
    """(true next obs, state, reward, terminated, truncated)."""
    if _overrides(simulator, "step"):
        result = simulator.step(key, state, action, params)
        if len(result) != 6:
            raise TypeError(
                f"step returns {len(result)} values, as before gymnax 1.0. Return (obs, state, "
                "reward, terminated, truncated, info), or define step_env and inherit step"
            )
        obs, state, reward, terminated, truncated, info = result
        return info.get("final_observation", obs), state, reward, terminated, truncated
    # gymnax's own `step` would compute a reset every time, at several times the cost.
    result = simulator.step_env(key, state, action, params)
    if len(result) != 5:
        raise TypeError(
            f"step_env returns {len(result)} values. Return (obs, state, reward, terminated, info)"
        )
    obs, state, reward, terminated, _ = result
    return obs, state, reward, terminated, simulator.is_truncated(state, params)
