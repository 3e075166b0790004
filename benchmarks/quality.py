"""Returns over many seeds: the shipped configs, the defaults, and LQR on unseen systems."""

import functools
import itertools
import tempfile

import jax
import numpy as np

import dpgjax
from benchmarks import record
from benchmarks.lqr_systems import NAMED, excess, random_system, riccati_gain
from benchmarks.tasks import TASKS

SHIPPED = {"pendulum": -158, "mountain-car": 93, "reacher": 59, "swimmer": 410}
DEFAULTS = {"pendulum": -155, "mountain-car": 94, "reacher": 61, "swimmer": 420}


def over_seeds(config, seeds, target):
    with tempfile.TemporaryDirectory() as out:
        returns = sorted(run["return"] for run in dpgjax.run(config, seeds, out=out)["runs"])
    return {"target": target, "reached": sum(x >= target for x in returns), "returns": returns}


def shipped():
    results = {}
    for name, target in SHIPPED.items():
        with tempfile.TemporaryDirectory() as out:
            cold = {"XDG_CACHE_HOME": out, "HOME": out}
            arguments = ("dpgjax.train", "--config", name, "--out", out)
            seconds, _ = record.whole_process(*arguments, env=cold)
        results[name] = over_seeds(name, {"seeds": 16}, target) | {"cold_process_s": seconds}
    return results


def defaults(name):
    return over_seeds({"env.name": TASKS[name].env}, {"seeds": 8}, DEFAULTS[name])


def lqr():
    """The last iterate's (excess cost in percent, spectral radius), for three seeds."""
    sizes = itertools.product(((2, 1), (3, 2), (5, 2), (8, 4)), (0.9, 1.1, 1.2, 1.3))
    systems = NAMED | {
        f"{size} of radius {radius}": random_system(500 + index, *size, radius)
        for index, (size, radius) in enumerate(sizes)
    }
    _, settings = dpgjax.from_config("lqr")
    results = {}
    for name, system in systems.items():
        env = dpgjax.make_env("LQR", system)
        fits = [dpgjax.fit(jax.random.key(seed), env, settings) for seed in range(3)]
        results[name] = [excess(env, one.final_policy, settings.gamma) for one in fits]
    return results


def unstable():
    """The defaults' returns, the Riccati gain's on the same episodes, and the radius near rest."""
    results = {}
    for name in ("double integrator", "cart-pole"):
        env, found = dpgjax.make_env("LQR", NAMED[name]), []
        A, B = np.asarray(env.params.A), np.asarray(env.params.B)
        gain = jax.numpy.asarray(riccati_gain(env, 1.0))
        with tempfile.TemporaryDirectory() as out:
            changes = {"seeds": 2, "seed": 1, "eval.baseline": lambda x, gain=gain: gain @ x}
            summary = dpgjax.run({"env": {"name": "LQR", "params": NAMED[name]}}, changes, out=out)
            for index, run in enumerate(summary["runs"]):
                slope = jax.jacobian(dpgjax.load_policy(out, run=index))(np.zeros(len(A)))
                radius = float(np.abs(np.linalg.eigvals(A + B @ slope)).max())
                found.append((run["return"], run["baseline_return"], radius))
        results[name] = found
    return results


PARTS = {part.__name__: part for part in (shipped, lqr, unstable)}
PARTS |= {name: functools.partial(defaults, name) for name in DEFAULTS}

if __name__ == "__main__":
    options = record.parser(__doc__, [*PARTS]).parse_args()
    dpgjax.tune_cpu()
    record.each_once(options, "quality.json", {name: PARTS[name] for name in options.only})
