"""The four update functions, against matrices, finite differences and Baird's figures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from dpgjax import actor_direction, actor_jacobian, td_direction, tdc_direction
from dpgjax.agents.soap import soap
from dpgjax.agents.step_sizes import whitened
from dpgjax.core.transitions import later_errors
from dpgjax.models.features import Fourier

pytestmark = pytest.mark.usefixtures("float64")


def policy(theta, obs):
    return jnp.tanh(theta["outer"] @ jnp.sin(theta["inner"] @ obs))


def random_theta(rng):
    return {"inner": rng.normal(size=(4, 3)), "outer": rng.normal(size=(2, 4))}


def finite_difference_jacobian(theta, obs):
    flat, unravel = ravel_pytree(theta)

    def act(x):
        parts = jax.device_get(unravel(x))
        return np.tanh(parts["outer"] @ np.sin(parts["inner"] @ obs))

    return np.array([(act(flat + h) - act(flat - h)) / 2e-6 for h in 1e-6 * np.eye(len(flat))])


@pytest.mark.parametrize("seed", range(3))
def test_jacobian_and_direction_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    theta, w, obs = random_theta(rng), random_theta(rng), rng.normal(size=(5, 3))
    jacobians = [finite_difference_jacobian(theta, one) for one in obs]
    np.testing.assert_allclose(actor_jacobian(policy, theta, obs[0]), jacobians[0], atol=1e-8)
    fisher = np.mean([j @ j.T for j in jacobians], axis=0)
    direction = ravel_pytree(actor_direction(policy, theta, w, obs))[0]
    np.testing.assert_allclose(direction, fisher @ ravel_pytree(w)[0], atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_critic_directions_are_the_papers_sums(seed):
    rng = np.random.default_rng(seed)
    phi, phi_next = rng.normal(size=(2, 7, 4))
    (w, u), reward = rng.normal(size=(2, 4)), rng.normal(size=7)
    discount = 0.9 * rng.integers(2, size=7)
    delta = reward + discount * (phi_next @ w) - phi @ w
    critic = (lambda w: phi @ w, lambda w: phi_next @ w)
    np.testing.assert_allclose(td_direction(*critic, w, reward, discount), delta @ phi / 7)
    dw, du = tdc_direction(*critic, w, u, reward, discount)
    np.testing.assert_allclose(dw, (delta @ phi - (discount * (phi @ u)) @ phi_next) / 7)
    np.testing.assert_allclose(du, (delta - phi @ u) @ phi / 7)


def test_a_column_of_rewards_is_refused_and_not_broadcast():
    phi = np.ones((3, 2))
    with pytest.raises(AssertionError, match="rank"):
        td_direction(lambda w: phi @ w, lambda w: phi @ w, np.ones(2), np.ones((3, 1)), 0.9)


def test_a_million_parameters_need_no_matrix():
    theta = jax.ShapeDtypeStruct((1000, 1000), float)
    program = jax.jit(actor_direction, static_argnums=0).lower(
        lambda p, s: jnp.tanh(p @ s), theta, theta, jax.ShapeDtypeStruct((64, 1000), float)
    )
    assert program.compile().memory_analysis().temp_size_in_bytes < 3 * 8 * 10**6


BAIRD = np.zeros((7, 8))
BAIRD[:6, :6], BAIRD[:6, 7], BAIRD[6, 6:] = 2 * np.eye(6), 1, (1, 2)
BAIRD_START = np.array([1.0, 1, 1, 1, 1, 1, 10, 1])
BAIRD_CRITIC = (lambda w: BAIRD @ w, lambda w: BAIRD[[6] * 7] @ w)


def test_td_diverges_on_bairds_example():
    def step(_, w):
        return w + 0.01 * td_direction(*BAIRD_CRITIC, w, np.zeros(7), 0.99)

    w = jax.lax.fori_loop(0, 1000, step, BAIRD_START)
    np.testing.assert_allclose(w, [114.434] * 6 + [6.850, 335.001], atol=1e-3)


def test_tdc_converges_on_bairds_example():
    def step(_, weights):
        dw, du = tdc_direction(*BAIRD_CRITIC, *weights, np.zeros(7), 0.99)
        return weights[0] + 0.005 * dw, weights[1] + 0.05 * du

    def bellman_error(w):  # the features span every function of 7 states, so none is projected out
        return np.sqrt(np.mean((0.99 * BAIRD[6] @ w - BAIRD @ w) ** 2))

    w, _ = jax.lax.fori_loop(0, 1000, step, (BAIRD_START, np.zeros(8)))
    assert bellman_error(BAIRD_START) == pytest.approx(8.221, abs=1e-3)
    assert bellman_error(w) == pytest.approx(0.0074, abs=1e-4)


def test_fourier_features_are_cosines():
    rng = np.random.default_rng(0)
    frequencies, phases, obs = (
        10 * rng.normal(size=(3, 500)),
        rng.uniform(0, 7, 500),
        rng.normal(size=3),
    )
    expected = np.sqrt(2 / 500) * np.cos(obs @ frequencies + phases)
    np.testing.assert_allclose(Fourier(frequencies, phases)(obs), expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_later_errors_turn_one_step_targets_into_lambda_returns(seed):
    rng, gamma, trace = np.random.default_rng(seed), 0.9, 0.7
    reward, values = rng.normal(size=6), rng.normal(size=7)
    expected = [reward[5] + gamma * values[6]]
    for t in reversed(range(5)):
        mixed = (1 - trace) * values[t + 1] + trace * expected[0]
        expected.insert(0, reward[t] + gamma * (values[t + 1] if t == 2 else mixed))
    targets, decay = reward + gamma * values[1:], gamma * trace * (np.arange(6) != 2)
    added = later_errors((targets - values[:6])[:, None], decay[:, None])[:, 0]
    np.testing.assert_allclose(targets + added, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_soap_is_adam_in_the_eigenbases_of_the_gradients(float64, seed):
    rng = np.random.default_rng(seed)
    gradients = rng.normal(size=(4, 4)) @ rng.normal(size=(250, 4, 3)) @ rng.normal(size=(3, 3))
    optimizer = soap(0.1)
    first = optimizer.init(jnp.zeros((4, 3)))
    ours = jax.lax.scan(lambda state, g: optimizer.update(g, state)[::-1], first, gradients)[1]
    U, V, rows, columns, mean, square = np.eye(4), np.eye(3), 0, 0, 0, 0
    for t, g in enumerate(gradients, 1):
        if t % 10 == 0:
            rows, columns = 0.96 * rows + g @ g.T, 0.96 * columns + g.T @ g
        if t % 100 == 0:
            new_U, new_V = np.linalg.eigh(rows)[1], np.linalg.eigh(columns)[1]
            left, right, U, V = new_U.T @ U, V.T @ new_V, new_U, new_V
            mean, square = left @ mean @ right, left**2 @ square @ right**2
        mean, square = 0.9 * mean + 0.1 * U.T @ g @ V, 0.99 * square + 0.01 * (U.T @ g @ V) ** 2
        step = mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.99**t))
        np.testing.assert_allclose(ours[t - 1], -0.1 * U @ step @ V.T, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_whitened_td_step_is_the_least_squares_fit_of_the_targets_in_any_units(seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-4, 5, 6)
    phi, phi_next = rng.normal(size=(2, 50, 6)) * units
    w, reward = rng.normal(size=6) / units, rng.normal(size=50)
    direction = td_direction(lambda w: phi @ w, lambda w: phi_next @ w, w, reward, 0.9)
    fit = np.linalg.lstsq(phi / units, reward + 0.9 * phi_next @ w)[0]
    np.testing.assert_allclose(
        (w + whitened(direction, lambda w: phi @ w, w)) * units, fit, atol=1e-3
    )
