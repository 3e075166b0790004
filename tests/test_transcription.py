"""Algorithms 1 and 2 in plain NumPy, fed the trainer's samples, in float64."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_system, settings, steps

import dpgjax

STATES, ACTIONS, ITERATIONS = 3, 2, 50
GAMMA, SIGMA, ALPHA_W, ALPHA_THETA, ETA = 0.9, 0.5, 0.02, 0.3, 0.5
THETA = 0.2 * np.random.default_rng(0).normal(size=(ACTIONS, STATES))
NETWORK = dpgjax.Network(lambda theta, s: jnp.tanh(theta @ s), THETA)


def mu(theta, s):
    return np.tanh(theta.reshape(ACTIONS, STATES) @ s)


def jacobian(theta, s):
    return np.kron(np.diag(1 - mu(theta, s) ** 2), s[:, None])


def phi(theta, s, a, algorithm, probes):
    if (algorithm, probes) == ("dpg-td", "none"):
        return jacobian(theta, s) @ a
    offset, padded = a - mu(theta, s), np.append(1, s)
    parts = [jacobian(theta, s) @ offset, np.outer(padded, padded)[np.triu_indices(STATES + 1)]]
    if algorithm == "dpg-tdc":
        parts.append(np.outer(offset, offset)[np.triu_indices(ACTIONS)] / SIGMA**2 / ACTIONS)
    return np.concatenate(parts)


@pytest.mark.parametrize("probes", ["none", "mirrored"])
@pytest.mark.parametrize("algorithm", ["dpg-td", "noidpg-td", "dpg-tdc"])
def test_the_trainer_takes_the_papers_steps(float64, algorithm, probes):
    system = random_system(1, STATES, ACTIONS, radius=0.6)
    changes = {
        "algorithm": algorithm,
        "probes": probes,
        "batch_size": 8,
        "gamma": GAMMA,
        "noise": SIGMA,
        "actor": {"policy": NETWORK, "optimizer": "sgd", "lr": ALPHA_THETA, "states": "discounted"},
        "critic": {"optimizer": "sgd", "lr": ALPHA_W, "baseline_lr": ALPHA_W, "eta": ETA},
        "critic.baseline": "linear",
        "critic.scale_by_noise": False,
        "critic.centering": None,
        "critic.curvature": "constant" if algorithm == "dpg-tdc" else "none",
        "warmup": {"observations": "raw", "rewards": "raw"},
    }
    if (algorithm, probes) == ("dpg-td", "none"):
        changes |= {"critic.advantage": "uncentered", "critic.baseline": "none"}
    if algorithm == "dpg-tdc":
        changes |= {"behavior.kind": "gaussian"}
    env = dpgjax.make_env("LQR", system | {"noise_std": 0.0, "max_steps_in_episode": 10})
    _, _, (states, infos) = steps(dpgjax.Algorithm(env, settings(changes)), ITERATIONS)
    batch, d = infos.batch, THETA.size

    theta = THETA.ravel()
    w = u = np.zeros_like(phi(theta, np.ones(STATES), np.ones(ACTIONS), algorithm, probes))
    for t in range(ITERATIONS):
        dw, du, count = 0, 0, batch.reward[t].size
        for probe, j in np.ndindex(batch.reward[t].shape):
            s = batch.states.obs[t, j]
            a = mu(theta, s) + batch.offsets[t, probe, j]
            reward = -(s @ system["Q"] @ s + a @ system["R"] @ a)
            s_next = system["A"] @ s + system["B"] @ a
            a_next = mu(theta, s_next)
            if (algorithm, probes) == ("noidpg-td", "none"):
                a_next = a_next + batch.next_offsets[t, probe, j]
            now, then = (phi(theta, *x, algorithm, probes) for x in ((s, a), (s_next, a_next)))
            delta = reward + GAMMA * then @ w - now @ w
            dw += delta * now - (algorithm == "dpg-tdc") * GAMMA * then * (now @ u)
            du += delta * now - now * (now @ u)
        jacobians = [jacobian(theta, s) for s in batch.actor_states.obs[t]]
        theta = theta + ALPHA_THETA * np.mean([j @ j.T @ w[:d] for j in jacobians], axis=0)
        w, u = w + ALPHA_W * dw / count, u + ETA * ALPHA_W * du / count

        ours = np.concatenate([part[t].ravel() for part in states.learner.w if part is not None])
        np.testing.assert_allclose(ours, w, atol=1e-10)
        np.testing.assert_allclose(states.learner.policy.theta[t].ravel(), theta, atol=1e-10)
    assert np.abs(theta - THETA.ravel()).max() > 0.005
