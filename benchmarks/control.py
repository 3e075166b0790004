"""The defaults on TargetGym's plants, beside each plant's tuned PID on the same episodes."""

import functools
import statistics

from target_gym.provenance import load_recorded_baselines

from benchmarks import plants, record


def measure(name, overrides):
    summary = record.train(
        f"env.name=benchmarks.plants:{name}",
        f"eval.baseline=benchmarks.plants:{name}_pid",
        "eval.test_episodes=32",
        *overrides,
    )
    columns = {
        key: [run[key] for run in summary["runs"]]
        for key in ("return", "final_return", "env_steps")
    }
    mpc = statistics.mean(load_recorded_baselines()[name]["mpc_returns"])
    return columns | {
        "pid": summary["runs"][0]["baseline_return"],
        "mpc": mpc,
        "seconds": summary["seconds"],
    }


if __name__ == "__main__":
    parser = record.parser(__doc__, [*plants.TUNING, *plants.HELD_OUT])
    parser.add_argument("overrides", nargs="*", default=["seeds=3"], help="key=value")
    options = parser.parse_args()
    parts = {
        " ".join([name, *options.overrides]): functools.partial(measure, name, options.overrides)
        for name in options.only
    }
    record.each_once(options, "control.json", parts)
