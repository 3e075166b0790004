"""Makes the settings pytrees, whose leaves are the fields marked `TRACED`."""

from typing import Any

import jax

from dpgjax.config.schema import TRACED, Section, subsection
from dpgjax.config.settings import Settings

__all__ = ["Settings"]


def _register(section: type[Section]) -> None:
    leaves = [
        name
        for name, field in section.model_fields.items()
        if TRACED in field.metadata or subsection(field) is not None
    ]
    fixed = [name for name in section.model_fields if name not in leaves]

    def flatten(node: Section) -> Any:
        children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
        values = tuple(getattr(node, name) for name in fixed)
        return children, (values, frozenset(node.model_fields_set), getattr(node, "_filled", None))

    def unflatten(structure: Any, children: Any) -> Section:
        values, given, filled = structure
        fields = dict(zip([*fixed, *leaves], [*values, *children], strict=True))
        node = section.model_construct(set(given), **fields)
        if isinstance(node, Settings):
            node._filled = filled
        return node

    jax.tree_util.register_pytree_with_keys(section, flatten, unflatten)


def _sections(root: type[Section]) -> set[type[Section]]:
    inner = filter(None, map(subsection, root.model_fields.values()))
    return {root}.union(*map(_sections, inner))


for _section in _sections(Settings):
    _register(_section)
