"""A Gymnasium or EnvPool env, described: its spaces, and how a worker makes its lanes."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import named_leaves
from dpgjax.envs.host import lanes
from dpgjax.envs.identity import source
from dpgjax.envs.randomized import find_ranges
from dpgjax.errors import InputError, did_you_mean, import_extra
from dpgjax.plugins import blamed_on

HORIZON = "max_steps_in_episode"
NAME_LISTS = ("observation_names", "obs_names", "action_names")
AUTORESET = {"NextStep": lanes.NextStep, "SameStep": lanes.SameStep, "Disabled": lanes.NoAutoreset}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class HostEnv:
    """It cannot branch, and no JAX transformation sees inside it. Build one with `make_env`."""

    name: str
    params: dict[str, Any]
    layout: Layout
    horizon: int | None
    fixed_lanes: int | None  # a user's vector env brings its own number
    open: Callable[[], lanes.HostLanes] = dataclasses.field(repr=False)
    make_rendered: Callable[[], Any] | None = dataclasses.field(repr=False)
    action_limits: tuple[np.ndarray, np.ndarray] = dataclasses.field(repr=False)
    source: str = dataclasses.field(repr=False)
    names: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)  # of its signals
    is_named: bool = False  # whether `make_env` finds it again by its name
    timeout: float = 60.0  # the seconds after which a step counts as hung

    def action_bounds(self) -> Box:
        return Box.of(*self.action_limits, self.layout.action)

    def obs_bounds(self) -> Box:
        return Box.of(-np.inf, np.inf, (self.layout.obs_size,))


def is_host_env(made: object) -> bool:
    has_space = hasattr(made, "action_space") and not callable(made.action_space)
    return has_space and hasattr(made, "step") and not hasattr(made, "default_params")


def registered_ids() -> list[str]:
    return list(import_extra("gymnasium", "gymnasium").registry)


def _split(params: Mapping[str, Any]) -> tuple[dict[str, Any], int | None]:
    if ranges := find_ranges(params):
        raise InputError(
            f"env.params.{next(iter(ranges))}: only a JAX env's params can be drawn. Draw it in "
            "the env's reset"
        )
    arguments = dict(params)
    horizon = arguments.pop(HORIZON, None)
    if horizon is not None and (isinstance(horizon, bool | str) or not horizon >= 1 or horizon % 1):
        raise InputError(f"env.params.{HORIZON}: {horizon!r} should be a whole number, 1 or more")
    return arguments, horizon and int(horizon)


def from_gymnasium(name: str, env_id: str, params: Mapping[str, Any]) -> HostEnv:
    gymnasium, (arguments, horizon) = import_extra("gymnasium", "gymnasium"), _split(params)
    if ":" not in env_id and env_id not in gymnasium.registry:
        raise InputError(
            f"env.name: Gymnasium has no {env_id!r}. {did_you_mean(env_id, registered_ids())}"
        )
    # The spec, and not the id, so that a worker can make what only this process has registered.
    spec = gymnasium.registry.get(env_id, env_id)
    make = functools.partial(
        gymnasium.make, spec, max_episode_steps=horizon, disable_env_checker=True, **arguments
    )
    with blamed_on(f"env.name: {name}"):
        try:
            return _described(name, params, make, functools.partial(make, render_mode="rgb_array"))
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(
                f'env.name: {error}. Or, in the dpgjax checkout: pip install ".[gymnasium]"'
            ) from None


def from_envpool(name: str, env_id: str, params: Mapping[str, Any]) -> HostEnv:
    envpool, (arguments, horizon) = import_extra("envpool", "envpool"), _split(params)
    if env_id not in envpool.list_all_envs():
        raise InputError(
            f"env.name: EnvPool has no {env_id!r}. {did_you_mean(env_id, envpool.list_all_envs())}"
        )
    arguments |= {"max_episode_steps": horizon} if horizon else {}
    make = functools.partial(_make_pool, env_id, **arguments)
    with blamed_on(f"env.name: {name}"):
        pool = make(num_envs=1, seed=0)
        limits = _limits(pool.action_space, name)
        layout = Layout.of(jax.tree.map(lambda x: x[0], pool.reset()[0]), pool.action_space.shape)
        horizon = pool.spec.config.max_episode_steps
    opener = functools.partial(lanes.Pool, make, layout)
    return HostEnv(
        name,
        dict(params),
        layout,
        horizon if horizon < 2**30 else None,
        None,
        opener,
        None,
        limits,
        "",
    )


def _make_pool(env_id: str, **arguments: Any) -> Any:
    return import_extra("envpool", "envpool").make(env_id, "gymnasium", num_threads=1, **arguments)


def from_factory(name: str, factory: Callable[..., Any], params: Mapping[str, Any]) -> HostEnv:
    """The params are the factory's arguments."""
    arguments, horizon = _split(params)
    make = functools.partial(_limited, functools.partial(factory, **arguments), horizon)
    with blamed_on(f"env.name: {name}"):
        return _described(name, params, make, make)


def from_instance(name: str, env: Any, params: Mapping[str, Any]) -> HostEnv:
    """Each lane is a copy of it."""
    if arguments := _split(params)[0]:
        raise InputError(
            f"env.params.{next(iter(arguments))}: the env is already made. Give a factory"
        )
    return from_factory(name, functools.partial(copy.deepcopy, env), params)


def _limited(make: Callable[[], Any], horizon: int | None) -> Any:
    env = make()
    if horizon is not None and hasattr(env, "single_action_space"):
        raise InputError(f"env.params.{HORIZON}: a vector env must limit its own episodes")
    return env if horizon is None else _TimeLimit(env, horizon)


class _TimeLimit:
    """Gymnasium's own takes only subclasses of its Env."""

    def __init__(self, env: Any, limit: int) -> None:
        self.env, self.limit, self._age = env, limit, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, seed: int | None = None) -> Any:
        self._age = 0
        return self.env.reset(seed=seed)

    def step(self, action: np.ndarray) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._age += 1
        return obs, reward, terminated, truncated or self._age >= self.limit, info


def _limits(space: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    if not hasattr(space, "low") or not np.issubdtype(space.dtype, np.floating):
        raise InputError(
            f"env.name: {name} has a {type(space).__name__} action space. "
            "DPG needs continuous actions in a Box, not discrete ones"
        )
    return np.asarray(space.low, float), np.asarray(space.high, float)


def _described(
    name: str, params: Mapping[str, Any], make: Callable[[], Any], rendered: Callable[[], Any]
) -> HostEnv:
    """Makes one env and takes one step, so that its faults show before any worker starts."""
    env = make()
    try:
        is_vector = hasattr(env, "single_action_space")
        space = env.single_action_space if is_vector else env.action_space
        limits, first = _limits(space, name), env.reset(seed=0)
        action = np.broadcast_to(np.clip(0, *limits).astype(space.dtype), env.action_space.shape)
        if not isinstance(first, tuple) or len(first) != 2 or len(env.step(action.copy())) != 5:
            raise InputError(
                f"env.name: {name} has the old Gym's interface. reset should return (obs, info), "
                "and step (obs, reward, terminated, truncated, info)"
            )
        obs = jax.tree.map(np.asarray, first[0], is_leaf=lambda node: isinstance(node, list))
        shapes = {key: leaf.shape[is_vector:] for key, leaf in named_leaves(obs).items()}
        layout = Layout.from_lists(sorted(shapes.items()), space.shape)
        kind = _autoreset(env, name) if is_vector else lanes.Singles
        horizon = _split(params)[1] or getattr(
            getattr(env, "spec", None), "max_episode_steps", None
        )
        if not math.prod((layout.obs_size, layout.action_size)):
            raise InputError(f"env.name: {name}: its observation or its action is empty")
        return HostEnv(
            name=name,
            params=dict(params),
            layout=layout,
            horizon=horizon,
            fixed_lanes=env.num_envs if is_vector else None,
            open=functools.partial(kind, make, layout),
            make_rendered=None if is_vector else rendered,
            action_limits=limits,
            source=source(env),
            names={key: getattr(getattr(env, "unwrapped", env), key, None) for key in NAME_LISTS},
        )
    finally:
        getattr(env, "close", int)()


def _autoreset(env: Any, name: str) -> Callable[..., lanes.HostLanes]:
    # Vector envs of one class share their metadata, so the attribute is the surer of the two.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if (kind := AUTORESET.get(getattr(mode, "value", mode))) is None:
        raise InputError(
            f'env.name: {name} is a vector env, and should set metadata["autoreset_mode"]'
        )
    return kind
