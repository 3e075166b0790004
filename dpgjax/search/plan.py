"""Configurations as jobs, grouped by the program that they compile to."""

import dataclasses
import functools
from collections import defaultdict

import jax
import numpy as np

from dpgjax.config.build import Schedule, build_job
from dpgjax.config.experiment import Config
from dpgjax.config.settings import Settings
from dpgjax.core.transitions import BLOCK
from dpgjax.core.trees import Tree, replace, tree_bytes
from dpgjax.envs.checks import check_values
from dpgjax.envs.host.env import HostEnv
from dpgjax.envs.interface import Env
from dpgjax.envs.registry import BUILT_IN, find_env
from dpgjax.errors import InputError
from dpgjax.machine import memory_bytes
from dpgjax.models.policies import Policy
from dpgjax.sources.dataset import Transitions
from dpgjax.store.logs import load_transitions
from dpgjax.store.policies import start_policy
from dpgjax.theory.diagnostics import Diagnostics
from dpgjax.training.loop import Job, Run


@dataclasses.dataclass
class Group:
    """Configurations that differ only in numbers, and so share one compilation."""

    settings: Settings  # the first's
    jobs: dict[int, Job]  # by configuration
    data: Transitions | None
    schedule: Schedule
    shapes: Run
    state_bytes: int
    working_bytes: int

    @property
    def is_hosted(self) -> bool:
        return isinstance(self.first.env, HostEnv)

    @property
    def first(self) -> Job:
        return next(iter(self.jobs.values()))


class Loader:
    """Finds what a config names. Each thing is made once, so that jobs share it."""

    def __init__(self, data: Transitions | None = None, start: Policy | None = None) -> None:
        """What is given here stands in for what the settings name."""
        self._given_data, self._given_start = data, start
        self._found: dict[object, Tree] = {}
        self._start = functools.cache(start_policy)
        self._data: dict[str, Transitions] = {}
        self._envs: dict[object, Env | HostEnv] = {}

    def env(self, config: Config) -> Tree:
        if config.env.name is None:
            return None
        name = config.env.name
        if (
            key := (name if isinstance(name, str) else id(name), repr(config.env.params))
        ) not in self._envs:
            if key[0] not in self._found:
                self._found[key[0]] = find_env(name)
            env = self._found[key[0]](config.env.params)
            self._envs[key] = (
                replace(env, timeout=config.env.timeout_s) if isinstance(env, HostEnv) else env
            )
        return self._envs[key]

    def data(self, settings: Settings) -> Transitions | None:
        if self._given_data is not None or settings.data.path is None:
            return self._given_data
        if (key := repr(settings.data)) not in self._data:
            self._data[key] = load_transitions(settings.data.path, settings.data)
        return self._data[key]

    def job(self, settings: Settings, env: Tree) -> Job:
        start = self._given_start
        if start is None and settings.start.path is not None:
            start = self._start(settings.start, settings.structure)
        return build_job(settings, env, self.data(settings), start)


def is_users(config: Config) -> bool:
    name = config.env.name
    return name is not None and (not isinstance(name, str) or ":" in name)


def group_configurations(configs: list[Config], loader: Loader) -> list[Group]:
    """Builds and traces every kind of run, so that bad input stops a sweep before it starts."""
    grouped: dict[object, dict[int, Job]] = defaultdict(dict)
    for index, config in enumerate(configs):
        job = loader.job(config, loader.env(config))
        leaves, structure = jax.tree.flatten(job)
        schedule = Schedule.of(config, job.trainer)
        grouped[structure, tuple(map(np.shape, leaves)), schedule, config.data.path][index] = job
    groups = []
    for jobs in grouped.values():
        config, env = configs[min(jobs)], jobs[min(jobs)].env
        groups.append(measured(config, jobs, loader.data(config)))
        is_altered = config.env.params and (is_users(config) or config.env.name not in BUILT_IN)
        if isinstance(env, Env) and (is_users(config) or is_altered):
            check_values(env)
    return groups


def as_array(leaf: Tree) -> Tree:
    """Strongly typed, in the precision that JAX runs in."""
    if isinstance(leaf, jax.Array):
        return leaf
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


@jax.jit
def init_job(job: Job, key_data: jax.Array) -> Run:
    return job.init(jax.random.wrap_key_data(key_data, impl="threefry2x32"))


def seed_keys(seeds: list[int]) -> np.ndarray:
    """The data of `jax.random.key(seed)`, for each seed."""
    return np.array([[0, seed] for seed in seeds], np.uint32)


def measured(settings: Settings, jobs: dict[int, Job], data: Transitions | None) -> Group:
    first = jobs[min(jobs)]
    job = jax.tree.map(as_array, first)
    shapes = init_job.eval_shape(job, seed_keys([0])[0])
    lane, layout = _lane_bytes(settings, job, shapes), shapes.state.policy.layout
    batch, draws = settings.batch_size or 128, 4 * BLOCK * (2 * layout.action_size + 2)
    working = batch * ((4 + settings.sampling.start_pool) * lane + draws) + tree_bytes(
        shapes.state.agent
    )
    row = 16 * (layout.obs_size + layout.action_size + 4)
    peaks = [
        working,
        settings.warmup.chains * (lane + (settings.warmup.steps or 64) * row),
        job.episodes * lane,
        *(
            one.peak_bytes(shapes.state, lane)
            for one in job.measures
            if isinstance(one, Diagnostics)
        ),
    ]
    peak = 5 * tree_bytes(shapes) + max(peaks)  # writing a checkpoint takes several copies
    if peak > memory_bytes():
        buffer = f"replay.capacity ({settings.replay.capacity:,}), " * settings.replays
        raise InputError(
            f"one run would need about {peak / 2**30:,.1f} GiB of memory, and "
            f"{memory_bytes() / 2**30:,.1f} GiB is free. Lower {buffer}batch_size ({batch:,}), "
            "actor.hidden, critic.hidden, the features' count, or the episodes of warmup, eval "
            "or diagnostics"
        )
    schedule = Schedule.of(settings, first.trainer)
    return Group(settings, jobs, data, schedule, shapes, tree_bytes(shapes), working)


def _lane_bytes(settings: Settings, job: Job, shapes: Run) -> int:
    """About what one simulator step and the networks' passes over it hold at once."""
    state = shapes.state
    obs = jax.ShapeDtypeStruct((1, len(state.policy.scaler.shift)), state.policy.scaler.shift.dtype)
    features = jax.eval_shape(
        lambda agent, x: job.trainer.agent.explorer(agent).encode(x), state.agent, obs
    )
    hidden = sum(getattr(state.policy.model, "hidden", ())) + sum(settings.critic.hidden) * (
        settings.replays or settings.baseline == "mlp"
    )
    lane = tree_bytes(getattr(state.source, "critic", None)) // (settings.batch_size or 1)
    return tree_bytes(features) + 2 * lane + 8 * hidden + 16 * state.policy.layout.action_size
