"""The c₃κ² term, and off-policy TD beside TDC."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import dpgjax
from benchmarks.theory.sweeps import LQR, floor, log_axes, slope, sweep, with_interval
from dpgjax.report.plots import panels


def bent(power, obs):
    """V's quadratic features, with |x₀|^power in place of x₀²."""
    return jnp.stack([1, jnp.abs(obs[0]) ** power, obs[0] * obs[1], obs[1] ** 2])


bent_18, bent_15, bent_10, bent_05 = (functools.partial(bent, p) for p in (1.8, 1.5, 1.0, 0.5))
FULL = {"diagnostics.level": "full", "iterations": 3000, "eval.every": 500, "seeds": 4}
LARGE_KAPPA = {
    "dpg-td without noise": {
        "algorithm": "dpg-td",
        "probes": "none",
        "critic.advantage": "uncentered",
        "critic.baseline": "none",
        "critic.lr": 0.01,
        "actor": {"lr": 0.0005, "init_scale": 0.1},
    },
    "dpg-tdc without curvature": {
        "algorithm": "dpg-tdc",
        "probes": "none",
        "behavior.kind": "gaussian",
        "critic": {"curvature": "none", "lr": 0.005, "baseline_lr": 0.004, "eta": 0.05},
        "actor.lr": 0.0001,
    },
}


def kappa():
    figure, (axes,) = panels(1)
    figure.set_size_inches(6, 3.6)
    kinds = [f"{__name__}:bent_{name}" for name in ("18", "15", "10", "05")]
    changes = {"batch_size": 512, "diagnostics.episodes": 4096, "sweep.critic.features.kind": kinds}
    metrics = sweep(LQR, FULL | changes)
    pairs = np.stack([floor(metrics["kappa"] ** 2), floor(metrics["gradient_norm_sq"])], axis=-1)
    axes.plot(*pairs.mean(axis=1).T, "o-", label="degraded features")
    found = {"slope": with_interval(lambda x: slope(*x.mean(axis=1).T), pairs)}
    for label, changes in LARGE_KAPPA.items():
        metrics = sweep(LQR, FULL | {"batch_size": 128} | changes)
        point = [
            float(np.nanmedian(values[..., -1]))
            for values in (metrics["kappa"] ** 2, metrics["gradient_norm_sq"])
        ]
        axes.plot(*point, "s", label=label)
        found[label] = point
    log_axes(axes, "The floor follows κ²", "measured κ²", "‖∇J‖²")
    return figure, found | {"degraded": pairs.mean(axis=1).tolist()}


def baird(rule):
    """The root mean square Bellman error over 1,000 expected updates."""
    phi = np.zeros((7, 8))
    phi[:6, :6], phi[:6, 7], phi[6, 6:] = 2 * np.eye(6), 1, (1, 2)
    q, q_next, reward = (lambda w: phi @ w), (lambda w: phi[[6] * 7] @ w), np.zeros(7)

    def step(weights, _):
        w, u = weights
        error = jnp.sqrt(jnp.mean((0.99 * q_next(w) - q(w)) ** 2))
        if rule == "td":
            return (w + 0.01 * dpgjax.td_direction(q, q_next, w, reward, 0.99), u), error
        dw, du = dpgjax.tdc_direction(q, q_next, w, u, reward, 0.99)
        return (w + 0.005 * dw, u + 0.05 * du), error

    start = (jnp.array([1.0, 1, 1, 1, 1, 1, 10, 1]), jnp.zeros(8))
    return np.asarray(jax.lax.scan(step, start, length=1001)[1])


# Stable, but it stretches some states before it shrinks them, and only first steps are sampled.
OFF_POLICY = {
    "env.params": {"A": [[0.3, 4.0], [0.0, 0.3]], "noise_std": 0.1},
    "algorithm": "dpg-tdc",
    "behavior.kind": "gaussian",
    "sampling.restart": 0.99,
    "iterations": 60_000,
    "batch_size": 64,
    "seeds": 4,
    "actor.lr": 1e-5,
    "critic": {"lr": 0.002, "baseline_lr": 0.002, "eta": 5},
    "sweep.critic.rule": ["td", "tdc"],
}


def off_policy():
    figure, axes = panels(2)
    metrics, found = sweep(LQR, OFF_POLICY), {}
    for index, rule in enumerate(("td", "tdc")):
        errors, norms = baird(rule), metrics["gradient_norm_sq"][index]
        axes[0].plot(np.arange(1, 1002), errors, label=rule.upper())
        axes[1].plot(metrics["iteration"][1:], metrics["td_error"][index, :, 1:].T, f"C{index}")
        found[rule] = {
            "baird_error": float(errors[-1]),
            "diverged": int(np.isnan(metrics["td_error"][index, :, -1]).sum()),
            "gradient_norm_sq": [float(np.median(norms[:, at])) for at in (0, -1)],
        }
    log_axes(axes[0], "Baird's example", "updates", "RMS Bellman error")
    log_axes(axes[1], "LQR, through the trainer", "iterations", "mean |δ|")
    return figure, found


PARTS = {"kappa": kappa, "off_policy": off_policy}
