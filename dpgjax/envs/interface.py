"""The one small interface that the trainer sees, over any gymnax-style simulator."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp

from dpgjax.core.precision import precise
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.transitions import Transition
from dpgjax.core.trees import Tree, named_leaves, pytree, static
from dpgjax.envs.stepping import Simulator, StepRule, raw_reset


class Step(NamedTuple):
    """`obs` is the true next observation, also when the episode ends there."""

    obs: jax.Array
    state: Tree
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array

    def after(self, obs: jax.Array, action: jax.Array) -> Transition:
        return Transition(obs, action, self.reward, self.obs, self.terminated, self.truncated)


class Spaces(Protocol):
    """What every env has, whether JAX or the host steps it."""

    @property
    def layout(self) -> Layout: ...

    def action_bounds(self) -> Box: ...

    def obs_bounds(self) -> Box: ...


class Simulated(Spaces, Protocol):
    """A pure env: a state can be stepped twice, and `vmap` makes lanes."""

    @property
    def horizon(self) -> int | jax.Array: ...

    def reset(self, key: jax.Array) -> tuple[jax.Array, Tree]: ...

    def step(self, key: jax.Array, state: Tree, action: jax.Array) -> Step: ...


@pytree
class Env:
    """A simulator with its params. Observations and actions are flat; nothing resets by itself.

    The params are leaves, so `vmap` over them works. Build one with `make_env`.
    """

    params: Tree
    name: str | None = static()  # by which `make_env` finds it again
    simulator: Simulator = static()
    rule: StepRule = static()
    layout: Layout = static()
    state_dtypes: tuple[Any, ...] = static()

    def __repr__(self) -> str:
        return f"Env({self.name or type(self.simulator).__name__}, with {self.layout})"

    def with_params(self, **changes: Any) -> Self:
        return dataclasses.replace(self, params=dataclasses.replace(self.params, **changes))

    @property
    def horizon(self) -> int | jax.Array:
        return self.params.max_steps_in_episode

    def action_bounds(self) -> Box:
        space = self.simulator.action_space(self.params)
        return Box.of(space.low, space.high, self.layout.action)

    def obs_bounds(self) -> Box:
        """The declared bounds, infinite where the simulator declares none."""
        try:
            declared = _boxes(self.simulator.observation_space(self.params))
        except AttributeError, NotImplementedError:
            declared = {}
        boxes = [
            Box.of(declared[name].low, declared[name].high, shape)
            if hasattr(declared.get(name), "low")
            else Box.of(-jnp.inf, jnp.inf, shape)
            for name, shape in self.layout.obs
        ]
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *boxes)

    @jax.jit
    @precise
    def reset(self, key: jax.Array) -> tuple[jax.Array, Tree]:
        obs, state = raw_reset(self.simulator, key, self.params)
        return self.layout.flatten(obs), self._typed(state)

    @jax.jit
    @precise
    def step(self, key: jax.Array, state: Tree, action: jax.Array) -> Step:
        obs, state, reward, terminated, truncated = self.rule(
            self.simulator,
            key,
            self._with_keys(state),
            action.reshape(self.layout.action),
            self.params,
        )
        obs, truncated = self.layout.flatten(obs), jnp.asarray(truncated, bool).reshape(())
        terminated = jnp.asarray(terminated, bool).reshape(())
        blew_up = terminated & ~jnp.isfinite(obs).all()
        # Older envs fold the time limit into `terminated`. A bandit's one step is a true end.
        terminated &= ~truncated | blew_up | (self.horizon == 1)
        return Step(
            jnp.where(blew_up, 0, obs),  # nothing follows it, but 0 times a NaN is a NaN
            self._typed(state),
            jnp.asarray(reward, float).reshape(()),
            terminated,
            truncated,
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

        return jax.tree.unflatten(structure, map(convert, leaves, self.state_dtypes, strict=True))


def _boxes(space: Any) -> dict[str, Any]:
    def unpack(node: Any) -> Tree:
        return jax.tree.map(unpack, node.spaces) if hasattr(node, "spaces") else node

    return named_leaves(unpack(space))
