"""MuJoCo Playground: dpgjax, and Brax's SAC on Playground's own settings.

Each part is a whole process's worth of wall-clock time, compilation and evaluation included.
"""

import contextlib
import functools
import time

import jax

from benchmarks import record

MINUTES = 20


def ours(*arguments):
    summary = record.train_cold(*arguments)
    (run,) = summary["runs"]
    return {"s": summary["seconds"], "return": run["return"], "steps": run["env_steps"]} | {
        "timing": summary["timing"]
    }


def replicated(tree, devices):
    """`jax.device_put_replicated`, which Brax 0.14 calls and JAX 0.10 has dropped."""
    sharding = jax.NamedSharding(jax.sharding.Mesh(devices, ("x",)), jax.P("x"))
    stacked = jax.tree.map(lambda leaf: jax.numpy.stack([leaf] * len(devices)), tree)
    return jax.device_put(stacked, sharding)


def brax_cheetah():
    """Its best evaluation, by the mean action, up to the first one past the time limit."""
    from brax.training.agents.sac import networks, train
    from mujoco_playground import dm_control_suite, wrapper
    from mujoco_playground.config import dm_control_suite_params

    jax.device_put_replicated = replicated
    settings = dm_control_suite_params.brax_sac_config("CheetahRun").to_dict()
    factory = functools.partial(networks.make_sac_networks, **settings.pop("network_factory"))
    del settings["num_resets_per_eval"]  # a key of PPO's
    # Only the evaluations differ from Playground's: smaller, and often enough to catch the limit.
    settings |= {"num_timesteps": 10_000_000, "num_evals": 101, "num_eval_envs": 16}
    started, points = time.monotonic(), []

    def note(steps, metrics):
        points.append((time.monotonic() - started, steps, float(metrics["eval/episode_reward"])))
        print(points[-1], flush=True)
        if points[-1][0] > 60 * MINUTES:
            raise TimeoutError

    with contextlib.suppress(TimeoutError):
        train.train(
            dm_control_suite.load("CheetahRun", config_overrides={"impl": "jax"}),
            network_factory=factory,
            wrap_env_fn=wrapper.wrap_for_brax_training,
            deterministic_eval=True,
            progress_fn=note,
            **settings,
        )
    return {"s": points[-1][0], "return": max(x[2] for x in points), "steps": points[-1][1]}


PARTS = {
    "cartpole": lambda: ours("--config", "cartpole-swingup"),
    "cheetah": lambda: ours(
        "env.name=playground/CheetahRun", "stop.return=740", "stop.seconds=120", "seed=11"
    ),
    "brax_cheetah": brax_cheetah,
}

if __name__ == "__main__":
    options = record.parser(__doc__, [*PARTS]).parse_args()
    for name in options.only:
        record.save(options.out / "physics.json", name, PARTS[name]())
