"""`td3` beside sbx's TD3, at the same settings, on the same Gymnasium env.

Our curve is on each run's validation episodes, and "last" on the episodes that score sbx.

python -m benchmarks.td3 --torch-python PEERS_VENV/bin/python
"""

import json
import sys
import tempfile
import time

import gymnasium
import numpy as np

from benchmarks import record

ENV, SEEDS, WIDTHS = "Pendulum-v1", (1, 2, 3), [256, 256]
RANDOM_STEPS, STEPS, EVERY, EPISODES = 1000, 7000, 1500, 10


def score(act):
    env, total = gymnasium.make(ENV), 0.0
    for seed in range(EPISODES):
        (obs, _), ended = env.reset(seed=seed), False
        while not ended:
            obs, reward, *flags, _ = env.step(act(obs))
            total, ended = total + reward, any(flags)
    return total / EPISODES


def theirs(seed):
    """25 steps alternate with 25 updates on both sides, which is also sbx's faster way."""
    import sbx
    from stable_baselines3.common.noise import NormalActionNoise

    model = sbx.TD3(
        "MlpPolicy",
        ENV,
        1e-3,
        batch_size=100,
        learning_starts=RANDOM_STEPS,
        train_freq=25,
        gradient_steps=25,
        seed=seed,
        action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        policy_kwargs={"net_arch": WIDTHS},
    )
    model.learn(RANDOM_STEPS + 50)  # which compiles, off the clock
    seconds, curve = 0.0, []
    for stop in range(RANDOM_STEPS + EVERY, STEPS + 1, EVERY):
        started = time.perf_counter()
        model.learn(stop - model.num_timesteps, reset_num_timesteps=False)
        seconds += time.perf_counter() - started
        curve.append(score(lambda obs: model.predict(obs, deterministic=True)[0]))
    return {"curve": curve, "train_s": seconds}


def ours(seed):
    keys = {
        "env.name": f"gymnasium/{ENV}",
        "algorithm": "td3",
        "seed": seed,
        "stop.env_steps": STEPS,
        "actor.hidden": WIDTHS,
        "critic.hidden": WIDTHS,
        "replay.random_steps": RANDOM_STEPS,
        "eval.every": EVERY,
    }
    import dpgjax

    curve = []
    with tempfile.TemporaryDirectory() as out:

        def note(row):
            if row["iteration"]:
                curve.append(row["return"])

        summary = dpgjax.run(keys, {"eval.episodes": EPISODES}, out=out, callbacks=[note])
        last = score(lambda obs, policy=summary.policy(which="last"): np.asarray(policy(obs)))  # noqa: B008
    return {"curve": curve, "last": last, "train_s": summary["timing"]["train_s"]}


if __name__ == "__main__":
    if sys.argv[1:] == ["sbx"]:
        sys.exit(print(json.dumps([theirs(seed) for seed in SEEDS])))
    parser = record.parser(__doc__)
    parser.add_argument(
        "--torch-python", required=True, help="in a venv with the torch-peers extra"
    )
    options = parser.parse_args()
    parts = {
        "sbx": lambda: json.loads(
            record.whole_process("benchmarks.td3", "sbx", python=options.torch_python)[1]
        ),
        "dpgjax": lambda: [ours(seed) for seed in SEEDS],
    }
    record.each_once(options, "td3.json", parts)
