"""`tune`: beside a random search, on plants that the defaults miss, and making configs/fast.

python -m benchmarks.tuning {random,plants,fast} NAME ...
"""

import functools
import tempfile

import yaml

import dpgjax
from benchmarks import record
from benchmarks.tasks import GYMNAX
from dpgjax.config.schema import with_key

FAST_HEADER = """\
# Tuned for the least time to reach and hold a return of {target}. It is the winner of
# python -m dpgjax tune {command}
"""
# Where a run can fail by chance, three seeds would pick a lucky trial.
CARE = {
    "pendulum": "seeds=8 eval.episodes=128 eval.every=50",
    "mountain-car": "seeds=12",
}


def tuned(*arguments):
    summary = record.train_cold(*arguments, command="tune")
    runs = summary["runs"]
    return summary["tuning"] | {
        "returns": [run["return"] for run in runs],
        "baseline": runs[0].get("baseline_return"),
        "seconds": summary["seconds"],
    }


def env_of(name):
    return GYMNAX[name].env if name in GYMNAX else f"benchmarks.plants:{name}"


def beside_random(name, seconds, method):
    return tuned(
        f"env.name={env_of(name)}",
        "algorithm=noidpg-td",
        f"stop.seconds={seconds}",
        f"tune.method={method}",
    )


def on_a_plant(name, seconds):
    env = env_of(name)
    return tuned(f"env.name={env}", f"eval.baseline={env}_pid", f"stop.seconds={seconds}")


def fast(name, seconds):
    """It rewrites the config, and counts the fresh seeds that end at the target or above."""
    start, target = f"benchmarks/starts/{name}.yaml", GYMNAX[name].target
    goal = f"tune.goal=time stop.return={target} stop.seconds={seconds}"
    command = f"--config {start} {goal} {CARE.get(name, '')}".strip()
    found, config = tuned(*command.split()), yaml.safe_load((record.ROOT / start).read_text())
    for key, value in (found["params"] | {"iterations": found["iterations"]}).items():
        config = with_key(config, key, value)
    (record.ROOT / "configs" / "fast" / f"{name}.yaml").write_text(
        FAST_HEADER.format(target=target, command=command)
        + yaml.safe_dump(config, default_flow_style=None, sort_keys=False, width=100)
    )
    with tempfile.TemporaryDirectory() as out:
        runs = dpgjax.run(f"fast/{name}", {"seeds": 16, "seed": 100}, out=out)["runs"]
    return found | {"last iterates": [run["final_return"] for run in runs]}


if __name__ == "__main__":
    parser = record.parser(__doc__)
    parser.add_argument("part", choices=("random", "plants", "fast"))
    parser.add_argument("names", nargs="+", help="gymnax tasks as in configs/fast, or plants")
    parser.add_argument("--seconds", type=int, default=300, help="of each search")
    options = parser.parse_args()
    measures = {
        "random": {x: functools.partial(beside_random, method=x) for x in ("tpe", "random")},
        "plants": {"plant": on_a_plant},
        "fast": {"fast": fast},
    }[options.part]
    parts = {
        f"{label} {name}": functools.partial(measure, name, options.seconds)
        for name in options.names
        for label, measure in measures.items()
    }
    record.each_once(options, "tuning.json", parts)
