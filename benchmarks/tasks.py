"""The tasks, and the scorers that every contestant faces."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import plants


class Task(NamedTuple):
    env: str
    seconds: float  # of training, for each seed in the race
    episodes: int  # in a score
    target: float | None = None  # that configs/fast is tuned for


GYMNAX = {
    "pendulum": Task("Pendulum-v1", 6, 128, -170),
    "mountain-car": Task("MountainCarContinuous-v0", 12, 128, 90),
    "reacher": Task("Reacher-misc", 12, 128, 57),
    "swimmer": Task("Swimmer-misc", 12, 128, 380),
}
PLANTS = {name: Task(f"benchmarks.plants:{name}", 20, 16) for name in plants.HELD_OUT[::2]}
PHYSICS = {
    name: Task(f"envpool/{name}", 60, 5)
    for name in ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "CheetahRun-v1")
}
TASKS = GYMNAX | PLANTS | PHYSICS


@functools.cache
def gymnax_env(name):
    import gymnax

    return getattr(plants, name.partition(":")[2])() if ":" in name else gymnax.make(name)


def pool(task, count, seed):
    import envpool

    name = task.env.removeprefix("envpool/")
    return envpool.make(name, "gymnasium", num_envs=count, seed=seed, num_threads=1)


def flat(obs):
    return np.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(obs)], dtype="f4")


def gymnax_return(task, act):
    """The mean return of `act(obs)` over the fixed starts, through gymnax's own `step`."""
    env, params = gymnax_env(task.env)

    def episode(key):
        def step(carry, step_key):
            obs, state, alive = carry
            obs, state, reward, terminated, truncated, _ = env.step(
                step_key, state, act(obs), params
            )
            return (obs, state, alive & ~(terminated | truncated)), jnp.where(alive, reward, 0)

        keys = jax.random.split(key, params.max_steps_in_episode)
        return jax.lax.scan(step, (*env.reset(key, params), True), keys)[1].sum()

    return jax.vmap(episode)(jax.random.split(jax.random.key(99), task.episodes)).mean()


def pool_return(task, act):
    """The same in EnvPool, where `act` takes a batch of observations."""
    envs, total = pool(task, task.episodes, 99), 0.0
    obs, alive = envs.reset()[0], np.ones(task.episodes, bool)
    while alive.any():
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(act(flat(obs)), float))
        total, alive = total + reward[alive].sum(), alive & ~(terminated | truncated)
    return total / task.episodes
