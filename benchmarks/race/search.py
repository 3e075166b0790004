"""The peers' tuner: hill climbing on the area under the curve, on a seed of its own."""

import importlib
import random

import jax
import numpy as np

from benchmarks.race.clock import area, curve, warm_up
from benchmarks.tasks import PHYSICS, TASKS, gymnax_env, gymnax_return, pool, pool_return

SEED = 1000
TRIAL_SHARE = 0.25  # of a race's length


def libraries(name):
    return ("sbx", "rltools") if name in PHYSICS else ("rejax",)


def adapter(library):
    return importlib.import_module(f"benchmarks.race.with_{library}")


def idle_return(name):
    """That of the action in the middle of the range, from which gains are counted."""
    task = TASKS[name]
    if name in PHYSICS:
        shape = pool(task, 1, 0).action_space.shape
        return float(pool_return(task, lambda obs: np.zeros((len(obs), *shape))))
    env, params = gymnax_env(task.env)
    space = env.action_space(params)
    middle = np.broadcast_to((space.low + space.high) / 2, space.shape)
    return float(gymnax_return(task, lambda _: middle))


def run(name, floor, trial, share=1.0):
    """The trial, with how it does over this share of a race's length."""
    task = TASKS[name]
    peer = adapter(trial["library"]).Peer(task, trial["algorithm"], trial["settings"])
    if not peer.is_hosted:
        warm_up(peer)
    points = curve(peer, SEED, seconds := share * task.seconds, earliest=0.3)
    jax.clear_caches()
    return trial | {"area": area(points, seconds, floor), "last": points[-1][2]}


def search(name, library, steps, floor, rivals):
    """The library's starts and, if they lead, `steps` trials that each change two settings."""
    module, rng, trials = adapter(library), random.Random(0), []

    def attempt(algorithm, settings):
        trial = {"library": library, "algorithm": algorithm, "settings": settings}
        trials.append(run(name, floor, trial, TRIAL_SHARE))

    for start in module.starts(name):
        attempt(*start)
    for _ in range(steps if best(rivals + trials) in trials else 0):
        leader = best(trials)
        space, settings = module.SPACES[leader["algorithm"]], dict(leader["settings"])
        for key in rng.sample([*space], 2):
            settings[key] = rng.choice([x for x in space[key] if x != settings.get(key)])
        attempt(leader["algorithm"], settings)
    return trials


def best(trials):
    return max(trials, key=lambda trial: (trial["area"], trial["last"]))


def finalists(trials):
    """The best, and another algorithm's best at the end: a fast start may not last."""
    leader = best(trials)
    others = [x for x in trials if any(x[key] != leader[key] for key in ("library", "algorithm"))]
    return leader, max(others, key=lambda trial: trial["last"])
