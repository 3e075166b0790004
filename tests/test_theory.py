"""The exact answers, the diagnostics and the bounds."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from helpers import SMALL, cost_matrix, random_system, riccati_gain, settings

import dpgjax
from dpgjax.theory.bounds import Assumptions, theorem_1, theorem_2
from dpgjax.theory.diagnostics import diagnose, violations
from dpgjax.theory.moments import ritz_values

GAMMA, NOISE_STD = 0.8, 0.3
RAW = {
    "gamma": GAMMA,
    "noise": 0.5,
    "actor": {"policy": "linear", "features": {"bias": False}, "init_scale": 0.1, "lr": 0.01},
    "critic": {"lr": 0.1, "baseline_lr": 0.01},
    "warmup": {"observations": "raw", "rewards": "raw"},
    "diagnostics": {"episodes": 2048, "horizon": 50},
}
WHITE_NOISE = {"sampling.correlation": 0, "critic.curvature": "none"}


def value(system, gain):
    return -np.trace(cost_matrix(system, gain, GAMMA)) * (1 + GAMMA / (1 - GAMMA) * NOISE_STD**2)


def finite_difference_gradient(system, gain):
    nudges = 1e-6 * np.eye(gain.size).reshape(-1, *gain.shape)
    return np.array([value(system, gain + h) - value(system, gain - h) for h in nudges]) / 2e-6


def start(system, changes, seed=0):
    env = dpgjax.make_env("LQR", system | {"noise_std": NOISE_STD, "max_steps_in_episode": 20})
    algorithm = dpgjax.Algorithm(env, settings(RAW).replace(changes))
    return algorithm, jax.jit(dpgjax.Algorithm.init)(algorithm, jax.random.key(seed))


@pytest.mark.parametrize("seed", range(3))
def test_lqrs_exact_answers_match_scipy(float64, seed):
    system, rng = random_system(seed, 3, 2, radius=0.7), np.random.default_rng(seed)
    env = dpgjax.make_env("LQR", system | {"noise_std": NOISE_STD})
    model, gain = env.simulator.model(env.params), 0.05 * rng.normal(size=(2, 3))
    assert model.value(gain, GAMMA) == pytest.approx(value(system, gain))
    gradient = finite_difference_gradient(system, gain)
    np.testing.assert_allclose(model.gradient(gain, GAMMA).ravel(), gradient, rtol=1e-5)
    np.testing.assert_allclose(model.optimum(GAMMA)[0], riccati_gain(system, GAMMA), atol=1e-9)
    x, a, P = rng.normal(size=3), rng.normal(size=2), cost_matrix(system, gain, GAMMA)
    after = system["A"] @ x + system["B"] @ a
    cost = x @ system["Q"] @ x + a @ system["R"] @ a + GAMMA * after @ P @ after
    cost += GAMMA / (1 - GAMMA) * NOISE_STD**2 * np.trace(P)
    assert model.q_value(gain, GAMMA, x, a) == pytest.approx(-cost)


def test_exact_diagnostics_match_scipy_and_compatible_features_have_no_kappa(float64):
    for seed in range(3):
        system = random_system(seed, 3, 2, radius=0.7)
        algorithm, state = start(system, WHITE_NOISE, seed)
        found, gain = diagnose(algorithm, state).values, np.asarray(state.policy.theta)
        gradient = finite_difference_gradient(system, gain)
        source = np.eye(3) * (1 + GAMMA / (1 - GAMMA) * NOISE_STD**2)
        loop = GAMMA**0.5 * (system["A"] + system["B"] @ gain)
        fisher = np.kron(np.eye(2), scipy.linalg.solve_discrete_lyapunov(loop, source))
        np.testing.assert_allclose(found["gradient"], gradient, rtol=1e-5)
        np.testing.assert_allclose(found["fisher_spectrum"], np.linalg.eigvalsh(fisher))
        np.testing.assert_allclose(found["w_star"][:6], np.linalg.solve(fisher, gradient), 1e-5)
        assert found["kappa"] < 1e-8 and found["lambda"] > 0 and not violations(found)


@pytest.mark.parametrize(
    "changes",
    [{}, {"algorithm": "dpg-tdc", "probes": "none", "behavior.kind": "gaussian"}],
    ids=["noidpg-td", "dpg-tdc"],
)
def test_rollout_estimates_agree_with_exact_values_within_their_errors(changes):
    system = random_system(3, 2, 1, radius=0.7)
    exact = diagnose(*start(system, changes)).values
    algorithm, state = start(system, changes | {"diagnostics.exact": False})
    scores = []
    for seed in range(3):
        values, errors = diagnose(algorithm, state, jax.random.key(seed))
        for name in ("gradient", "gradient_norm_sq", "fisher_spectrum", "A", "D", "w_star"):
            miss, error = np.ravel(values[name] - exact[name]), np.ravel(errors[name])
            scores += list(miss / (error + 1e-4))
        assert errors["gradient_norm_sq"] < 0.2 * exact["gradient_norm_sq"]
    assert np.abs(scores).max() < 5
    assert 0.5 < np.std(scores) < 1.5


def test_a_singular_matrix_is_named_as_a_violated_assumption():
    changes = {"algorithm": "dpg-td", "probes": "none", "critic.advantage": "uncentered"}
    found = diagnose(*start(random_system(0, 2, 1, radius=0.5), changes)).values
    assert "Assumption 4: D is singular" in violations(found)


def test_the_bandits_gradient_is_that_of_its_cost():
    env = dpgjax.make_env("QuadraticBandit", {"C": [[2.0, 0.0], [0.0, 0.5]], "target": [1, -3]})
    algorithm = dpgjax.Algorithm(env, settings(RAW).replace({"actor.init_scale": None}))
    found = diagnose(algorithm, jax.jit(algorithm.init)(jax.random.key(0)), level="gradient")
    np.testing.assert_allclose(found.values["gradient"], [4, -3], rtol=1e-5)


def test_lanczos_finds_the_ends_of_a_spectrum():
    spectrum = jnp.concatenate([jnp.array([0.1, 9.0]), jnp.linspace(1, 2, 5000)])
    found = ritz_values(lambda v: spectrum * v, len(spectrum), jax.random.key(0), 32)
    np.testing.assert_allclose([found[0], found[-1]], [0.1, 9], rtol=1e-3)


def test_diagnostics_reach_the_metrics_and_the_report_and_change_no_result(tmp_path):
    job = SMALL | {"iterations": 5000, "actor.lr": 0.005, "critic.baseline_lr": 0.1}
    (plain,) = dpgjax.run(job, out=tmp_path / "plain")["runs"]
    (run,) = dpgjax.run(job, {"diagnostics.level": "full"}, out=tmp_path / "full")["runs"]
    assert run["final_return"] == pytest.approx(plain["final_return"], rel=1e-5)
    table = np.genfromtxt(tmp_path / "full" / "metrics.csv", delimiter=",", names=True)
    assert table["gradient_norm_sq"][-1] < table["gradient_norm_sq"][0] / 2
    assert table["cosine"][-1] > 0.5
    assert "Diagnostics" in (tmp_path / "full" / "report.html").read_text()


ONES = Assumptions(
    **{field.name: 1.0 for field in dataclasses.fields(Assumptions)} | {"gamma": 0.5}
)


def test_theorem_1s_constants_worked_by_hand():
    # C_Q = 1 + 1 and L_ν = 1/2, so L_Jβ = 2 (9/4 + 2), L_J = L_Jβ + 1/2 and L_w = 9 + 4 (9/2).
    assert (ONES.C_Q, ONES.L_J_beta, ONES.L_J) == (2, 8.5, 9)
    bound = theorem_1(ONES)
    assert (bound.critic_lr, bound.min_batch_size) == (1 / 8, 24)
    assert bound.actor_lr == pytest.approx(1 / 8 / (24 * 27))
    assert bound.per_iteration == pytest.approx(16 / bound.actor_lr + 144 * 8)
    with pytest.raises(dpgjax.InputError, match="critic_lr"):
        theorem_1(ONES, critic_lr=0.2)


def test_theorem_2s_constants_worked_by_hand():
    # With η = 1: C_G² = 5 · 2 and C_ℓ² = 2. L_w = L_Jβ + 2 C_Q / (1/2)² = 8.5 + 16.
    bound, alpha_w = theorem_2(ONES, eta=1.0), 1 / 20
    alpha_theta = alpha_w / (24 * 24.5)
    assert (bound.critic_lr, bound.min_batch_size) == pytest.approx((alpha_w, 24))
    assert bound.actor_lr == pytest.approx(alpha_theta)
    assert bound.per_iteration == pytest.approx(16 * 11_760 + 2880)
    # The drift L_w² α_θ² / α_w is 1/11,520, and the two variances are 12/400 and (2 / (1/2))².
    assert bound.per_sample == pytest.approx(48 * (0.03 + 16 / 11_520) * 2880 + 36 * 16)
    assert bound.per_kappa == pytest.approx(18 + 24 / 11_520)


@pytest.mark.parametrize("seed", range(5))
def test_a_plan_meets_its_epsilon_with_epsilon_to_the_minus_2_samples(seed):
    rng = np.random.default_rng(seed)
    drawn = {field.name: rng.uniform(0.5, 2) for field in dataclasses.fields(Assumptions)}
    constants = Assumptions(**drawn | {"gamma": 0.9, "kappa": 0.0})
    for bound in (theorem_1(constants), theorem_2(constants, eta=1.0)):
        coarse, fine = bound.plan(0.1), bound.plan(0.001)
        assert bound(fine.iterations, fine.batch_size) == pytest.approx(0.001, rel=1e-4)
        assert fine.samples / coarse.samples == pytest.approx(1e4, rel=1e-3)
