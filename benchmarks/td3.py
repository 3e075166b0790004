"""`td3` beside sbx's TD3, at the same settings, on the same Gymnasium env."""

import functools
import tempfile
import time

import gymnasium
import numpy as np

import dpgjax
from benchmarks import record
from benchmarks.race.heats import apart
from dpgjax.machine import use_compilation_cache

ENV, SEEDS, WIDTHS = "Pendulum-v1", (1, 2, 3), [256, 256]
RANDOM_STEPS, STEPS, EVERY, EPISODES = 1000, 7000, 1500, 10
STOPS = range(RANDOM_STEPS + EVERY, STEPS + 1, EVERY)


def score(act):
    env, total = gymnasium.make(ENV), 0.0
    for seed in range(EPISODES):
        (obs, _), ended = env.reset(seed=seed), False
        while not ended:
            obs, reward, *flags, _ = env.step(np.asarray(act(obs)))
            total, ended = total + reward, any(flags)
    return total / EPISODES


def theirs(seed, block):
    """`block` steps alternate with as many updates. Ours are 25, and sbx's default is 1."""
    import sbx
    from stable_baselines3.common.noise import NormalActionNoise

    model = sbx.TD3(
        "MlpPolicy",
        ENV,
        1e-3,
        batch_size=100,
        learning_starts=RANDOM_STEPS,
        train_freq=block,
        gradient_steps=block,
        seed=seed,
        action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        policy_kwargs={"net_arch": WIDTHS},
    )
    model.learn(RANDOM_STEPS + 50)  # which compiles, off the clock
    seconds, curve = 0.0, []
    for stop in STOPS:
        started = time.perf_counter()
        model.learn(stop - model.num_timesteps, reset_num_timesteps=False)
        seconds += time.perf_counter() - started
        curve.append(score(lambda obs: model.predict(obs, deterministic=True)[0]))
    return {"curve": curve, "train_s": seconds}


def ours(seed):
    """It resumes for each score, so that both sides are scored on the same episodes."""
    dpgjax.tune_cpu()
    use_compilation_cache()
    keys = {
        "env.name": f"gymnasium/{ENV}",
        "algorithm": "td3",
        "seed": seed,
        "actor.hidden": WIDTHS,
        "critic.hidden": WIDTHS,
        "replay.random_steps": RANDOM_STEPS,
        # sbx moves its targets at every update, and the publication at every second one.
        "replay.tau": 0.01,
        "eval.every": EVERY,
    }
    with tempfile.TemporaryDirectory() as out:
        curve, seconds = [], 0.0
        for stop in STOPS:
            summary = dpgjax.run(keys, {"stop.env_steps": stop}, out=out, resume=bool(curve))
            curve.append(score(summary.policy(which="last")))
            seconds += summary["timing"]["train_s"]
    return {"curve": curve, "train_s": seconds}


def over_seeds(function, *arguments):
    return [function(seed, *arguments) for seed in SEEDS]


if __name__ == "__main__":
    runs = {"sbx": (theirs, 25), "dpgjax": (ours,), "sbx, one step at a time": (theirs, 1)}
    parts = {name: functools.partial(apart, over_seeds, *run) for name, run in runs.items()}
    record.each_once(record.parser(__doc__).parse_args(), "td3.json", parts)
