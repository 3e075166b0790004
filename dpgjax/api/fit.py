"""`fit`: one whole run, in memory."""

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.api.result import Result
from dpgjax.config.build import Schedule
from dpgjax.config.experiment import ConfigSource, Overrides, load_config
from dpgjax.config.pytrees import Settings
from dpgjax.core.trees import Key
from dpgjax.envs.interface import Env
from dpgjax.models.policies import Policy
from dpgjax.search.plan import Loader
from dpgjax.sources.dataset import Transitions
from dpgjax.training.loop import Job, Traced, train


def from_config(
    source: ConfigSource = None, overrides: Overrides = ()
) -> tuple[Env | None, Settings]:
    """The env and the settings of a config (a shipped name, a file or a dict), for `fit`."""
    config = load_config(source, overrides)
    return Loader().env(config), config.settings


def fit(
    key: Key,
    env: Env | None,
    settings: Settings | None = None,
    *,
    data: Transitions | None = None,
    start: Policy | None = None,
) -> Result:
    """One whole run. Pure: use it under `jit`, `vmap`, `grad` and `scan`."""
    settings = settings or Settings()
    job = Loader().job(settings, env, data, start)
    return _fit(key, job, Schedule.of(settings, job.trainer))


@jax.jit(static_argnums=2)
def _fit(key: Key, job: Job, schedule: Schedule) -> Result:
    points = list(schedule.points())
    stages = Traced(job, int(np.diff(points).max()), schedule.whole_blocks)
    run, history, tests = train(stages, job.init(key), points)
    metrics = {"iteration": jnp.array(points, jnp.int32), **history}
    return Result.of(run, metrics, tests.returns.mean(axis=1), job.env is not None)
