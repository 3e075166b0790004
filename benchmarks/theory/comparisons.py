"""Timescales, the effect of λ_Ψ, and mirrored probes, each at equal env steps."""

import itertools

import numpy as np

from benchmarks.theory.sweeps import LQR, floor, log_axes, slope, sweep, with_interval
from dpgjax.report.plots import panels

SCHEMES = {
    "single timescale": {},
    "two timescales": {"actor.decay": 0.6, "critic.decay": 0.4},
    "nested loop, k = 10": {"actor.every": 10},
}
STEPS = {
    "actor.lr": [0.0003, 0.001, 0.003, 0.01, 0.03],
    "critic.lr": [0.01, 0.03, 0.1, 0.3],
    "critic.baseline_lr": [0.01, 0.03, 0.06],
}


def timescales(axes):
    """Each is tuned on the same grid for its last quarter's ‖∇J‖², then run on fresh seeds."""
    found, budget = {}, {"iterations": 2000, "batch_size": 32, "eval.every": 100}
    for label, scheme in SCHEMES.items():
        tuning = sweep(LQR, budget | scheme | {"seed": 1000, "seeds": 4, "sweep": STEPS})
        best = np.nanargmin(tuning["gradient_norm_sq"][..., -5:].mean(axis=(1, 2)))
        steps = dict(zip(STEPS, [*itertools.product(*STEPS.values())][best], strict=True))
        metrics = sweep(LQR, budget | scheme | steps | {"seeds": 32})
        norms = metrics["gradient_norm_sq"]
        axes.plot(metrics["iteration"][1:], norms[0].mean(axis=0)[1:], label=label)
        found[label] = steps | {"end": with_interval(np.mean, norms[..., -5:])}
    log_axes(axes, "Timescales", "iterations", "‖∇J‖²")
    return found


def fisher(axes):
    """The env's noise widens ν, and so raises λ_Ψ. The steps stay as they are."""
    changes = {"iterations": 2000, "eval.every": 10, "batch_size": 128, "seeds": 4}
    changes |= {"actor.lr": 0.0005, "critic": {"normalize": True, "lr": 0.5, "baseline_lr": 0.5}}
    changes |= {"sweep.env.params.noise_std": [0.2, 0.5, 1.0, 2.0], "diagnostics.level": "full"}
    metrics = sweep(LQR, changes | {"env.params.max_steps_in_episode": 30})
    norms, least = metrics["gradient_norm_sq"], metrics["lambda_psi"][..., -1].mean(axis=1)

    def iterations(norms):
        curves = norms.mean(axis=1)
        return metrics["iteration"][np.argmax(curves < 0.01 * curves[:, :1], axis=1)]

    axes.plot(least, iterations(norms), "o-")
    log_axes(axes, "λ_Ψ and the rate", "λ_Ψ", "iterations to fall 100-fold")
    return {"slope": with_interval(lambda x: slope(least, iterations(x)), norms)}


def probes(axes):
    floors = []
    for kind, size in (("none", 64), ("mirrored", 32)):
        changes = {"probes": kind, "batch_size": size, "actor.states": "critic", "seeds": 16}
        changes |= {"algorithm": "noidpg-td", "iterations": 5000, "eval.every": 50}
        changes |= {"actor.lr": 0.001, "critic": {"baseline_lr": 0.01, "curvature": "none"}}
        if kind == "mirrored":
            changes["sampling.correlation"] = 0
        metrics = sweep(LQR, changes)
        norms = metrics["gradient_norm_sq"][0]
        axes.plot(metrics["env_steps"][0, 0, 1:], norms.mean(axis=0)[1:], label=f"probes: {kind}")
        floors.append(floor(norms))
    log_axes(axes, "Mirrored probes", "env steps", "‖∇J‖²")
    return {"gain": with_interval(lambda x: x[0].mean() / x[1].mean(), np.array(floors))}


def comparisons():
    figure, axes = panels(3)
    parts = (timescales, fisher, probes)
    return figure, {part.__name__: part(one) for part, one in zip(parts, axes, strict=True)}


PARTS = {"comparisons": comparisons}
