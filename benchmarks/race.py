"""Time to a target return. Only training is on the clock: no compilation, and no scoring."""

import math
import statistics
import time

import jax

SEEDS = range(5)  # tuning, on both sides, used seeds from 1000 up
RESOLUTION = 1.05  # every contestant is scored each time its clock has grown by this factor


def curve(contestant, seed, target, limit_s):
    """[(seconds, env steps, return)] until the first crossing of `target`, or `limit_s`.

    A contestant has compiled `init(key)`, `train(state)`, `score(state)` and `env_steps(state)`.
    """
    key = jax.block_until_ready(jax.random.key(seed))
    started = time.perf_counter()
    state = jax.block_until_ready(contestant.init(key))
    seconds, points = time.perf_counter() - started, []
    while True:
        points.append((seconds, contestant.env_steps(state), float(contestant.score(state))))
        if points[-1][2] >= target or seconds > limit_s:
            return points
        while seconds < RESOLUTION * points[-1][0]:
            started = time.perf_counter()
            state = jax.block_until_ready(contestant.train(state))
            seconds += time.perf_counter() - started


def warm_up(contestant):
    state = contestant.init(jax.random.key(0))
    for _ in range(2):
        contestant.score(state)
        state = contestant.train(state)
    jax.block_until_ready((state, contestant.score(state)))


def crossing(points, target, column=0):
    """Seconds (column 0) or env steps (1) at the first crossing. Infinite if there is none."""
    return next((point[column] for point in points if point[2] >= target), math.inf)


def median_crossing(curves, target, column=0):
    return statistics.median(crossing(points, target, column) for points in curves)
