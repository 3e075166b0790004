"""The c₁/T and c₂/M terms, and the samples that ε costs."""

import numpy as np

from benchmarks.theory.sweeps import LQR, floor, log_axes, slope, sweep, with_interval
from dpgjax.report.plots import panels

SIZES = np.array([16, 48, 160, 512, 1600])
ALGORITHMS = {
    "dpg-td": {"probes": "mirrored"},
    "noidpg-td": {"probes": "none"},
    "dpg-tdc": {
        "probes": "none",
        "behavior.kind": "gaussian",
        "gamma": 0.5,  # TDC's slowest mode takes 1 / (1 - γ)² steps, where TD's takes 1 / (1 - γ)
        "critic": {"lr": 0.01, "baseline_lr": 0.008, "eta": 0.3},
        "actor.lr": 0.001,
        "iterations": 12_000,
    },
}


def measure(algorithm):
    changes = {"algorithm": algorithm, "iterations": 5000, "eval.every": 25}
    return sweep(LQR, changes | ALGORITHMS[algorithm] | {"sweep.batch_size": SIZES.tolist()})


def running_minimum(norms):
    return np.minimum.accumulate(norms.mean(axis=1), axis=-1)


def samples_needed(norms, steps, epsilons):
    """For each ε, the fewest env steps over the batch sizes whose floor is below it."""
    reached = running_minimum(norms)[None] <= epsilons[:, None, None]
    holds = floor(norms).mean(axis=1)[None, :, None] <= epsilons[:, None, None]
    return np.where(reached & holds, steps, np.inf).min(axis=(1, 2))


def analyse(algorithm, axes):
    metrics = measure(algorithm)
    norms, times = metrics["gradient_norm_sq"], metrics["iteration"]
    steps, floors = np.nanmax(metrics["env_steps"], axis=1), floor(norms).mean(axis=1)
    lowest = running_minimum(norms)[-1]
    falling = (times >= 100) & (lowest > 2 * floors[-1])
    epsilons = 2 * floors[-1] * np.logspace(0, 3, 10)
    axes[0].plot(SIZES, floors, "o-", label=algorithm)
    axes[1].plot(times[1:], lowest[1:])
    axes[2].plot(epsilons, samples_needed(norms, steps, epsilons), "o-")
    return {
        "floor_slope": with_interval(lambda x: slope(SIZES, floor(x).mean(axis=1)), norms),
        "minimum_slope": with_interval(
            lambda x: slope(times[falling], running_minimum(x)[-1, falling]), norms
        ),
        "sample_slope": with_interval(
            lambda x: slope(epsilons, samples_needed(x, steps, epsilons)), norms
        ),
        "diverged": int(np.isnan(norms[..., -1]).sum()),
    }


def rates():
    figure, axes = panels(3)
    found = {algorithm: analyse(algorithm, axes) for algorithm in ALGORITHMS}
    for one, power in zip(axes, (-1, -1, -2), strict=True):
        x, y = one.lines[0].get_data()
        guide = 3 * y[-1 if power == -2 else 0] * (x / x[-1 if power == -2 else 0]) ** float(power)
        one.plot(x, guide, "k:", label=f"slope {power}")
    log_axes(axes[0], "The floor", "batch size M", "‖∇J‖²")
    log_axes(axes[1], f"Running minimum, M = {SIZES[-1]}", "iterations T", "‖∇J‖²")
    log_axes(axes[2], "Samples to reach ε", "ε", "env steps")
    return figure, found


PARTS = {"rates": rates}
