"""`fit` and `Algorithm` as pure functions, and the examples in docs/examples."""

import jax
import jax.numpy as jnp
import meta_gradient
import networks
import numpy as np
import own_scan
import pytest
from helpers import REPLAY, SMALL, fits, settings, steps

import dpgjax
from dpgjax.training.schedule import validation_points


def small(changes=None):
    return dpgjax.from_config(SMALL, changes or {})


def test_vmap_over_keys_rates_and_env_params_gives_each_runs_own_result():
    env, config = small()

    def final_return(key, lr, noise_std):
        changed = env.with_params(noise_std=noise_std), config.replace({"actor.lr": lr})
        return dpgjax.fit(key, *changed).final_return

    keys, rates, noises = jax.random.split(jax.random.key(0), 3), [0.01, 0.02, 0.04], [0, 0.1, 0.5]
    together = jax.jit(jax.vmap(final_return))(keys, jnp.array(rates), jnp.array(noises))
    alone = [final_return(*run) for run in zip(keys, rates, map(float, noises), strict=True)]
    np.testing.assert_allclose(together, alone, rtol=1e-4)
    assert len(set(together.tolist())) == 3


def test_advance_takes_the_iterations_that_step_takes():
    algorithm = dpgjax.Algorithm(*small())
    first, stepped, _ = steps(algorithm, 60)
    advance = jax.jit(dpgjax.Algorithm.advance)
    advanced = advance(algorithm, advance(algorithm, first, 7), 60)
    assert advanced.iteration == 60
    np.testing.assert_allclose(advanced.policy.theta, stepped.policy.theta, atol=1e-6)


def test_the_best_iterate_is_the_best_validated_one():
    for result in fits(*small({"actor.lr": 0.3}), range(4)):
        assert (
            result.best_iteration == result.metrics["iteration"][result.metrics["return"].argmax()]
        )


def test_a_run_that_blows_up_is_flagged_and_keeps_a_finite_policy():
    (result,) = fits(*small({"critic.lr": 1e4}), [0])
    assert result.diverged and np.isnan(result.final_return)
    assert np.isfinite(result.best_return) and np.isfinite(result.policy(np.ones(2))).all()


def test_evaluation_uses_the_overridden_env_params():
    env = dpgjax.make_env("custom_envs:NestedObservation", {"bonus": 100, "ends_at": 4})
    (result,) = fits(env, settings({"iterations": 2000}), [0])
    assert result.best_return == pytest.approx(400, abs=0.5)
    obs = {"image": np.zeros((3, 2)), "inner": {"age": 0.0}}
    assert result.policy(obs)[0] == pytest.approx(4, abs=0.3)


def test_a_run_ends_on_its_budget_with_a_validation():
    rng = np.random.default_rng(0)
    for iterations in [1, 50, 10**9, *rng.integers(1, 10**5, 50).tolist()]:
        for every in (None, iterations // 7 + 1):
            points = list(validation_points(iterations, every or 50, every is None))
            assert points[-1] == iterations and (np.diff(points) > 0).all()
            assert len(points) < 120


def test_env_steps_count_probes_and_both_samplers_past_2_to_the_31():
    algorithm = dpgjax.Algorithm(*small({"algorithm": "dpg-td", "actor.states": "discounted"}))
    assert algorithm.env_steps(10**9) == 10**9 * 16 * (1 + 2 + 1) + 64 * 128


@pytest.mark.parametrize("changes", [SMALL, REPLAY], ids=["chains", "replay"])
@pytest.mark.slow
def test_compiled_memory_is_the_state_and_a_constant_whatever_the_runs_length(changes):
    def temporary_bytes(more):
        env, config = dpgjax.from_config(changes, more)
        program = jax.jit(lambda key: dpgjax.fit(key, env, config).best_return)
        return program.lower(jax.random.key(0)).compile().memory_analysis().temp_size_in_bytes

    short = temporary_bytes({"iterations": 2000})
    assert temporary_bytes({"iterations": 10**8, "eval.every": None}) < short + 10_000
    if changes is REPLAY:
        row = 4 * (2 + 1 + 1 + 2) + 2
        assert (
            0.9
            < (temporary_bytes({"iterations": 2000, "replay.capacity": 10**6}) - short)
            / (10**6 * row)
            < 1.2
        )


def test_nested_loop_moves_the_actor_every_k_iterations():
    _, _, (states, _) = steps(dpgjax.Algorithm(*small({"actor.every": 4})), 12)
    moved = np.diff(states.agent.policy.theta, axis=0).any(axis=(1, 2))
    assert np.flatnonzero(moved).tolist() == [2, 6, 10]


def test_natural_step_is_the_decayed_rate_times_w():
    changes = {"actor.natural": True, "actor.decay": 0.5, "actor.decay_after": 2}
    _, _, (states, _) = steps(dpgjax.Algorithm(*small(changes)), 12)
    rates = 0.02 * (1 + np.arange(1, 12) / 2) ** -0.5
    expected = rates[:, None, None] * states.agent.w.advantage[:-1]
    np.testing.assert_allclose(np.diff(states.agent.policy.theta, axis=0), expected, atol=1e-8)


@pytest.mark.parametrize("name", networks.ACTORS)
def test_example_networks_learn(name):
    for seed in range(2):
        result = networks.train(networks.ACTORS[name], seed)
        assert result.best_return > -13 > result.metrics["return"][0]


def test_example_of_an_own_scan_finds_the_target():
    for seed in range(3):
        np.testing.assert_allclose(own_scan.train(jax.random.key(seed)), own_scan.TARGET, atol=0.1)


def test_example_meta_gradient_matches_a_finite_difference():
    value = jax.jit(jax.value_and_grad(meta_gradient.value_after_training))
    slope = (value(0.0205)[0] - value(0.0195)[0]) / 0.001
    assert abs(slope) > 1
    assert value(0.02)[1] == pytest.approx(float(slope), rel=0.02)
