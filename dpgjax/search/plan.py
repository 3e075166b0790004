"""Configurations as pytrees, grouped by the program that they compile to."""

import dataclasses
import functools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import jax
import numpy as np

from dpgjax.config.experiment import Config, ConfigSource, Overrides, load_config
from dpgjax.config.settings import Settings
from dpgjax.core.trees import Tree
from dpgjax.envs.checks import check_values
from dpgjax.envs.interface import Env
from dpgjax.envs.registry import BUILT_IN, find_simulator, with_params
from dpgjax.errors import InputError
from dpgjax.machine import memory_bytes
from dpgjax.models.policies import Policy
from dpgjax.store.logs import load_transitions
from dpgjax.store.policies import start_policy
from dpgjax.theory.diagnostics import diagnostics_bytes
from dpgjax.training.loop import Best, init_run
from dpgjax.training.trainer import BLOCK, Algorithm, State


class Job(NamedTuple):
    """What a compiled program needs to know of one configuration."""

    algorithm: Algorithm
    start: Policy | None


@dataclasses.dataclass
class Group:
    """Configurations that differ only in numbers, and so share one compilation."""

    config: Config  # the first of them
    jobs: dict[int, Job]  # by configuration
    shapes: tuple[State, Best]
    state_bytes: int
    working_bytes: int

    @property
    def first(self) -> Job:
        return next(iter(self.jobs.values()))


def from_config(
    source: ConfigSource = None, overrides: Overrides = ()
) -> tuple[Env | None, Settings]:
    """The env and the settings of a config (a shipped name, a file or a dict), for `fit`."""
    config = load_config(source, overrides)
    return config_env(config), config.settings


def config_env(config: Config, find: Any = find_simulator) -> Env | None:
    name = config.env.name
    return None if name is None else with_params(*find(name), config.env.params)


def group_configurations(configs: list[Config]) -> list[Group]:
    """Builds and traces every kind of run, so that bad input stops a sweep before it starts."""
    read_data, read_start = functools.cache(load_transitions), functools.cache(start_policy)
    find = functools.cache(find_simulator)
    envs: dict[str, Env | None] = {}
    grouped: dict[Any, dict[int, Job]] = defaultdict(dict)
    for index, config in enumerate(configs):
        if repr(config.env) not in envs:
            envs[repr(config.env)] = config_env(config, find)
        env, origin = envs[repr(config.env)], config.start
        data = None if config.data.path is None else read_data(config.data.path)
        # Compiled programs do not depend on a run's length, so a longer run finds them cached.
        settings = config.settings.model_copy(update={"iterations": 0})
        start = None if origin.path is None else read_start(origin, config.actor.structure)
        job = Job(Algorithm(env, settings, data), start)
        leaves, structure = jax.tree.flatten(job)
        kind = (structure, tuple(map(np.shape, leaves)), config.iterations, config.data.path)
        grouped[kind][index] = job
    groups = [_measured(configs[min(jobs)], jobs) for jobs in grouped.values()]
    for group in groups:
        env, described = group.first.algorithm.env, group.config.env
        foreign = described.name is not None and ":" in described.name
        if env is not None and (foreign or (described.params and described.name not in BUILT_IN)):
            check_values(env)
    return groups


def as_array(leaf: Any) -> Any:
    """Strongly typed, in the precision that JAX runs in."""
    if isinstance(leaf, jax.Array):
        return leaf
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


@jax.jit
def init_job(job: Job, seed: jax.Array) -> tuple[State, Best]:
    return init_run(job.algorithm, jax.random.key(seed), job.start)


def tree_bytes(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _measured(config: Config, jobs: dict[int, Job]) -> Group:
    job = jax.tree.map(as_array, jobs[min(jobs)])
    shapes = init_job.eval_shape(job, np.uint32(0))
    state_bytes, working_bytes = tree_bytes(shapes), _working_bytes(config, shapes[0])
    peak = 3 * state_bytes + max(working_bytes, *_side_bytes(config, job, shapes[0]))
    if peak > memory_bytes():
        raise InputError(
            f"one run would need about {peak / 2**30:,.1f} GiB of memory, and "
            f"{memory_bytes() / 2**30:,.1f} GiB is free. Lower batch_size ({config.batch_size:,}), "
            "actor.hidden, critic.hidden, the features' count, or the episodes of warmup, eval "
            "or diagnostics"
        )
    return Group(config, jobs, shapes, state_bytes, working_bytes)


def _lane_bytes(config: Config, state: State) -> int:
    """About what one simulator step and the networks' passes over it hold at once."""
    learner = state.learner
    policy = learner.policy
    obs = jax.ShapeDtypeStruct((1, policy.layout.obs_size), float)
    codes = jax.eval_shape(lambda critic, *args: critic.encode(*args), learner.critic, policy, obs)
    hidden = sum(getattr(policy.model, "hidden", ())) + sum(
        getattr(learner.critic.baseline, "hidden", ())
    )
    lane = tree_bytes(getattr(state.sampler, "critic", None)) // config.batch_size
    return tree_bytes(codes) + 2 * lane + 8 * hidden + 16 * policy.layout.action_size


def _working_bytes(config: Config, state: State) -> int:
    draws = 4 * BLOCK * (2 * state.policy.layout.action_size + 2)
    lanes = 4 + config.sampling.start_pool
    return config.batch_size * (lanes * _lane_bytes(config, state) + draws) + tree_bytes(
        state.learner
    )


def _side_bytes(config: Config, job: Job, state: State) -> list[int]:
    """The peaks of the warm-up, of evaluation and of the diagnostics."""
    lane, layout = _lane_bytes(config, state), state.policy.layout
    row = 16 * (layout.obs_size + layout.action_size + 4)
    return [
        config.warmup.chains * (lane + config.warmup.steps * row),
        config.eval.episodes * lane,
        diagnostics_bytes(job.algorithm, state, lane),
    ]
