"""Env steps per second: dpgjax's, rejax's and the bare env's."""

import jax
import jax.numpy as jnp

import dpgjax
from benchmarks.record import fastest
from benchmarks.tasks import TASKS, gymnax_env


def stepper(config, overrides, iterations):
    """(the algorithm, a function that takes its state `iterations` further)."""
    algorithm = dpgjax.Algorithm(*dpgjax.from_config(config, overrides))
    return algorithm, lambda x: algorithm.advance(x, x.iteration + iterations, whole_blocks=True)


def _seconds(init, advance, runs):
    key = jax.random.key(0)
    if runs is not None:
        init, advance, key = jax.vmap(init), jax.vmap(advance), jax.random.split(key, runs)
    states, advance = [jax.jit(init)(key)], jax.jit(advance, donate_argnums=0)

    def call():
        states.append(advance(states.pop()))
        return states

    return fastest(call, repeats=3)


def step_rate(config, overrides=(), iterations=5000, runs=None):
    """Of one run, or of `runs` under vmap."""
    algorithm, advance = stepper(config, overrides, iterations)
    steps = algorithm.env_steps(iterations) - algorithm.env_steps(0)
    return steps * (runs or 1) / _seconds(algorithm.init, advance, runs)


def rejax_rate(runs):
    """Of its fastest SAC for Pendulum."""
    from benchmarks.race.with_rejax import Peer, known

    settings = known("pendulum")["sac"] | {"fill_buffer": 0}
    peer = Peer(TASKS["pendulum"], "sac", settings, steps := 50 * settings["num_envs"])
    return runs * steps / _seconds(peer.init, peer.advance, runs)


def bare_rate(env_name, lanes, steps=5000):
    """A scan of gymnax's `step_env` alone: no reset, no policy and no random draw."""
    env, params = gymnax_env(env_name)
    keys = jax.random.split(jax.random.key(0), lanes)
    actions = jax.random.normal(keys[0], (lanes, *env.action_space(params).shape))

    def step(carry, _):
        _, state, total = carry
        moved = jax.vmap(env.step_env, (0, 0, 0, None))(keys, state, actions, params)
        return (moved[0], moved[1], total + moved[2]), None

    start = (*jax.vmap(env.reset_env, (0, None))(keys, params), jnp.zeros(lanes))
    scan = jax.jit(lambda start: jax.lax.scan(step, start, length=steps)[0])
    return lanes * steps / fastest(lambda: scan(start), repeats=3)
