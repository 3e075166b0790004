"""A policy as a file that runs without dpgjax. Scaling, memory and limits are inside it."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.trees import Tree
from dpgjax.errors import InputError, import_extra
from dpgjax.export.c_source import translate
from dpgjax.models.features import Polynomial
from dpgjax.models.networks import Linear
from dpgjax.models.policies import Policy
from dpgjax.store.folder import replacing

PLATFORMS = ("cpu", "cuda", "tpu")
C_FILE = """\
/* A policy exported by dpgjax. C99; link with -lm. It allocates nothing and keeps no global state.
 *
 * Call policy_reset at the start of each episode, then policy_step at each step.
 * carry:  POLICY_CARRY_SIZE floats of yours, in which the policy keeps its memory
 * obs:    POLICY_OBS_SIZE floats in the env's units: {entries}
 * action: POLICY_ACTION_SIZE floats in the env's units
 */
#include <math.h>

#define POLICY_OBS_SIZE {obs}
#define POLICY_ACTION_SIZE {action}
#define POLICY_CARRY_SIZE {carry_room}

void policy_reset(float *carry);
void policy_step(float *carry, const float *obs, float *action);

{declarations}
void policy_reset(float *carry)
{{
    for (long i = 0; i < {carry}; i++) carry[i] = 0.0f;
}}

void policy_step(float *carry, const float *obs, float *action)
{{
    (void) carry;
    (void) obs;
{body}
}}
"""


def _batched(policy: Policy) -> Callable[..., Tree]:
    """One argument [batch, ...] for each entry of the observation, by name, then any carry."""

    def act(*arrays: jax.Array) -> Tree:
        entries = arrays[: len(policy.layout.obs)]
        obs = jnp.concatenate(
            [x.reshape(x.shape[0], -1) if x.ndim != 2 else x for x in entries], axis=1
        )
        shape = (obs.shape[0], *policy.layout.action)
        if policy.memory is None:
            return jax.vmap(policy.act)(obs).reshape(shape)
        carry, actions = jax.vmap(policy.step_flat)(arrays[-1], obs)
        return actions.reshape(shape), carry

    return act


def _inputs(policy: Policy, batch: Tree) -> dict[str, jax.ShapeDtypeStruct]:
    shapes = {name or "obs": shape for name, shape in policy.layout.obs}
    shapes |= {} if policy.memory is None else {"carry": (policy.memory.carry_size,)}
    return {
        name: jax.ShapeDtypeStruct((batch, *shape), np.float32) for name, shape in shapes.items()
    }


def _as_jax(policy: Policy) -> bytes:
    exporter = jax.export.export(jax.jit(_batched(policy)), platforms=PLATFORMS)
    return bytes(
        exporter(*_inputs(policy, *jax.export.symbolic_shape("batch")).values()).serialize()
    )


def _as_onnx(policy: Policy) -> bytes:
    inputs = _inputs(policy, "batch")
    return (
        import_extra("jax2onnx", "onnx")
        .to_onnx(
            _batched(policy),
            list(inputs.values()),
            model_name="dpgjax_policy",
            input_names=list(inputs),
            output_names=["action"] if policy.memory is None else ["action", "next_carry"],
        )
        .SerializeToString()
    )


def _as_c(policy: Policy) -> bytes:
    layout, carry = policy.layout, len(policy.initial_carry())
    declarations, body = translate(
        policy.step_flat, {"carry": carry, "obs": layout.obs_size}, ["carry", "action"]
    )
    # A name must not end the comment that it stands in.
    entries = ", ".join(
        f"{ascii(name or 'obs')[1:-1]}{list(shape) or ''}" for name, shape in layout.obs
    )
    sizes = {
        "obs": layout.obs_size,
        "action": layout.action_size,
        "carry": carry,
        "carry_room": max(carry, 1),
    }
    return C_FILE.format(
        entries=entries.replace("*", "x").replace("?", "."),
        declarations=declarations,
        body=body,
        **sizes,
    ).encode()


WRITERS = {"onnx": _as_onnx, "jax": _as_jax, "c": _as_c}


def export(policy: Policy, path: Path, kind: str | None = None) -> None:
    """In float32. By default the kind is the path's suffix."""
    suffix = path.suffix.lower().removeprefix(".")
    if (kind or suffix) not in WRITERS or (suffix in WRITERS and kind not in (None, suffix)):
        raise InputError(f"--out: {path.name} should end in .{kind or ' or .'.join(WRITERS)}")
    with jax.enable_x64(False):
        content = WRITERS[kind or suffix](
            jax.tree.map(lambda x: jnp.asarray(np.float32(x)), policy)
        )
    with replacing(path) as file:
        file.write(content)


def linear_law(policy: Policy) -> str | None:
    """The gain and the offset in the env's units, if the policy is linear in the observation."""
    is_affine = isinstance(policy.encoder, Polynomial) and policy.encoder.degree == 1
    if (
        not isinstance(policy.model, Linear)
        or not is_affine
        or (policy.memory and policy.memory.history)
    ):
        return None
    theta, shift, scale = (
        np.asarray(x, float) for x in (policy.theta, policy.scaler.shift, policy.scaler.scale)
    )
    center, radius = (np.asarray(x, float) for x in policy.bounds.center_and_radius())
    gain = radius[:, None] * theta[:, -len(scale) :] / scale
    offset = center + radius * theta[:, : -len(scale)].sum(axis=1) - gain @ shift
    inputs = "obs" if policy.memory is None else "[obs, the last action]"

    def row(values: np.ndarray) -> str:
        return f"[{', '.join(f'{value:.7g}' for value in values)}]"

    lines = [
        f"u = gain @ {inputs} + offset",
        f"gain = [{', '.join(map(row, gain))}]",
        f"offset = {row(offset)}",
    ]
    bounds = (
        f"low = {row(np.asarray(policy.bounds.low))} and high = "
        f"{row(np.asarray(policy.bounds.high))}"
    )
    if not policy.squash or not policy.bounds.bounded.any():
        return "\n".join([*lines, f"action = u, clipped between {bounds}"])
    squashed = (
        f"action = c + r tanh((u - c) / r), with c and r the centre and half-range of {bounds}"
    )
    return "\n".join(
        [*lines, squashed + "; where a bound is infinite, u" * (not policy.bounds.bounded.all())]
    )
