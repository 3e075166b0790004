"""`fit`: training, validation at intervals, and the best iterate."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.config.settings import Settings
from dpgjax.core.trees import pytree, select
from dpgjax.core.updates import Params
from dpgjax.envs.interface import Env
from dpgjax.envs.rollouts import episode_returns
from dpgjax.models.policies import Policy
from dpgjax.sources.dataset import Transitions
from dpgjax.theory.diagnostics import diagnostic_metrics
from dpgjax.training.schedule import validation_points
from dpgjax.training.trainer import Algorithm, State


@pytree
class Best:
    """The best iterate on the validation episodes. The theorems bound it, not the last one."""

    theta: Params
    validation_return: jax.Array
    iteration: jax.Array


@pytree
class Result:
    """Returns are means over test episodes. They are NaN without an env, and carry no gradient."""

    policy: Policy  # the best iterate
    final_policy: Policy
    best_return: jax.Array
    final_return: jax.Array
    best_iteration: jax.Array
    diverged: jax.Array
    metrics: dict[str, jax.Array]  # one entry for each validation
    state: State


def init_run(algorithm: Algorithm, key: jax.Array, start: Policy | None) -> tuple[State, Best]:
    state = algorithm.init(key, start)
    return state, Best(state.policy.theta, jnp.array(-jnp.inf, float), jnp.int32(0))


def returns(env: Env | None, policy: Policy, keys: jax.Array) -> jax.Array:
    if env is None:
        return jnp.full(len(keys), jnp.nan)
    env, policy = jax.lax.stop_gradient((env, policy))
    return episode_returns(env, policy.act, keys)


def validation_keys(settings: Settings, state: State) -> jax.Array:
    """The same starts at every validation of a run, so that its iterates compare fairly."""
    # The complement, so that they share no key with the iterations.
    key = jax.random.wrap_key_data(~state.key_data, impl="threefry2x32")
    return jax.random.split(key, settings.eval.episodes)


def test_keys(settings: Settings) -> jax.Array:
    key = jax.random.key(np.uint32(settings.eval.seed), impl="threefry2x32")
    return jax.random.split(key, settings.eval.test_episodes)


def keep_best(algorithm: Algorithm, state: State, best: Best, score: jax.Array) -> Best:
    # With no env to validate in, the latest sound iterate is the best that is known.
    better = ~state.diverged & ((algorithm.env is None) | (score > best.validation_return))
    return select(better, Best(state.policy.theta, score, state.iteration), best)


def measure(
    algorithm: Algorithm, state: State, score: jax.Array, diagnose: Any = True
) -> dict[str, jax.Array]:
    """The metrics of one validation. They are NaN once the run has diverged."""
    learner = state.learner
    metrics = {"return": score, "td_error": state.health.td_error * learner.critic.reward_scale}
    if learner.log_noise is not None:
        metrics["noise"] = learner.noise(algorithm.settings).mean()
    if algorithm.settings.diagnostics.level != "off":
        frozen = jax.lax.stop_gradient((algorithm, state))
        shapes = diagnostic_metrics.eval_shape(*frozen)
        skipped = jax.tree.map(lambda like: jnp.full((), jnp.nan, like.dtype), shapes)
        metrics |= jax.lax.cond(diagnose, lambda: diagnostic_metrics(*frozen), lambda: skipped)
    return {name: jnp.where(state.diverged, jnp.nan, value) for name, value in metrics.items()}


@jax.jit
def fit(
    key: jax.Array,
    env: Env | None,
    settings: Settings | None = None,
    *,
    data: Transitions | None = None,
    start: Policy | None = None,
) -> Result:
    """One whole run. Pure: use it under `jit`, `vmap`, `grad` and `scan`."""
    settings = settings or Settings()
    algorithm = Algorithm(env, settings, data)
    points = np.array(validation_points(settings.iterations, settings.eval.every), np.int32)
    longest = int(np.diff(points).max())

    def train_and_validate(carry: tuple[State, Best], stop: jax.Array) -> Any:
        state, best = carry
        state = algorithm.advance(state, stop, longest)
        score = returns(env, state.policy, validation_keys(settings, state)).mean()
        return (state, keep_best(algorithm, state, best, score)), measure(algorithm, state, score)

    (state, best), metrics = jax.lax.scan(
        train_and_validate, init_run(algorithm, key, start), jnp.asarray(points)
    )
    keys = test_keys(settings)
    both = jax.tree.map(lambda *thetas: jnp.stack(thetas), best.theta, state.policy.theta)
    best_return, final_return = jax.lax.map(
        lambda theta: returns(env, state.policy.with_theta(theta), keys).mean(), both
    )
    diverged = state.diverged | ((env is not None) & ~jnp.isfinite(final_return))
    return Result(
        policy=dataclasses.replace(state.policy, theta=best.theta),
        final_policy=state.policy,
        best_return=best_return,
        final_return=jnp.where(diverged, jnp.nan, final_return),
        best_iteration=best.iteration,
        diverged=diverged,
        metrics={"iteration": jnp.asarray(points), **metrics},
        state=state,
    )
