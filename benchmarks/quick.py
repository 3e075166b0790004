"""dpgjax alone: each kind of run through each interface, scaling, overhead and a large sweep."""

import json
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np

import dpgjax
from benchmarks import record
from benchmarks.rates import stepper
from dpgjax.machine import use_compilation_cache

LINEAR = {"actor.policy": "linear"}
KINDS = {
    "replay-dpg, mlp": {"algorithm": "replay-dpg"},
    "noidpg-td, mlp": {},
    "noidpg-td, twins": {"algorithm": "noidpg-td", "probes": "twins", "sampling.twin_steps": 4},
    "dpg-td, polynomial": LINEAR | {"algorithm": "dpg-td", "actor.features.kind": "polynomial"},
    "dpg-tdc, rbf": LINEAR | {"algorithm": "dpg-tdc", "actor.features.kind": "rbf"},
    "stochastic-ac, identity": LINEAR | {"algorithm": "stochastic-ac"},
    "noidpg-td, fourier": LINEAR | {"actor.features.kind": "fourier"},
    "noidpg-td, tile": LINEAR | {"actor.features.kind": "tile"},
}
HOST_ENV = "gymnasium/Pendulum-v1"
HOSTED = {
    "replay-dpg, mlp": {"algorithm": "replay-dpg"},
    "noidpg-td, no probes": {"algorithm": "noidpg-td", "probes": "none"},
}
SIZES = {"small": (16, 4000), "large": (1024, 100)}  # batch size and iterations


def command_line(*arguments):
    """(seconds, peak MB, summary) of one whole process."""
    summary = record.train(*arguments)
    return summary["seconds"], summary["peak_mb"], summary


def fit_seconds(config, overrides=(), repeats=1):
    env, settings = dpgjax.from_config(config, overrides)
    return record.fastest(lambda: dpgjax.fit(jax.random.key(0), env, settings), repeats)


def sized(kinds, env):
    for name, kind in kinds.items():
        for size, (batch, iterations) in SIZES.items():
            config = kind | {"env.name": env, "batch_size": batch, "iterations": iterations}
            yield f"{name}, {size}", config | {"eval": {"every": iterations, "test_episodes": 32}}


def typed(config):
    return [f"{key}={json.dumps(value)}" for key, value in config.items()]


def interfaces(kinds=KINDS, env="Pendulum-v1", seeds=4):
    """Nanoseconds for each env step, evaluation included and compilation not."""

    def cost(summary):
        steps = sum(run["env_steps"] for run in summary["runs"])
        return 1e9 * (summary["timing"]["train_s"] + summary["timing"]["eval_s"]) / steps

    results = {}
    for name, config in sized(kinds, env):
        alone = record.train(*typed(config))
        with tempfile.TemporaryDirectory() as out:
            swept = dpgjax.run(config, {"seeds": seeds}, out=out)
        results[name] = {
            "fit": 1e9 * fit_seconds(config) / alone["runs"][0]["env_steps"],
            "command line": cost(alone),
            "sweep": cost(swept),
        }
    return results


def hosted():
    """The same on a host env. There `fit` starts its workers and loads its programs each time."""
    return interfaces(HOSTED, HOST_ENV, seeds=2)


def trials():
    """Microseconds for each iteration in `tune`'s trials, and in the training of its winner."""
    results = {}
    for env in ("Pendulum-v1", HOST_ENV):
        for name, config in sized(HOSTED, env):
            summary = record.train(*typed(config), "stop.seconds=20", command="tune")
            iterations = sum(run["iterations"] for run in summary["runs"])
            results[f"{env}, {name}"] = {
                "trials": 1e6 * summary["tuning"]["seconds_per_iteration"],
                "winner": 1e6 * summary["timing"]["train_s"] / iterations,
            }
    return results


def scaling():
    """Microseconds and compiled megabytes for one iteration of noidpg-td's default MLP."""

    def measure(changes):
        algorithm, advance = stepper({"env.name": "Pendulum-v1", "probes": "mirrored"}, changes, 25)
        state = jax.jit(algorithm.init)(jax.random.key(0))
        program = jax.jit(advance).lower(state).compile()
        memory = program.memory_analysis()
        return {
            "parameters": sum(leaf.size for leaf in jax.tree.leaves(state.policy.theta)),
            "us": 1e6 * record.fastest(lambda: program(state), 3) / 25,
            "mb": (memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e6,
        }

    return {
        "batch_size": {size: measure({"batch_size": size}) for size in (64, 512, 4096, 32768)},
        "width": {size: measure({"actor.hidden": [size] * 2}) for size in (32, 100, 316, 1000)},
    }


def overhead():
    """Whole processes with warm caches: a script that calls `fit`, and the command line."""
    trial = {"env.name": "Reacher-misc", "iterations": 5000}
    iterations = int(round(30 / fit_seconds(trial) * 5000, -4))
    job = ("env.name=Reacher-misc", f"iterations={iterations}")
    script = (
        "import dpgjax, jax; from dpgjax.machine import use_compilation_cache;"
        "dpgjax.tune_cpu(); use_compilation_cache();"
        f"arguments = jax.random.key(0), *dpgjax.from_config(None, {job});"
    )
    subprocess.run([sys.executable, "-c", script + "dpgjax.fit(*arguments)"])
    variants = {"command line": (), "sweep of 2": ("seeds=2",)}
    for extra in variants.values():
        command_line(*job, *extra, "iterations=1")
    seconds = {name: [] for name in ("fit", *variants)}
    for _ in range(3):  # in turn, because a shared machine drifts by as much as the overhead
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", script + "float(dpgjax.fit(*arguments).best_return)"])
        seconds["fit"].append(time.perf_counter() - started)
        for name, extra in variants.items():
            seconds[name].append(command_line(*job, *extra)[0])
    return {"iterations": iterations} | seconds


def sweep():
    variants = {
        "1,024 runs": (),
        "10x runs": ("seeds=160",),
        "10x iterations": ("iterations=10000",),
    }
    results = {}
    for name, changes in variants.items():
        seconds, peak, summary = command_line("--config", "sweeps/pendulum", *changes)
        results[name] = {"s": seconds, "peak_mb": peak, "compilations": summary["compilations"]}
    return results


def large_log():
    """Peak memory against file size, for one and ten million logged transitions."""
    results, rng = {}, np.random.default_rng(0)
    for rows in (10**6, 10**7):
        obs, actions = (rng.standard_normal((rows, size), np.float32) for size in (8, 2))
        obs = obs.reshape(-1, 100, 8).cumsum(axis=1).reshape(rows, 8)
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            flags = {"terminals": np.zeros(rows, bool), "timeouts": np.arange(rows) % 100 == 99}
            np.savez(file, observations=obs, actions=actions, rewards=-(obs[:, 0] ** 2), **flags)
            seconds, peak, _ = command_line(f"data.path={file.name}", "iterations=2000")
            results[rows] = {"file_mb": file.tell() / 1e6, "peak_mb": peak, "s": seconds}
    return results


PARTS = {
    part.__name__: part
    for part in (interfaces, hosted, trials, scaling, overhead, sweep, large_log)
}

if __name__ == "__main__":
    options = record.parser(__doc__, [*PARTS]).parse_args()
    dpgjax.tune_cpu()
    use_compilation_cache()
    for name in options.only:
        record.save(options.out / "quick.json", name, PARTS[name]())
