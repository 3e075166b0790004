"""The defaults on TargetGym's plants, beside each plant's tuned PID on the same episodes."""

import functools
import statistics

from benchmarks import plants, record

EPISODES = "eval.test_episodes=32"


def defaults(name, seed):
    summary = record.train(f"env.name=benchmarks.plants:{name}", EPISODES, f"seed={seed}")
    found = summary | summary["runs"][0]
    return {key: found[key] for key in ("return", "final_return", "env_steps", "seconds", "cores")}


def compatible(name):
    """This run also scores the PID, which would be on the clock of the others."""
    env = f"benchmarks.plants:{name}"
    arguments = f"env.name={env}", "algorithm=noidpg-td", f"eval.baseline={env}_pid", EPISODES
    (run,) = record.train(*arguments)["runs"]
    return {"return": run["return"], "pid": run["baseline_return"]}


def mpc():
    from target_gym.provenance import load_recorded_baselines

    recorded = load_recorded_baselines()
    return {x: statistics.mean(recorded[x]["mpc_returns"]) for x in plants.TUNING + plants.HELD_OUT}


if __name__ == "__main__":
    parser = record.parser(__doc__, [*plants.TUNING, *plants.HELD_OUT])
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3])
    options = parser.parse_args()
    parts = {"mpc": mpc}
    for name in options.only:
        parts |= {f"{name} {x}": functools.partial(defaults, name, x) for x in options.seeds}
        parts[f"{name} noidpg-td"] = functools.partial(compatible, name)
    record.each_once(options, "control.json", parts)
