"""Independent answers, and ways to drive the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import scipy.linalg

import dpgjax

FIXTURES = Path(__file__).parent / "fixtures"
# A run that takes milliseconds. Tests share it, so that they share its compilation.
SMALL = {
    "env.name": "LQR",
    "iterations": 200,
    "batch_size": 16,
    "gamma": 0.9,
    "actor.policy": "linear",
    "actor.lr": 0.02,
    "critic.lr": 0.1,
    "critic.baseline_lr": 0.03,
    "eval.test_episodes": 32,
}


REPLAY = {
    "env.name": "LQR",
    "algorithm": "replay-dpg",
    "iterations": 200,
    "batch_size": 16,
    "actor.hidden": [8],
    "critic.hidden": [8],
    "critic.optimizer": "adam",  # which compiles sooner
    "replay": {"capacity": 2000, "random_steps": 200},
    "eval": {"every": 50, "episodes": 4, "test_episodes": 4},
}


def settings(changes):
    return dpgjax.Settings(algorithm="noidpg-td", probes="mirrored").replace(changes)


def arguments(overrides):
    return [f"{key}={json.dumps(value)}" for key, value in overrides.items()]


def start_train(*args, env=None, prelude="", **kwargs):
    entry = f"{prelude}\nimport runpy; runpy.run_module('dpgjax.train', run_name='__main__')"
    return subprocess.Popen(
        [sys.executable, "-c", entry, *map(str, args)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **kwargs,
    )


def finish(process):
    """(exit status, output)."""
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    return process.returncode, output


def summary_of(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((folder / "summary.json").read_text(), parse_constant=refuse)


def random_system(seed, states, actions, radius=0.9):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(states, states))
    return {
        "A": A * radius / np.abs(np.linalg.eigvals(A)).max(),
        "B": rng.normal(size=(states, actions)),
        "Q": np.diag(rng.uniform(0.5, 2, states)),
        "R": np.diag(rng.uniform(0.1, 1, actions)),
    }


def cost_matrix(system, gain, gamma):
    A, B, Q, R = (np.asarray(system[name]) for name in "ABQR")
    loop = np.sqrt(gamma) * (A + B @ gain)
    assert np.abs(np.linalg.eigvals(loop)).max() < 1
    return scipy.linalg.solve_discrete_lyapunov(loop.T, Q + gain.T @ R @ gain)


def riccati_gain(system, gamma):
    A, B, Q, R = (np.asarray(system[name]) for name in "ABQR")
    P = scipy.linalg.solve_discrete_are(np.sqrt(gamma) * A, np.sqrt(gamma) * B, Q, R)
    return -np.linalg.solve(R + gamma * B.T @ P @ B, gamma * B.T @ P @ A)


def gain_of(policy):
    size = policy.layout.obs_size
    return np.asarray(policy(np.eye(size)) - policy(np.zeros(size)), float).T


def excess_cost(system, policy, gamma):
    """The policy's discounted cost over the Riccati optimum's, less 1."""
    gains = gain_of(policy), riccati_gain(system, gamma)
    ours, best = (np.trace(cost_matrix(system, gain, gamma)) for gain in gains)
    return ours / best - 1


def fits(env, config, seeds, **kwargs):
    return [dpgjax.fit(jax.random.key(seed), env, config, **kwargs) for seed in seeds]


def steps(algorithm, count, seed=0):
    """(the first state, the last, and every iteration's (state after it, info), stacked)."""

    @jax.jit
    def run(algorithm, key):
        def step(state, _):
            state, info = algorithm.step(state)
            return state, (state, info)

        first = algorithm.init(key)
        return first, *jax.lax.scan(step, first, length=count)

    return jax.device_get(run(algorithm, jax.random.key(seed)))


def gymnasium_return(name, policy, episodes):
    import gymnasium

    envs = gymnasium.make_vec(name, episodes, vectorization_mode="sync")
    obs, _ = envs.reset(seed=0)
    total, alive = np.zeros(episodes), np.ones(episodes, bool)
    while alive.any():
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(policy(obs)))
        total += alive * reward
        alive &= ~(terminated | truncated)
    return total.mean()
