"""The defaults on MuJoCo and Box2D: `env.name` and a million steps, as whole processes."""

import functools

from benchmarks import record

TASKS = (
    "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "envpool/CheetahRun-v1", "BipedalWalker-v3",
    "LunarLanderContinuous-v3", "Ant-v5", "Humanoid-v5",
)  # fmt: skip


def measure(name, seed, steps=1_000_000):
    summary = record.train(f"env.name={name}", f"stop.env_steps={steps}", f"seed={seed}")
    (run,) = summary["runs"]
    return {
        key: (summary | run)[key]
        for key in ("return", "final_return", "seconds", "peak_mb", "cores", "cores_busy", "timing")
    }


if __name__ == "__main__":
    parser = record.parser(__doc__, TASKS)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[11, 12, 13], help="tuning used 1000 up"
    )
    options = parser.parse_args()
    parts = {
        f"{name} {seed}": functools.partial(measure, name, seed)
        for seed in options.seeds
        for name in options.only
    }
    if TASKS[0] in options.only:  # to show whether memory grows with the steps
        parts["a tenth of the steps"] = functools.partial(measure, TASKS[0], 11, 100_000)
    record.each_once(options, "real_tasks.json", parts)
