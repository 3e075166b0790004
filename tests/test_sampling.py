"""What the samplers draw, and the sampling faults that other trainers have shipped."""

import numpy as np
import pytest
from helpers import random_system, settings, steps

import dpgjax

LINEAR = {"actor.policy": "linear", "actor.lr": 1e-30, "critic.lr": 1e-3, "batch_size": 64}
RAW = {"warmup": {"observations": "raw", "rewards": "raw"}, "critic.baseline_lr": 1e-6}


def batches(name, params, changes, count):
    algorithm = dpgjax.Algorithm(dpgjax.make_env(name, params), settings(LINEAR | RAW | changes))
    first, _, (_, infos) = steps(algorithm, count)
    return first, infos.batch


@pytest.mark.parametrize("algorithm", ["dpg-td", "noidpg-td", "dpg-tdc"])
def test_d_and_nu_have_lqrs_exact_covariances(algorithm):
    system, gamma, sigma, horizon = random_system(0, 3, 2, radius=0.7), 0.8, 0.5, 40
    changes = {
        "algorithm": algorithm,
        "probes": "mirrored" if algorithm == "dpg-td" else "none",
        "gamma": gamma,
        "noise": sigma,
        "batch_size": 256,
        "actor": {"states": "discounted", "init_scale": 0.1, "features": {"bias": False}},
        "behavior.kind": "gaussian" if algorithm == "dpg-tdc" else "policy",
    }
    params = system | {"noise_std": 0.3, "max_steps_in_episode": horizon}
    first, batch = batches("LQR", params, changes, 840)
    A, B = system["A"], system["B"]
    loop = A if algorithm == "dpg-tdc" else A + B @ first.policy.theta

    def covariance(noise, weights):
        by_age = [np.eye(3)]
        for _ in range(horizon - 1):
            by_age.append(loop @ by_age[-1] @ loop.T + 0.09 * np.eye(3) + noise**2 * B @ B.T)
        return np.average(by_age, axis=0, weights=weights)

    d = covariance(sigma * (algorithm != "dpg-td"), np.ones(horizon))
    nu = covariance(sigma * (algorithm == "dpg-tdc"), gamma ** np.arange(horizon))
    for obs, exact in ((batch.states.obs, d), (batch.actor_states.obs, nu)):
        spans = obs[horizon:].reshape(16, -1, 3)  # each long enough to be nearly independent
        moments = np.einsum("gni,gnj->gij", spans, spans) / spans.shape[1]
        error = moments.std(axis=0, ddof=1) / 4
        assert (np.abs(moments.mean(axis=0) - exact) < 5 * error).all()
        assert error.max() < 0.02 * exact.max()


@pytest.mark.parametrize("ends_at", [1000, 3])
def test_only_a_terminal_state_cuts_the_target_and_no_target_sees_a_reset(ends_at):
    _, batch = batches("custom_envs:Clock", {"ends_at": ends_at}, {"gamma": 0.5}, 30)
    age, next_age = batch.states.obs[:, None, :, 0], batch.next_states.obs[..., 0]
    assert (next_age == age + 1).all()
    assert next_age.max() == min(ends_at, 5)
    np.testing.assert_array_equal(batch.discount, np.where(next_age == ends_at, 0, 0.5))
    assert len(np.unique(age[-1])) == min(ends_at, 5), "the chains' clocks are staggered"


def test_a_reward_of_shape_1_is_one_reward():
    _, column = batches("custom_envs:ColumnReward", {}, {"gamma": 0.5}, 30)
    _, scalar = batches("custom_envs:Clock", {}, {"gamma": 0.5}, 30)
    np.testing.assert_array_equal(column.reward, scalar.reward, strict=True)


def test_noise_is_independent_and_scaled_to_asymmetric_bounds():
    _, batch = batches("custom_envs:Clock", {}, {"probes": "none", "noise": 0.1}, 400)
    actions = batch.next_states.obs[:, 0, :, 1:]
    np.testing.assert_allclose(actions.mean((0, 1)), [2.5, -20], atol=0.03)
    np.testing.assert_allclose(actions.std((0, 1)), [0.25, 1.0], rtol=0.03)
    correlations = np.corrcoef(actions.reshape(400, -1).T) - np.eye(128)
    assert np.abs(correlations).max() < 0.3


def test_mirrored_probes_share_the_envs_noise():
    _, batch = batches("LQR", {"noise_std": 1.0}, {}, 5)
    np.testing.assert_allclose(batch.action[:, 0], -batch.action[:, 1], atol=1e-20)
    gap = batch.next_states.obs[:, 0] - batch.next_states.obs[:, 1]
    np.testing.assert_allclose(gap, 2 * batch.action[:, 0] @ [[0.0, 1.0]], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "mean", "std"),
    [
        ("uniform", [2.5, -20], [5 / 12**0.5, 20 / 12**0.5]),
        ("custom_envs:constant_behavior", [1, -12], [0, 0]),
    ],
)
def test_behaviours_act_in_the_envs_units(kind, mean, std):
    changes = {"algorithm": "dpg-tdc", "probes": "none", "behavior.kind": kind}
    _, batch = batches("custom_envs:Clock", {}, changes, 400)
    actions = batch.next_states.obs[..., 1:].reshape(-1, 2).astype(float)
    np.testing.assert_allclose(actions.mean(0), mean, atol=0.15)
    np.testing.assert_allclose(actions.std(0), std, rtol=0.02, atol=1e-4)
