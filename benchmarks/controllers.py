"""What memory, drawn params and the penalty on the action's change bring. It needs tests/ too."""

import sys

import jax
import numpy as np

import dpgjax
from benchmarks import record

PENALTY = 8.0


def fitted(env, **changes):
    return dpgjax.fit(jax.random.key(1), env, dpgjax.Settings().replace(changes))


def steady_error(env, policy):
    def episode(key):
        def step(held, key):
            carry, action = policy.step(*held[:2])
            moved = env.step(key, held[2], action)
            return (carry, moved.obs, moved.state), moved.obs

        start = policy.initial_carry(), *env.reset(key)
        return jax.lax.scan(step, start, jax.random.split(key, 100))[1][-20:]

    return float(np.abs(jax.vmap(episode)(jax.random.split(jax.random.key(0), 128))).mean())


def hidden_load():
    env = dpgjax.make_env("plants:Loaded")
    runs = {k: fitted(env, **{"actor.history": k, "stop.env_steps": 200_000}) for k in (0, 1)}
    return {f"history {k}": steady_error(env, run.policy) for k, run in runs.items()}


def uncertain_gain():
    """The heater, whose return cannot pass 30,000 and is about 8,000 untrained."""
    budget, ends = {"actor.history": 2, "stop.env_steps": 100_000}, [0.48, 1.12]
    env = dpgjax.make_env("heater:Heater", {"kelvin_per_kw": {"uniform": ends}})
    found = fitted(env, **budget).evaluate(
        {"sweep.env.params.kelvin_per_kw": {"uniform": ends, "count": 5}}
    )
    return [(*point["params"].values(), point["return"]) for point in found["map"]]


def chatter(penalty):
    env = dpgjax.make_env("benchmarks.plants:plane")
    found = fitted(env, **{"actor.change_penalty": penalty, "stop.env_steps": 600_000}).evaluate()
    return {key: found[key] for key in ("return", "chatter")}


PARTS = {
    "hidden load": hidden_load,
    "uncertain gain": uncertain_gain,
    "plane": lambda: chatter(None),
    "plane with a penalty": lambda: chatter(PENALTY),
}

if __name__ == "__main__":
    options = record.parser(__doc__, [*PARTS]).parse_args()
    sys.path[:0] = [str(record.ROOT / "tests"), str(record.ROOT / "docs" / "examples")]
    dpgjax.tune_cpu()
    record.each_once(options, "controllers.json", {name: PARTS[name] for name in options.only})
