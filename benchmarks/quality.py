"""Returns over many seeds: the shipped configs, the defaults, and LQR on unseen systems."""

import tempfile

import jax
import numpy as np

import dpgjax
from benchmarks import record
from benchmarks.tasks import TASKS

SHIPPED = {"pendulum": -158, "mountain-car": 93, "reacher": 59, "swimmer": 410}
DEFAULTS = {"pendulum": -175, "mountain-car": 90, "reacher": 55, "swimmer": 380}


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


def defaults():
    return {
        name: over_seeds({"env.name": TASKS[name].env}, {"seeds": 8}, target)
        for name, target in DEFAULTS.items()
    }


def lqr():
    """The last iterate's excess cost in percent, on six systems of each size."""

    def excess(seed, states, actions, settings):
        rng = np.random.default_rng(seed)
        A, B = rng.normal(size=(states, states)), rng.normal(size=(states, actions))
        A *= rng.uniform(0.5, 0.98) / np.abs(np.linalg.eigvals(A)).max()
        env = dpgjax.make_env("LQR", {"A": A, "B": B, "R": 10 ** rng.uniform(-1, 0.5)})
        policy = dpgjax.fit(jax.random.key(seed), env, settings).final_policy
        model, gamma = env.simulator.model(env.params), settings.gamma
        ours, best = policy(np.eye(states)).T, model.optimum(gamma)[0]
        return 100 * float(model.value(ours, gamma) / model.value(best, gamma) - 1)

    results = {}
    for algorithm in ("dpg-td", "noidpg-td", "dpg-tdc"):
        _, settings = dpgjax.from_config("lqr", {"algorithm": algorithm})
        for size in ((3, 2), (8, 4)):
            results[f"{algorithm} {size}"] = [excess(500 + i, *size, settings) for i in range(6)]
    return results


PARTS = {part.__name__: part for part in (shipped, defaults, lqr)}

if __name__ == "__main__":
    options = record.parser(__doc__, [*PARTS]).parse_args()
    dpgjax.tune_cpu()
    for name in options.only:
        record.save(options.out / "quality.json", name, PARTS[name]())
