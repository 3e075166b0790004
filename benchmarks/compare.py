"""dpgjax beside its peers: time to a target, whole processes, batches of runs and step rates.

python -m benchmarks.compare [--torch-python PEERS_VENV/bin/python]
"""

import json
import math
import os
import statistics
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import dpgjax
from benchmarks import record
from benchmarks.tasks import SEEDS, TASKS
from dpgjax.report import plots

# The other imports start JAX, so they wait until `tune_cpu` has run.
PEERS = ("sac", "td3", "ppo")
PENDULUM = TASKS["pendulum"]
PLAIN_ENV = dict(os.environ)


def summarise(curves, target):
    from benchmarks.race import median_crossing

    return {
        "seconds": median_crossing(curves, target),
        "env_steps": median_crossing(curves, target, 1),
        "reached": sum(points[-1][2] >= target for points in curves),
        "seeds": len(curves),
        "curves": [[*points[: -1 : max(1, len(points) // 16)], points[-1]] for points in curves],
    }


def race(_):
    from benchmarks.race import curve, warm_up
    from benchmarks.with_dpgjax import Dpgjax
    from benchmarks.with_rejax import tuned

    results = {}
    for name, task in TASKS.items():
        contestants = {
            "dpgjax defaults": Dpgjax({"env.name": task.env}, donates=True),
            "dpgjax fast": Dpgjax(f"fast/{name}"),
        }
        contestants |= {f"rejax {peer}": tuned(name, peer) for peer in PEERS}
        results[name] = {}
        for label, contestant in contestants.items():
            warm_up(contestant)
            curves = []
            for seed in SEEDS:
                curves.append(curve(contestant, seed, task.target, task.limit_s))
                if sum(points[-1][2] < task.target for points in curves) > len(SEEDS) / 2:
                    break  # the median is settled
            results[name][label] = summarise(curves, task.target)
    return results


def torch_peers(options):
    if options.torch_python is None:
        return None
    module, python = "benchmarks.with_torch_peers", options.torch_python
    found = json.loads(record.whole_process(module, python=python, env=PLAIN_ENV)[1])
    return found | {"sbx": summarise(found["sbx"], PENDULUM.target)}


def fastest_peer(options):
    entries = record.read(options.out / "compare.json")["race"]["pendulum"]
    peer = min(PEERS, key=lambda peer: entries[f"rejax {peer}"]["seconds"] or math.inf)
    return peer, entries[f"rejax {peer}"]


def processes(options):
    """rejax is told how many steps its median seed needs, and is scored once, at the end."""
    peer, entry = fastest_peer(options)
    seconds, returns = {}, []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as scratch:
            env = PLAIN_ENV | {
                "JAX_COMPILATION_CACHE_DIR": scratch,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            for cache in ("cold", "warm"):
                out = Path(scratch, cache)
                ours = ("dpgjax.train", "--config", "fast/pendulum", f"seed={seed}", "--out", out)
                theirs = ("benchmarks.with_rejax", "pendulum", peer, entry["env_steps"], seed)
                commands = {
                    f"dpgjax {cache}": ours,
                    f"rejax {cache}": (*theirs[:3], int(theirs[3]), seed),
                    "help": ("dpgjax.train", "--help"),
                    "config error": ("dpgjax.train", "env.name=LQR", "gamma=2"),
                }
                for label, command in commands.items():
                    seconds.setdefault(label, []).append(record.whole_process(*command, env=env)[0])
            returns.append(record.read(out / "summary.json")["runs"][0]["return"])
    medians = {label: statistics.median(values) for label, values in seconds.items()}
    return medians | {"dpgjax returns": returns}


def batches(options):
    """Runs that reach the Pendulum target for each second of training, on all cores."""
    from benchmarks.with_rejax import tuned

    with tempfile.TemporaryDirectory() as out:
        summary = dpgjax.run("fast/pendulum", {"seeds": 256}, out=out)
    reached = sum(run["return"] >= PENDULUM.target for run in summary["runs"])
    rates = {"dpgjax 256": reached / summary["timing"]["train_s"]}
    contestant = tuned("pendulum", fastest_peer(options)[0])
    init, train, score = (
        jax.pmap(jax.vmap(part)) for part in (contestant.init, contestant.train, contestant.score)
    )
    for width in (1, 4, 8):
        shape = (jax.local_device_count(), width)
        score(train(init(jax.random.split(jax.random.key(0), shape)))).block_until_ready()
        histories = []
        for batch in range(8 // width):
            state, seconds, done = init(jax.random.split(jax.random.key(batch), shape)), 0, False
            histories.append([])
            while seconds < 3 * width * fastest_peer(options)[1]["seconds"]:
                started = time.perf_counter()
                state = jax.block_until_ready(train(state))
                seconds += time.perf_counter() - started
                done |= np.asarray(score(state)) >= PENDULUM.target
                histories[-1].append((done.sum(), seconds))
        totals = np.sum([rows[: min(map(len, histories))] for rows in histories], axis=0)
        rates[f"rejax {math.prod(shape)}"] = float(max(totals[:, 0] / totals[:, 1]))
    return rates


def step_rates(_):
    from benchmarks.with_dpgjax import bare_rate, step_rate

    base = {"env.name": PENDULUM.env, "actor.policy": "linear"}
    rbf = {"actor.features": {"kind": "rbf", "count": 256}}
    rates = {}
    for size in (32, 256):
        rates[f"batch {size}"] = {
            "bare": bare_rate(PENDULUM.env, 2 * size),
            "linear": step_rate(base, {"batch_size": size}),
            "rbf": step_rate(base, rbf | {"batch_size": size, "actor.natural": True}),
            "tile": step_rate("degris", {"batch_size": size}),
        }
    return rates


def draw(results, path):
    figure, axes = plots.panels(len(TASKS), columns=2)
    figure.set_size_inches(9, 6)
    if results.get("torch_peers"):
        results["race"]["pendulum"]["sbx td3"] = results["torch_peers"]["sbx"]
    for one, (name, entries) in zip(axes, results["race"].items(), strict=True):
        for index, (label, entry) in enumerate(entries.items()):
            for seed, points in enumerate(entry["curves"]):
                seconds, _, score = np.array(points, float).T
                style = {"color": f"C{index}", "alpha": 0.7, "linewidth": 1}
                one.plot(seconds, score, label=None if seed else label, **style)
        one.axhline(TASKS[name].target, color="black", linestyle=":")
        one.set(title=name, xscale="log", xlabel="seconds of training", ylabel="return")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=100)


PARTS = {part.__name__: part for part in (race, torch_peers, processes, batches, step_rates)}

if __name__ == "__main__":
    parser = record.parser(__doc__, [*PARTS])
    parser.add_argument("--torch-python", help="the Python of a venv with the torch-peers extra")
    options = parser.parse_args()
    dpgjax.tune_cpu()
    for name in options.only:
        record.save(options.out / "compare.json", name, PARTS[name](options))
    draw(record.read(options.out / "compare.json"), options.out / "race.png")
