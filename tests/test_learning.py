"""The shipped configs and the defaults learn. benchmarks/quality.py runs them on more seeds."""

import numpy as np
import pytest
from helpers import excess_cost, fits, gymnasium_return, random_system, settings

import dpgjax
from dpgjax.core.spaces import Box
from dpgjax.core.transitions import Transition
from dpgjax.models.scaling import Measurement


@pytest.mark.parametrize("algorithm", ["dpg-td", "noidpg-td", "dpg-tdc"])
@pytest.mark.slow
def test_lqr_ends_within_1_percent_of_the_riccati_optimum(algorithm):
    _, config = dpgjax.from_config("lqr", {"algorithm": algorithm})
    for seed, size in enumerate([(8, 4), (2, 1), (2, 1, 1.2)], 200):
        system = random_system(seed, *size)
        (result,) = fits(dpgjax.make_env("LQR", system), config, [seed])
        assert excess_cost(system, result.final_policy, config.gamma) < 0.01


@pytest.mark.slow
def test_lqr_balances_a_cart_pole_whose_input_is_weak():
    A = [[1, 0.02, 0, 0], [0, 1, -0.01434, 0], [0, 0, 1, 0.02], [0, 0, 0.31552, 1]]
    env, config = dpgjax.from_config(
        "lqr", {"env.params": {"A": A, "B": [[0], [0.019512], [0], [-0.029268]]}}
    )
    for result in fits(env, config, range(2)):
        assert 0 < excess_cost(vars(env.params), result.final_policy, config.gamma) < 0.01


@pytest.mark.parametrize("name", ["paper/noidpg-td", "paper/dpg-tdc"])
def test_the_papers_noisy_algorithms_learn_lqr(name):
    env, config = dpgjax.from_config(name)
    for result in fits(env, config, range(2)):
        assert excess_cost(vars(env.params), result.final_policy, config.gamma) < 0.01


def test_the_papers_noise_free_algorithm_learns_where_q_is_linear():
    env, config = dpgjax.from_config("paper/dpg-td")
    optimum = 100 * np.sqrt(2 / np.pi) * np.linalg.norm(env.params.G, axis=1).sum()
    assert all(result.final_return > 0.95 * optimum for result in fits(env, config, range(3)))


@pytest.mark.parametrize(
    ("name", "target", "twin"),
    [("pendulum", -158, "Pendulum-v1"), ("mountain-car", 93, "MountainCarContinuous-v0")],
)
def test_policies_reach_their_targets_and_do_as_well_in_gymnasium(name, target, twin):
    results = fits(*dpgjax.from_config(name), range(2))
    assert all(
        min(result.best_return, result.final_return + 0.02 * abs(target)) > target
        for result in results
    )
    assert gymnasium_return(twin, results[0].policy, 128) > target - 0.05 * abs(target)


@pytest.mark.parametrize(("name", "target"), [("reacher", 59), ("swimmer", 410), ("degris", 4400)])
@pytest.mark.slow
def test_shipped_configs_reach_their_targets(name, target):
    for run in fits(*dpgjax.from_config(name), range(2)):
        assert run.best_return > target and run.final_return > 0.95 * target


@pytest.mark.slow
def test_defaults_learn_an_env_in_awkward_units():
    """A tank that is at its set point from the first step on would score 30,000."""
    env = dpgjax.make_env("heater:Heater")
    assert all(run.final_return > 29_000 for run in fits(env, settings({}), range(2)))


@pytest.mark.parametrize(
    "changes",
    [
        {"actor.features.kind": "polynomial"},
        {"actor.features": {"kind": "fourier", "count": 64}},
        {"actor.features": {"kind": "rbf", "count": 64}},
        {"actor.features.kind": "tile"},
        {"actor.features.kind": "custom_envs:cubics"},
        {"algorithm": "stochastic-ac"},
        {"algorithm": "dpg-tdc"},
    ],
    ids=str,
)
def test_linear_policies_learn_at_their_default_steps(changes):
    config = settings({"actor.policy": "linear"} | changes)
    for result in fits(dpgjax.make_env("heater:Heater"), config, range(2)):
        assert result.final_return > 28_000


def cart_returns(changes, name="Cart", **params):
    env, config = (
        dpgjax.make_env(f"plants:{name}", params),
        settings({"iterations": 3000} | changes),
    )
    return lambda **more: np.array(
        [run.final_return for run in fits(env.with_params(**more), config, range(3))]
    )


@pytest.mark.parametrize(("policy", "floor"), [("mlp", -2.5), ("linear", -15)])
def test_a_sensor_that_first_moves_late_is_learned_in_any_units(policy, floor):
    returns = cart_returns({"actor.policy": policy}, moves_at=80, max_steps_in_episode=200)
    plain = returns(unit=1.0)
    assert plain.min() > floor  # ignoring the target costs 40
    for unit in (1e-4, 1e4):
        assert abs(returns(unit=unit).mean() - plain.mean()) <= max(np.ptp(plain), 0.05)


def test_a_sensor_that_moves_only_after_the_warm_up_is_learned_too():
    returns = cart_returns({"warmup.steps": 8}, moves_at=80, max_steps_in_episode=200)
    assert returns(unit=1e4).min() > -3


def test_an_input_that_is_mostly_zero_is_not_blown_up():
    obs = np.float32(np.arange(4000) % 1000 == 0)[:, None]
    rows = Transition(obs, obs, obs[:, 0], obs, *np.zeros((2, 4000), bool))
    scales = Measurement(0.9, True, True, True, True, True)(rows, Box.of(-np.inf, np.inf, (1,)))
    assert scales.scaler(obs).max() < 2.1


def test_a_nan_at_a_terminal_state_harms_nothing():
    assert cart_returns({}, "Brittle")().min() > -2


def test_a_time_limit_folded_into_done_changes_no_result():
    folded, plain = (cart_returns({}, name, bonus=100.0)() for name in ("FoldsTheLimit", "Cart"))
    np.testing.assert_allclose(folded, plain, atol=0.3)
