"""A sweep's metrics as arrays, and slopes with intervals."""

import tempfile
from pathlib import Path

import numpy as np

import dpgjax

SEEDS = 8
# The default 2 x 1 system, with the paper's plain steps and the exact gradient as the measure.
LQR = {
    "env": {"name": "LQR", "params": {"noise_std": 0.5}},
    "algorithm": "dpg-td",
    "seeds": SEEDS,
    "confirm_seeds": 0,
    "gamma": 0.8,
    "noise": 0.5,
    "actor": {"policy": "linear", "features": {"bias": False}, "lr": 0.005, "states": "discounted"},
    "critic": {"lr": 0.05, "baseline_lr": 0.02, "centering": None},
    "warmup": {"observations": "raw", "rewards": "raw"},
    "sampling": {"start_pool": 8},
    "eval": {"episodes": 1, "test_episodes": 1},
    "diagnostics": {"level": "gradient"},
}


def sweep(config, overrides):
    """Each column of metrics.csv as [configuration, seed, validation]. NaN after a divergence."""
    with tempfile.TemporaryDirectory() as out:
        summary = dpgjax.run(config, overrides, out=out)
        table = np.genfromtxt(Path(out, "metrics.csv"), delimiter=",", names=True, deletechars="")
    iterations, columns = np.unique(table["iteration"], return_inverse=True)
    metrics = {}
    for name in table.dtype.names:  # NumPy spells "return" as "return_"
        grid = np.full((len(summary["runs"]), len(iterations)), np.nan)
        grid[table["run"].astype(int), columns] = table[name]
        metrics[name.rstrip("_")] = grid.reshape(len(summary["ranking"]), -1, len(iterations))
    return metrics | {"iteration": iterations}


def floor(values):
    """The mean over the second half of the validations."""
    return values[..., values.shape[-1] // 2 :].mean(axis=-1)


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def with_interval(statistic, values):
    """[estimate, low, high]: a 95% bootstrap interval over the seeds, axis 1 of `values`."""
    seeds = values.shape[1]
    picks = np.random.default_rng(0).integers(seeds, size=(300, seeds))
    low, high = np.nanquantile([statistic(values[:, pick]) for pick in picks], [0.025, 0.975])
    return [float(statistic(values)), float(low), float(high)]


def log_axes(axes, title, x_label, y_label):
    axes.set(title=title, xlabel=x_label, ylabel=y_label, xscale="log", yscale="log")
    axes.tick_params(which="minor", labelbottom=False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small", frameon=False)
