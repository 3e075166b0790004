"""dpgjax as a contestant. Its random first steps are on the clock."""

import contextlib

import jax

import dpgjax
from benchmarks.tasks import gymnax_return, pool_return
from dpgjax.config.experiment import load_config
from dpgjax.core.transitions import BLOCK
from dpgjax.search.plan import Loader, group_configurations, seed_keys
from dpgjax.search.programs import compile_group


def _policy_class(config):
    actor = config.actor
    shape = f"MLP {list(actor.hidden)}" if actor.policy == "mlp" else actor.policy
    return shape if actor.features.kind == "identity" else f"{shape} on {actor.features.kind}s"


class OnDevice:
    is_hosted = False

    def __init__(self, task, config):
        self.policy_class = _policy_class(load_config(config))
        self._algorithm = algorithm = dpgjax.Algorithm(*dpgjax.from_config(config))
        self._init = jax.jit(algorithm.init)
        self._train = jax.jit(algorithm.block, donate_argnums=0)
        self._score = jax.jit(lambda policy: gymnax_return(task, policy))

    def start(self, seed):
        self._key, self._iterations = jax.block_until_ready(jax.random.key(seed)), 0

    def train(self):
        state = self._state if self._iterations else self._init(self._key)
        self._state = self._train(state)
        self._state.iteration.block_until_ready()
        self._iterations += BLOCK
        return self._algorithm.env_steps(self._iterations)

    def score(self):
        return self._score(self._state.policy)


class OnHost:
    is_hosted = True

    def __init__(self, task, config):
        config = load_config(config).for_a_host_env()
        (group,) = group_configurations([config], Loader())
        self.policy_class, self._task = _policy_class(config), task
        self._job, self._programs = group.first, compile_group(group, 1, whole_blocks=True)
        self._workers = contextlib.ExitStack()
        self._act = jax.jit(lambda policy, obs: jax.vmap(policy.act)(obs))

    def start(self, seed):
        self._workers.close()
        engine = self._programs.engine([self._job], seed_keys([seed]))
        self._engine, self._iterations = self._workers.enter_context(engine), 0
        self._engine.initialise()  # thrown away: it waits for the workers to start

    def train(self):
        start, stop = self._iterations, self._iterations + 4 * BLOCK
        run = self._run if start else self._engine.initialise()
        self._run, self._iterations = self._engine.advance(run, start, stop), stop
        self._engine.settle()  # or the workers would simulate off the clock
        return self._job.trainer.env_steps(stop)

    def score(self):
        policy = self._run.state.policy
        return pool_return(self._task, lambda obs: self._act(policy, obs))


def contestant(task, config):
    """`config` is the name of one, or None for the defaults."""
    kind = OnHost if task.env.startswith("envpool/") else OnDevice
    return kind(task, config or {"env.name": task.env})
