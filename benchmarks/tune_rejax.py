"""A small search for rejax's fastest settings on each task. It rewrites rejax_tuned.json.

python -m benchmarks.tune_rejax [task ...]
"""

import argparse
import json
import random

import jax

from benchmarks.race import crossing, curve, warm_up
from benchmarks.tasks import TASKS
from benchmarks.with_rejax import TUNED, Rejax

TUNING_SEEDS = (1000, 1001, 1002)
TRIALS = 10
LIMIT_S = 20

COMMON = {
    "learning_rate": [3e-4, 1e-3, 3e-3, 1e-2, 2e-2],
    "gamma": [0.9, 0.95, 0.97, 0.99, 0.995],
    "normalize_rewards": [False, True],
}
REPLAY = COMMON | {
    "num_envs": [1, 4, 16, 64],
    "num_epochs": [1, 2, 4],
    "batch_size": [64, 128, 256],
    "polyak": [0.8, 0.9, 0.95, 0.98, 0.995],
    "fill_buffer": [256, 1000, 4000],
}
SPACES = {
    "sac": REPLAY | {"width": [32, 64]},
    "td3": REPLAY | {"exploration_noise": [0.1, 0.3, 0.6, 1.0]},
    "ppo": COMMON
    | {
        "num_envs": [16, 32, 64, 128],
        "num_steps": [16, 32, 64, 128],
        "num_epochs": [2, 4, 8],
        "num_minibatches": [2, 4, 8, 16],
        "gae_lambda": [0.8, 0.9, 0.95],
        "ent_coef": [0.0, 0.01],
        "width": [32, 64],
    },
}
# Each search starts from rejax's own settings for Pendulum, and from two with many envs.
_OWN = {"num_envs": 1, "num_epochs": 1, "buffer_size": 10_000, "gamma": 0.99}
_WIDE = {
    "num_envs": 16, "num_epochs": 2, "batch_size": 256, "learning_rate": 3e-3, "gamma": 0.97,
    "buffer_size": 100_000, "fill_buffer": 1000, "polyak": 0.95,
}  # fmt: skip
_FAST = _WIDE | {"num_envs": 64, "num_epochs": 1, "batch_size": 128, "learning_rate": 1e-2}
_PPO = {
    "num_envs": 64, "num_steps": 32, "num_epochs": 4, "num_minibatches": 8, "gamma": 0.95,
    "learning_rate": 3e-3, "normalize_rewards": True, "ent_coef": 0.0,
}  # fmt: skip
STARTS = {
    "sac": [
        _OWN | {"fill_buffer": 256, "batch_size": 256, "learning_rate": 1e-2, "polyak": 0.98},
        _WIDE,
        _FAST | {"polyak": 0.9},
    ],
    "td3": [
        _OWN | {"fill_buffer": 1000, "batch_size": 100, "learning_rate": 1e-3, "polyak": 0.95},
        _WIDE,
        _FAST | {"polyak": 0.8, "fill_buffer": 4000},
    ],
    "ppo": [_PPO, _PPO | {"width": 32, "learning_rate": 1e-2}, _PPO | {"gamma": 0.99}],
}


def trial(algorithm, task, config, limit_s):
    """(median seconds to the target, minus the best return): lower is better in both."""
    contestant = Rejax(algorithm, task.env, config)
    warm_up(contestant)
    times, best = [], []
    for seed in TUNING_SEEDS:
        points = curve(contestant, seed, task.target, limit_s)
        times.append(crossing(points, task.target))
        best.append(max(point[2] for point in points))
        if times[0] > limit_s:
            return times[0], -best[0]
    return sorted(times)[1], -min(best)


def search(algorithm, task):
    """Hill climbing: each trial changes up to three settings of the best so far."""
    rng, space = random.Random(0), SPACES[algorithm]
    best, best_config = (float("inf"), float("inf")), None
    for index in range(TRIALS):
        if index < len(STARTS[algorithm]):
            config = STARTS[algorithm][-1 - index]
        else:
            config = best_config | {key: rng.choice(space[key]) for key in rng.sample([*space], 3)}
        outcome = trial(algorithm, task, config, min(LIMIT_S, 1.5 * best[0]))
        print(task.env, algorithm, outcome, config, flush=True)
        if best_config is None or outcome < best:
            best, best_config = outcome, config
        jax.clear_caches()
    return best_config


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*TASKS])
    for name in parser.parse_args().tasks:
        found = {algorithm: search(algorithm, TASKS[name]) for algorithm in SPACES}
        tuned = json.loads(TUNED.read_text()) if TUNED.exists() else {}
        TUNED.write_text(json.dumps(tuned | {name: found}, indent=1) + "\n")


if __name__ == "__main__":
    main()
