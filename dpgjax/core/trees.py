"""Pytree plumbing: frozen dataclasses, and the settings as pytrees."""

import dataclasses
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

from dpgjax.config.schema import TRACED, Section, subsection
from dpgjax.config.settings import Settings

Tree: TypeAlias = Any
T = TypeVar("T")


def static(**kwargs: Any) -> Any:
    """A field that is part of the tree's structure, not a leaf."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def select(condition: jax.Array, chosen: T, otherwise: T) -> T:
    """`where` over trees, with the condition along the leading axes of every leaf."""

    def pick(left: jax.Array, right: jax.Array) -> jax.Array:
        trailing = (1,) * (jnp.ndim(left) - jnp.ndim(condition))
        return jnp.where(jnp.reshape(condition, jnp.shape(condition) + trailing), left, right)

    return jax.tree.map(pick, chosen, otherwise)


def take(tree: T, index: Any) -> T:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def scaled(tree: T, factor: Any) -> T:
    return jax.tree.map(lambda leaf: factor * leaf, tree)


def path_name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named_leaves(tree: Tree) -> dict[str, Any]:
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _register(section: type[Section]) -> None:
    leaves = [
        name
        for name, field in section.model_fields.items()
        if TRACED in field.metadata or subsection(field) is not None
    ]
    fixed = [name for name in section.model_fields if name not in leaves]

    def flatten(node: Section) -> Any:
        children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
        return children, tuple(getattr(node, name) for name in fixed)

    def unflatten(structure: Any, children: Any) -> Section:
        values = zip([*fixed, *leaves], [*structure, *children], strict=True)
        return section.model_construct(**dict(values))

    jax.tree_util.register_pytree_with_keys(section, flatten, unflatten)


def _sections(root: type[Section]) -> set[type[Section]]:
    inner = filter(None, map(subsection, root.model_fields.values()))
    return {root}.union(*map(_sections, inner))


for _section in _sections(Settings):
    _register(_section)
