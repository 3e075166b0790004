"""Pytree plumbing: frozen dataclasses, and functions bound to their settings."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

type Tree = PyTree
type Key = PRNGKeyArray
type Number = float | Array  # a setting that may be traced, batched and differentiated


def static(**kwargs: Any) -> Any:
    """A field of a `pytree` class that is part of the tree's structure, not a leaf."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree[T](cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass whose fields are leaves, unless they are `static()`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def replace[T](tree: T, **changes: Tree) -> T:
    """For dataclasses and named tuples alike."""
    if hasattr(tree, "_replace"):
        return tree._replace(**changes)
    return dataclasses.replace(tree, **changes)  # type: ignore[type-var]


@pytree
class Bound[T]:
    """A function with keyword arguments. Their floats are leaves, so they cause no compilation."""

    numbers: dict[str, Tree]
    function: Callable[..., T] = static()
    fixed: tuple[tuple[str, object], ...] = static()

    def __call__(self, *arguments: object) -> T:
        return self.function(*arguments, **self.numbers, **dict(self.fixed))


def bind[T](function: Callable[..., T], /, **arguments: object) -> Bound[T]:
    numbers = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, float | Bound) or hasattr(value, "dtype")
    }
    fixed = tuple((name, value) for name, value in arguments.items() if name not in numbers)
    return Bound(numbers, function, fixed)


def select[T](condition: Bool[Array, "..."], chosen: T, otherwise: T) -> T:
    """`where` over trees, with the condition along the leading axes of every leaf."""

    def pick(left: Array, right: Array) -> Array:
        trailing = (1,) * (jnp.ndim(left) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + trailing), left, right)

    return jax.tree.map(pick, chosen, otherwise)


@jax.custom_batching.custom_vmap
def in_any_run(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """One answer for all the runs under a `vmap`, so that a branch on it stays a branch."""
    return flag


@in_any_run.def_vmap
def _over_runs(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return in_any_run(flags.any()), False


def take[T](tree: T, index: object) -> T:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def merge_axes[T](tree: T) -> T:
    """[a, b, ...] to [a b, ...]."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def scaled[T](tree: T, factor: Number) -> T:
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def tree_bytes(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def named_leaves(tree: Tree) -> dict[str, Tree]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
