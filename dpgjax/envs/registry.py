"""From a name, or a simulator, to a checked `Env`."""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

import jax
import numpy as np

from dpgjax.core.trees import Tree, replace
from dpgjax.envs.checks import check_horizon, inspect
from dpgjax.envs.gymnax_import import gymnax
from dpgjax.envs.host import env as host
from dpgjax.envs.interface import Env
from dpgjax.envs.randomized import find_ranges, randomized
from dpgjax.envs.stepping import has_own_step, rule_for_own_step
from dpgjax.errors import InputError, did_you_mean
from dpgjax.plugins import blamed_on, resolve

BUILT_IN = {
    "LQR": "dpgjax.envs.builtin.lqr:LQR",
    "QuadraticBandit": "dpgjax.envs.builtin.bandit:QuadraticBandit",
    "LinearQ": "dpgjax.envs.builtin.tasks:LinearQ",
    "TwoPeaks": "dpgjax.envs.builtin.tasks:TwoPeaks",
    "DegrisPendulum": "dpgjax.envs.builtin.tasks:DegrisPendulum",
}
PLAYGROUND = "playground/"
HOSTED = {"gymnasium": host.from_gymnasium, "envpool": host.from_envpool}


def make_env(source: Any, params: Tree | Mapping[str, Any] = None) -> Any:
    """`source` is a name (see docs/envs.md), a gymnax or Gymnasium env, or a factory of one.

    `params` is a dict of fields to change or, for a JAX env, a whole params object. For a JAX env
    either may hold tracers.
    """
    return find_env(source)(params)


def find_env(source: Any) -> Callable[[Tree], Env | host.HostEnv]:
    """A function from params to the env. A user's factory is called anew, as it may be edited."""
    if isinstance(source, Env | host.HostEnv):
        return functools.partial(_changed, source)
    found = _find(source)

    def make(params: Tree) -> Env | host.HostEnv:
        env = found(params)
        if not isinstance(source, str):
            return env
        return replace(env, name=source) if isinstance(env, Env) else replace(env, is_named=True)

    return make


def _changed(env: Env | host.HostEnv, params: Tree) -> Env | host.HostEnv:
    if not params:
        return env
    if type(env) is not Env:
        raise InputError("env.params: this env is already made. Give the params to make_env")
    return replace(_with_params(repr(env), env.simulator, env.params, params), name=env.name)


def _find(source: Any) -> Callable[[Tree], Env | host.HostEnv]:
    name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
    kind, _, env_id = name.partition("/")
    if isinstance(source, str) and env_id and kind in HOSTED:
        return lambda params: HOSTED[kind](name, env_id, params or {})
    if isinstance(source, str) and ":" not in source:
        if name in BUILT_IN or name in gymnax.registered_envs or name.startswith(PLAYGROUND):
            return functools.partial(_with_params, name, *_named(name))
        if name in host.registered_ids():
            return lambda params: host.from_gymnasium(name, name, params or {})
        hint = did_you_mean(name, [*BUILT_IN, *gymnax.registered_envs, *host.registered_ids()])
        raise InputError(
            f"env.name: unknown env {name!r}. {hint} Your own is module:factory; "
            f"others are gymnasium/ID, envpool/ID and {PLAYGROUND}Name"
        )
    made = factory = resolve(source, "env.name")
    if isinstance(factory, type) or (callable(factory) and not hasattr(factory, "step")):
        if _needs_arguments(factory):
            return lambda params: host.from_factory(name, factory, params or {})
        with blamed_on(f"env.name: {name}()"), jax.ensure_compile_time_eval():
            made = factory()
    if not host.is_host_env(made):
        return functools.partial(_with_params, name, *_unpack(made, name))
    if made is factory:
        return lambda params: host.from_instance(name, made, params or {})
    getattr(made, "close", int)()
    return lambda params: host.from_factory(name, factory, params or {})


def _needs_arguments(factory: Callable[..., Any]) -> bool:
    try:
        signature(factory).bind()
    except TypeError:
        return True
    return False


def _with_params(name: str, simulator: Any, defaults: Tree, params: Tree) -> Env:
    if isinstance(params, Mapping) and find_ranges(params):
        return randomized(functools.partial(_with_params, name, simulator, defaults), params)
    if params is None or isinstance(params, Mapping):
        changes = _converted(defaults, params or {})
        # A built-in env checks its params, and sizes the unset ones to match.
        configure = getattr(type(simulator), "configure", None)
        if configure is not None:
            params = configure(simulator, changes)
        else:
            params = dataclasses.replace(defaults, **changes) if changes else defaults
    check_horizon(getattr(params, "max_steps_in_episode", None))
    leaves, structure = jax.tree.flatten(params)
    with blamed_on(f"env.name: {name}: its params should be a pytree of arrays"):
        shapes = tuple(map(jax.typeof, leaves))
    env = dataclasses.replace(_inspected(simulator, name, structure, shapes), params=params)
    if not has_own_step(simulator):
        return env
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    with blamed_on(f"env.name: {name}: step"), jax.core.eval_context():
        rule = rule_for_own_step(simulator, defaults if is_traced else params, env.layout.action)
    return dataclasses.replace(env, rule=rule)


@functools.lru_cache(maxsize=256)
def _inspected(simulator: Any, name: str, structure: Any, shapes: tuple[Any, ...]) -> Env:
    specs = [jax.ShapeDtypeStruct(s.shape, s.dtype, weak_type=s.weak_type) for s in shapes]
    return inspect(simulator, structure.unflatten(specs), name)


@functools.cache  # simulators compare by identity, so a second one would compile again
def _named(name: str) -> tuple[Any, Tree]:
    with jax.ensure_compile_time_eval():
        if name in BUILT_IN:
            return _unpack(pkgutil.resolve_name(BUILT_IN[name])(), name)
        if name.startswith(PLAYGROUND):
            from dpgjax.envs.playground import Playground

            return _unpack(Playground(name.removeprefix(PLAYGROUND)), name)
        if name == "MNISTBandit-bsuite":  # merely making it would download a data set
            raise InputError(f"env.name: {name} has discrete actions. DPG needs continuous ones")
        return gymnax.make(name)


def _unpack(made: Any, name: str) -> tuple[Any, Tree]:
    if isinstance(made, tuple) and len(made) == 2:
        return made
    if not hasattr(made, "default_params"):
        raise InputError(
            f"env.name: {name} gave a {type(made).__name__}, not a gymnax or Gymnasium env"
        )
    return made, made.default_params


def _converted(defaults: Tree, changes: Mapping[str, Any]) -> dict[str, Any]:
    """YAML values in the types of the fields that they replace."""
    fields = (
        {field.name: field for field in dataclasses.fields(defaults)}
        if dataclasses.is_dataclass(defaults)
        else {}
    )
    converted = {}
    for name, value in changes.items():
        if name not in fields:
            raise InputError(f"env.params.{name}: unknown key. {did_you_mean(name, fields)}")
        default = getattr(defaults, name)
        if fields[name].type in (float, "float") and isinstance(default, int):
            default = float(default)
        converted[name] = _like(default, value, f"env.params.{name}")
    return converted


def _like(default: Any, value: Any, key: str) -> Any:
    if isinstance(value, jax.Array) or (isinstance(default, str) and isinstance(value, str)):
        return value
    if dataclasses.is_dataclass(default) and isinstance(value, Mapping):
        return dataclasses.replace(default, **_converted(default, value))  # type: ignore[type-var]
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InputError(f"{key}: {value!r} should be true or false")
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{key}: the rows have different lengths") from None
    if array.dtype.kind not in "iuf" or np.isnan(array).any():
        raise InputError(f"{key}: {value!r} should hold numbers")
    if isinstance(default, int | float):
        if array.ndim > 0:
            raise InputError(
                f"{key}: {value!r} should be one number. To try several, use sweep.{key}"
            )
        if isinstance(default, int) and not (float(array).is_integer() and abs(array) < 2**31):
            raise InputError(f"{key}: {value!r} should be a whole number below 2^31")
        return type(default)(array)
    if isinstance(default, tuple):
        return tuple(np.atleast_1d(array).tolist())
    return array.astype(float if default is None else np.asarray(default).dtype)


def as_config(env: Tree) -> dict[str, Any]:
    """A name and the params that differ from its defaults, where they would make this env again."""
    if not isinstance(env, Env) or env.name is None:
        is_named = env is not None and getattr(env, "is_named", False)
        return {"name": env.name, "params": env.params} if is_named else {"name": env}
    defaults = make_env(env.name).params
    params: dict[str, Any] = {}
    for field in dataclasses.fields(env.params):
        ours: Any = getattr(env.params, field.name)
        if not np.array_equal(ours, getattr(defaults, field.name)):
            params[field.name] = dict(vars(ours)) if dataclasses.is_dataclass(ours) else ours  # type: ignore[arg-type]
    for name, drawn in getattr(env, "ranges", {}).items():
        *parents, last = name.split(".")
        inner = functools.reduce(lambda node, key: node.setdefault(key, {}), parents, params)
        inner[last] = {drawn.kind: drawn.ends}
    return {"name": env.name, "params": params}
