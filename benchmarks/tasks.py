"""The tasks, their targets, and the one scorer that every contestant faces."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Task(NamedTuple):
    env: str
    target: float
    limit_s: float  # of training time for one seed


TASKS = {
    "pendulum": Task("Pendulum-v1", -170, 20),
    "mountain-car": Task("MountainCarContinuous-v0", 90, 20),
    "reacher": Task("Reacher-misc", 57, 30),
    "swimmer": Task("Swimmer-misc", 380, 30),
}
EPISODES = 128
SEEDS = range(100, 105)  # which decided nothing: tuning, on both sides, used seeds from 1000 up


@functools.cache
def gymnax_env(name):
    import gymnax

    return gymnax.make(name)


def mean_return(name, act):
    """The mean return of `act(obs)` over the fixed starts, through gymnax's own `step`."""
    env, params = gymnax_env(name)

    def episode(key):
        def step(carry, step_key):
            obs, state, alive = carry
            obs, state, reward, terminated, truncated, _ = env.step(
                step_key, state, act(obs), params
            )
            return (obs, state, alive & ~(terminated | truncated)), jnp.where(alive, reward, 0)

        keys = jax.random.split(key, params.max_steps_in_episode)
        return jax.lax.scan(step, (*env.reset(key, params), True), keys)[1].sum()

    return jax.vmap(episode)(jax.random.split(jax.random.key(99), EPISODES)).mean()
