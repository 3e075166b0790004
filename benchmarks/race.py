"""Time to reach a return and hold it until the clock has grown by half.

Only training is on the clock: no compilation, and no scoring.
"""

import math
import statistics
import time

import jax

from dpgjax.search.trials import held_from

RESOLUTION = 1.1  # every contestant is scored each time its clock has grown by this factor


def curve(contestant, seed, target, limit_s):
    """[(seconds, env steps, return)] until `target` has been held, or `limit_s` has passed.

    A contestant has compiled `init(key)`, `train(state)`, `score(state)` and `env_steps(state)`.
    """
    key = jax.block_until_ready(jax.random.key(seed))
    started = time.perf_counter()
    state = jax.block_until_ready(contestant.init(key))
    seconds, points = time.perf_counter() - started, []
    while True:
        points.append((seconds, contestant.env_steps(state), float(contestant.score(state))))
        if crossing(points, target) < math.inf or (seconds > limit_s and points[-1][2] < target):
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
    """Seconds (column 0) or env steps (1) from which the target is held. Infinite if it is not."""
    seconds, _, returns = zip(*points, strict=True)
    since = held_from(seconds, returns, target)
    return next((point[column] for point in points if point[0] == since), math.inf)


def median_crossing(curves, target, column=0):
    return statistics.median(crossing(points, target, column) for points in curves)
