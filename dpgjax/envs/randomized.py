"""A JAX env some of whose params are drawn afresh for each episode."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.trees import Key, Tree, named_leaves, pytree, replace, static
from dpgjax.envs.interface import Env, Step
from dpgjax.errors import InputError

KINDS = ("uniform", "log_uniform")


@pytree
class Range:
    """One draw places all of a param's entries between their ends."""

    ends: Tree  # [2, ...]
    kind: str = static()

    def at(self, share: jax.Array) -> jax.Array:
        low, high = self.ends
        if self.kind == "uniform":
            return low + share * (high - low)
        return low * jnp.where(low == high, 1, high / low) ** share


@pytree
class Randomized(Env):
    """`params` holds the middle of each range. A state is the env's own, and its draws."""

    ranges: dict[str, Range]  # by the leaf's dotted name

    def with_params(self, **changes: Any) -> Self:
        ranges = {name: one for name, one in self.ranges.items() if name not in changes}
        return replace(Env.with_params(self, **changes), ranges=ranges)

    def _drawn(self, shares: jax.Array) -> Env:
        leaves = named_leaves(self.params)
        for (name, one), share in zip(sorted(self.ranges.items()), shares, strict=True):
            leaves[name] = one.at(share)
        params = jax.tree.unflatten(jax.tree.structure(self.params), leaves.values())
        return Env(params, self.name, self.simulator, self.rule, self.layout, self.state_dtypes)

    @jax.jit
    def reset(self, key: Key) -> tuple[jax.Array, Tree]:
        # The start's own key is left alone, so that other ranges give the same starts.
        shares = jax.random.uniform(jax.random.fold_in(key, 2**31), (len(self.ranges),))
        obs, state = self._drawn(shares).reset(key)
        return obs, (state, shares)

    @jax.jit
    def step(self, key: Key, state: Tree, action: jax.Array) -> Step:
        env = self._drawn(state[1])
        step = env.step(key, state[0], env.action_bounds().clip(action))
        return step._replace(state=(step.state, state[1]))


def find_ranges(params: Mapping[str, Any], prefix: str = "") -> dict[str, tuple[str, Any]]:
    """By dotted name: (kind, [low, high])."""
    found: dict[str, tuple[str, Any]] = {}
    for name, value in params.items():
        if isinstance(value, Mapping) and not value.keys() & KINDS:
            found |= find_ranges(value, f"{prefix}{name}.")
        elif isinstance(value, Mapping):
            (kind, ends), *others = value.items()
            if others or not isinstance(ends, list | tuple) or len(ends) != 2:
                raise InputError(
                    f"env.params.{prefix}{name}: a range is {{uniform: [low, high]}}, "
                    "or log_uniform"
                )
            found[prefix + name] = kind, ends
    return found


def _at_end(params: Mapping[str, Any], end: int) -> dict[str, Any]:
    def pick(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        return next(iter(value.values()))[end] if value.keys() & KINDS else _at_end(value, end)

    return {name: pick(value) for name, value in params.items()}


def randomized(make: Callable[[Mapping[str, Any]], Env], params: Mapping[str, Any]) -> Randomized:
    """Both ends go through `make`, which checks them and gives them their shapes."""
    env, other = (make(_at_end(params, end)) for end in (0, 1))
    leaves, highs, ranges = named_leaves(env.params), named_leaves(other.params), {}
    for name, (kind, ends) in find_ranges(params).items():
        if name not in leaves or np.asarray(leaves[name]).dtype.kind != "f":
            raise InputError(f"env.params.{name}: only a param that holds floats can be drawn")
        low, high = both = np.array([leaves[name], highs[name]], float)
        is_sound = kind == "uniform" or ((low == high) | (low * high > 0)).all()
        if not is_sound or not np.isfinite(both).all() or (low.size == 1 and low > high):
            raise InputError(
                f"env.params.{name}: {ends} should be finite, low before high, and for "
                "log_uniform of one sign"
            )
        ranges[name] = Range(both, kind)
        with np.errstate(invalid="ignore", divide="ignore"):
            leaves[name] = np.asarray(ranges[name].at(np.float64(0.5)), float)  # type: ignore[arg-type]
    middle = jax.tree.unflatten(jax.tree.structure(env.params), leaves.values())
    return Randomized(**vars(env) | {"params": middle}, ranges=ranges)
