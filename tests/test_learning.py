"""The shipped configs and the defaults learn. benchmarks/quality.py runs them on more seeds."""

import numpy as np
import pytest
from helpers import excess_cost, fits, gymnasium_return, random_system, settings

import dpgjax


@pytest.mark.parametrize("algorithm", ["dpg-td", "noidpg-td", "dpg-tdc"])
def test_lqr_ends_within_1_percent_of_the_riccati_optimum(algorithm):
    _, config = dpgjax.from_config("lqr", {"algorithm": algorithm})
    for seed, size in enumerate([(8, 4), (8, 4), (2, 1), (2, 1)], 200):
        system = random_system(seed, *size)
        (result,) = fits(dpgjax.make_env("LQR", system), config, [seed])
        assert excess_cost(system, result.final_policy, config.gamma) < 0.01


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
    assert all(result.best_return > target for result in results)
    assert gymnasium_return(twin, results[0].policy, 128) > target - 0.05 * abs(target)


@pytest.mark.parametrize(("name", "target"), [("reacher", 59), ("swimmer", 410), ("degris", 4400)])
def test_shipped_configs_reach_their_targets(name, target):
    assert all(run.best_return > target for run in fits(*dpgjax.from_config(name), range(2)))


def test_defaults_learn_an_env_in_awkward_units():
    """A tank that is at its set point from the first step on would score 30,000."""
    env = dpgjax.make_env("heater:Heater")
    assert all(run.best_return > 29_000 for run in fits(env, settings({}), range(2)))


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
