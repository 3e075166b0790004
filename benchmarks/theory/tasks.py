"""Silver's bandit, Degris's pendulum, and a task with two optima."""

import itertools

import jax
import numpy as np

import dpgjax
from benchmarks.theory.sweeps import log_axes, sweep
from dpgjax.report.plots import panels

BANDIT = {
    "env.name": "QuadraticBandit",
    "probes": "none",
    "iterations": 10_000,
    "batch_size": 1,
    "confirm_seeds": 0,
    "actor": {"policy": "linear", "features": {"bias": False}},
    "critic": {"features": {"bias": False}, "baseline_lr": 0.1},
    "warmup": {"observations": "raw", "rewards": "raw"},
    "eval": {"episodes": 1, "test_episodes": 1},
}
GRID = {
    "actor.lr": [0.001, 0.002, 0.004],
    "critic.lr": [0.001, 0.003, 0.01],
    "noise": [0.03, 0.1, 0.3, 1.0],
}
# Costs after 10,000 steps, read off Figure 1 of Silver et al. (2014).
PUBLISHED = {"noidpg-td": [0.002, 0.015, 0.025], "stochastic-ac": [0.004, 0.24, 10]}
SIZES = (10, 25, 50)


def bandit():
    """One sample for each update. Both are tuned on one grid, and scored by the mean action."""
    figure, axes = panels(3)
    found = {}
    for (index, size), (color, algorithm) in itertools.product(
        enumerate(SIZES), enumerate(PUBLISHED)
    ):
        changes = {"algorithm": algorithm, "env.params.size": size}
        variance = {"actor.noise_lr": [1e-4, 1e-3]} if algorithm == "stochastic-ac" else {}
        metrics = sweep(BANDIT, changes | {"seeds": 8, "sweep": GRID | variance})
        costs = -metrics["return"]
        chosen = costs[np.nanargmin(costs[:, :3, -1].mean(axis=1)), 3:]  # the other seeds report
        curve = np.median(chosen, axis=0)
        axes[index].plot(metrics["iteration"][1:], curve[1:], label=algorithm)
        axes[index].plot(10_000, PUBLISHED[algorithm][index], f"C{color}x")
        log_axes(axes[index], f"m = {size} (x: published)", "steps", "cost")
        found[f"{algorithm} {size}"] = float(curve[-1])
    return figure, found


def control():
    figure, axes = panels(2)
    metrics = sweep("degris", {"seeds": 8})
    returns = metrics["return"][0]
    axes[0].plot(metrics["env_steps"][0, 0] / 1000, returns.T, "C0", linewidth=0.8)
    axes[0].axhline(4400, color="black", linestyle=":")
    axes[0].set(title="Degris's pendulum", xlabel="thousand env steps", ylabel="return")

    changes = {"env.name": "TwoPeaks", "iterations": 2000, "batch_size": 8, "noise": 0.1}
    changes |= {"actor.init_scale": 0.8, "actor.lr": 0.02, "critic.lr": 0.2, "probes": "mirrored"}
    env, settings = dpgjax.from_config(BANDIT, changes)

    def first_and_last(key):
        first = dpgjax.Algorithm(env, settings).init(key).policy
        return first(np.ones(1)), dpgjax.fit(key, env, settings).final_policy(np.ones(1))

    starts, ends = jax.jit(jax.vmap(first_and_last))(jax.random.split(jax.random.key(0), 64))
    axes[1].plot(starts, ends, ".")
    axes[1].set(title="Two optima: 1 is the higher", xlabel="first action", ylabel="last action")
    return figure, {
        "degris_best": np.sort(returns.max(axis=1)).tolist(),
        "degris_last": np.sort(returns[:, -1]).tolist(),
        "degris_steps": metrics["env_steps"][0, 0, -1],
        "two_peaks": {peak: int(np.sum(np.abs(ends - peak) < 0.05)) for peak in (-1, 1)},
    }


PARTS = {"bandit": bandit, "control": control}
