"""From 300,000 logged steps of a half-trained policy, with no simulator."""

import functools
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import dpgjax
from benchmarks import record

HALF_TRAINED = {"HalfCheetah-v5": 4000, "Hopper-v5": 1200}  # the logger stops at this return
ROWS, LANES, NOISE = 300_000, 20, 0.1


def log_of(name, policy):
    """(the log, the mean return of its whole episodes)."""
    envs = gymnasium.make_vec(name, LANES, "sync", {"autoreset_mode": "SameStep"})
    (obs, _), rng, rows, totals, returns = envs.reset(seed=0), np.random.default_rng(0), [], 0, []
    for _ in range(ROWS // LANES):
        action = np.clip(policy(obs) + NOISE * rng.normal(size=envs.action_space.shape), -1, 1)
        after, reward, terminated, truncated, _ = envs.step(action)
        rows.append((obs, action, reward, terminated, truncated, np.arange(LANES)))
        obs, totals, ended = after, totals + reward, terminated | truncated
        returns += list(totals[ended])
        totals[ended] = 0
    names = ("observations", "actions", "rewards", "terminals", "timeouts", "lanes")
    return dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True)), np.mean(
        returns
    )


def measure(name, seed, folder):
    log = Path(folder, f"{name}.npz")
    stop = f"stop.return={HALF_TRAINED[name]}", "stop.env_steps=1e6", "eval.every=250"
    logger = record.train(f"env.name={name}", *stop, f"seed={seed}", keep=Path(folder, name))
    arrays, logged = log_of(name, dpgjax.load_policy(Path(folder, name)))
    np.savez(log, **arrays)
    summary = record.train(
        f"data.path={log}",
        "algorithm=replay-dpg",
        f"env.name={name}",
        f"seed={seed}",
        "eval.every=1e6",
    )
    return {
        "the log's episodes": logged,
        "the logger without noise": logger["runs"][0]["return"],
        "last iterate": summary["runs"][0]["final_return"],
        "seconds": summary["seconds"],
    }


if __name__ == "__main__":
    parser = record.parser(__doc__, [*HALF_TRAINED])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", help="a folder for the logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or scratch
        record.each_once(
            options,
            "offline.json",
            {x: functools.partial(measure, x, options.seed, folder) for x in options.only},
        )
