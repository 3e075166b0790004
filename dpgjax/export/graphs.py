"""A policy as a file that runs without dpgjax. Scaling, features and bounds are inside it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from dpgjax.errors import import_extra
from dpgjax.models.policies import Policy
from dpgjax.store.folder import replacing

PLATFORMS = ("cpu", "cuda", "tpu")


def _batched(policy: Policy) -> Callable[..., jax.Array]:
    """One argument [batch, ...] for each leaf of the observation, in order of name."""

    def act(*leaves: jax.Array) -> jax.Array:
        parts = [leaf.reshape(leaf.shape[0], -1) if leaf.ndim != 2 else leaf for leaf in leaves]
        actions = jax.vmap(policy.act)(jnp.concatenate(parts, axis=1))
        return actions.reshape(actions.shape[0], *policy.layout.action)

    return act


def _inputs(policy: Policy, batch: Any) -> list[Any]:
    dtype = policy.scaler.shift.dtype
    return [jax.ShapeDtypeStruct((batch, *shape), dtype) for _, shape in policy.layout.obs]


def export_jax(policy: Policy, path: Path) -> None:
    (batch,) = jax.export.symbolic_shape("batch")
    exporter = jax.export.export(jax.jit(_batched(policy)), platforms=PLATFORMS)
    serialized = exporter(*_inputs(policy, batch)).serialize()
    with replacing(path) as file:
        file.write(serialized)


def export_onnx(policy: Policy, path: Path) -> None:
    model = import_extra("jax2onnx", "onnx").to_onnx(
        _batched(policy),
        _inputs(policy, "batch"),
        model_name="dpgjax_policy",
        input_names=[name or "obs" for name, _ in policy.layout.obs],
        output_names=["action"],
    )
    with replacing(path) as file:
        file.write(model.SerializeToString())
