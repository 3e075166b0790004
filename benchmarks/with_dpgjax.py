"""dpgjax as a contestant, and its step rate beside the bare env's."""

import jax
import jax.numpy as jnp

import dpgjax
from benchmarks.record import fastest
from benchmarks.tasks import gymnax_env, mean_return
from dpgjax.config.experiment import load_config
from dpgjax.core.transitions import BLOCK


class Dpgjax:
    def __init__(self, config, overrides=(), iterations=BLOCK, donates=False):
        """`train` takes `iterations`. The warm-up is inside `init`, and so on the clock."""
        self.algorithm = algorithm = dpgjax.Algorithm(*dpgjax.from_config(config, overrides))
        self.init = jax.jit(algorithm.init)
        self.train = jax.jit(
            lambda state: algorithm.advance(state, state.iteration + iterations, whole_blocks=True),
            donate_argnums=0 if donates else (),
        )
        env_name = load_config(config, overrides).env.name
        self.score = jax.jit(lambda state: mean_return(env_name, state.policy))

    def env_steps(self, state):
        return self.algorithm.env_steps(int(state.iteration))


def step_rate(config, overrides=(), iterations=5000, runs=None):
    """Env steps per second of one run, or of `runs` under vmap."""
    contestant = Dpgjax(config, overrides, iterations)
    init, train, key = contestant.init, contestant.train, jax.random.key(0)
    if runs is not None:
        init, train, key = jax.vmap(init), jax.jit(jax.vmap(train)), jax.random.split(key, runs)
    state = init(key)
    steps = (contestant.algorithm.env_steps(iterations) - contestant.algorithm.env_steps(0)) * (
        runs or 1
    )
    return steps / fastest(lambda: train(state), repeats=3)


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
