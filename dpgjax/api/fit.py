"""`fit`: one whole run, in memory."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.api.result import Origin, Result
from dpgjax.config.build import Schedule, suited
from dpgjax.config.experiment import ConfigSource, Overrides, load_config
from dpgjax.config.pytrees import Settings
from dpgjax.core.trees import Key, Tree, take
from dpgjax.envs.host.env import HostEnv
from dpgjax.envs.interface import Env
from dpgjax.envs.registry import make_env
from dpgjax.errors import InputError
from dpgjax.models.policies import Policy
from dpgjax.report.terminal import ProgressBar
from dpgjax.search.batch import Batch, Callback, Watcher, notify
from dpgjax.search.plan import Group, Loader, measured
from dpgjax.search.programs import compile_group
from dpgjax.search.supervisor import Supervisor
from dpgjax.sources.dataset import Transitions
from dpgjax.store.names import from_snapshot
from dpgjax.training.loop import Job, Metrics, Run, Traced, train


def from_config(
    source: ConfigSource = None, overrides: Overrides = ()
) -> tuple[Env | None, Settings]:
    """The env and the settings of a config (a shipped name, a file or a dict), for `fit`."""
    config = load_config(source, overrides)
    env = Loader().env(config)
    return env, suited(config, env).settings


def fit(
    key: Key,
    env: Tree,
    settings: Settings | None = None,
    *,
    data: Transitions | None = None,
    start: Policy | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = False,
) -> Result:
    """One whole run. On a JAX env it is pure: use it under `jit`, `vmap`, `grad` and `scan`.

    A host env, `stop.seconds`, callbacks and a progress bar need the host, and so none of those.
    Each callback gets a dict at each validation, and may return True to stop the run.
    """
    settings, loader = settings or Settings(), Loader(data, start)
    env = env if env is None or isinstance(env, Env | HostEnv) else make_env(env)
    settings = suited(settings, env) if data is None else settings
    job = loader.job(settings, env)
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((key, job)))
    if not (isinstance(env, HostEnv) or settings.stop.seconds or callbacks or progress):
        run, metrics, tests = _traced(key, job, Schedule.of(settings, job.trainer))
    elif is_traced:
        raise InputError("fit: a host env, stop.seconds, callbacks and progress cannot be traced")
    else:
        run, metrics, tests = _from_host(
            key, measured(settings, {0: job}, None), callbacks, progress
        )
    result = Result.of(run, metrics, tests["test"], env is not None)
    return (
        result if is_traced else result.remembering(Origin(key, job, settings, loader, run, tests))
    )


@jax.jit(static_argnums=2)
def _traced(key: Key, job: Job, schedule: Schedule) -> tuple[Run, Metrics, Metrics]:
    points = list(schedule.points())
    stages = Traced(job, int(np.diff(points).max()), schedule.whole_blocks)
    run, history, tests = train(stages, job.init(key), points)
    scores = {"test": tests.returns.mean(axis=1), "test_chatter": tests.chatter[0].mean()}
    return run, {"iteration": jnp.array(points, jnp.int32), **history}, scores


class _Observer(Watcher):
    def __init__(self, job: Job, bar: ProgressBar, callbacks: Sequence[Callback]) -> None:
        self._job, self._bar, self._callbacks = job, bar, callbacks

    def progress(self, share: float, score: float) -> None:
        self._bar.show("training", share, score)

    def validated(
        self, iteration: int, metrics: dict[str, np.ndarray], ended: np.ndarray
    ) -> np.ndarray:
        return notify(self._callbacks, [{"run": 0}], [self._job], iteration, metrics, ended)


def _from_host(
    key: Key, group: Group, callbacks: Sequence[Callback], progress: bool
) -> tuple[Run, Metrics, Metrics]:
    programs, keys = (
        compile_group(group, 1, group.schedule.whole_blocks),
        np.asarray(jax.random.key_data(key))[None, :2],
    )
    with ProgressBar(1, progress) as bar, programs.engine([group.first], keys) as engine:
        watcher = _Observer(group.first, bar, callbacks)
        saved = Batch(engine, group.schedule, Supervisor(np.inf), watcher).train()
    run = take(from_snapshot(group.shapes, saved, 1), 0)
    history = {
        name.removeprefix("history."): x[0]
        for name, x in saved.items()
        if name.startswith("history.")
    }
    tests = {name: x[0] for name, x in saved.items() if name.startswith(("test", "untrained"))}
    return jax.tree.map(jnp.asarray, (run, {"iteration": saved["validated"], **history}, tests))
