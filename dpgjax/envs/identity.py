"""What a run folder records of its env, so that a resume can tell when the env has changed."""

import ast
import contextlib
import dataclasses
import hashlib
import inspect
import textwrap
from importlib import metadata
from typing import Any

import jax
import numpy as np

from dpgjax.envs.interface import Env
from dpgjax.envs.stepping import raw_reset

Identity = dict[str, Any]


def digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:16]


def identity(env: Any, with_code: bool) -> Identity:
    """The params' values and, for a user's env, digests of its compiled steps and of its source."""
    found: Identity = {"params": describe(env.params)}
    if with_code and isinstance(env, Env):
        versions = [metadata.version(name) for name in ("jax", "gymnax")]
        return found | {
            "versions": versions,
            "program": _program(env),
            "source": source(env.simulator),
        }
    return found | ({"source": env.source} if with_code else {})


def describe(value: Any, name: str = "env.params") -> dict[str, str]:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        parts = [describe(item, f"{name}.{key}") for key, item in value.items()]
        return {key: text for part in parts for key, text in part.items()}
    if isinstance(value, np.ndarray | jax.Array):
        value = np.asarray(value, np.float32).tolist()
    text = repr(value) if isinstance(value, bool | int | float | str | list | tuple) else ""
    return {name: text if len(text) <= 60 else digest(text)}


def _program(env: Env) -> str:
    """Sees through helpers and constants, and is blind to comments."""
    simulator = env.simulator

    def reset_and_step(key: jax.Array, action: jax.Array, params: Any) -> Any:
        obs, state = raw_reset(simulator, key, params)
        step = getattr(simulator, "step", None) or simulator.step_env
        space = simulator.action_space(params)
        return obs, space.low, space.high, step(key, state, action, params)[:4]

    action = jax.ShapeDtypeStruct(env.layout.action, jax.numpy.result_type(float))
    key = jax.eval_shape(jax.random.key, 0)
    return digest(jax.jit(reset_and_step).lower(key, action, env.params).as_text())


def source(simulator: Any) -> str:
    """Of the user's classes, down through the wrappers. It is blind to comments."""
    trees = []
    while simulator is not None:
        for cls in type(simulator).__mro__:
            if cls.__module__.partition(".")[0] not in ("gymnax", "gymnasium", "typing", "abc"):
                with contextlib.suppress(OSError, TypeError, SyntaxError):  # it has no source file
                    trees.append(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(cls)))))
        simulator = vars(simulator).get("_env") or vars(simulator).get("env")
    return digest("\n".join(trees))


def differences(before: Identity, after: Identity) -> list[str]:
    old, new = before["params"], after["params"]
    changed = [
        f"{name} ({old.get(name, 'unset')} then, {new.get(name, 'unset')} now)"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
    # Another JAX lowers the same env to another program.
    comparable = "program" in before and before["versions"] == after.get("versions")
    code = "program" if comparable else "source"
    return changed or ["its source code"] * (before.get(code) != after.get(code))
