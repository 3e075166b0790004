"""Learning curves against the clock, which runs for training and not for compiling or scoring."""

import contextlib
import math
import time
from typing import Protocol

import jax
import numpy as np

from dpgjax.search.trials import held_from

HOLD = 1.5  # a target counts once it has been held until the clock has grown by this factor
RESOLUTION = HOLD ** (1 / 3) * 1.001  # a contestant is scored when its clock has grown by this


class Contestant(Protocol):
    policy_class: str
    is_hosted: bool

    def start(self, seed: int) -> None:
        """Whatever takes no env step. It is off the clock."""

    def train(self) -> int:
        """A little more, and the env steps so far."""

    def score(self) -> float: ...


@contextlib.contextmanager
def _compilations():
    """The (start, end) of each span of tracing or compiling, as it ends."""
    spans = []

    def note(event, start, end, **_):
        if event.startswith("/jax/core/compile/"):
            spans[:] = [span for span in spans if span[0] < start] + [(start, end)]  # they nest

    jax.monitoring.register_event_time_span_listener(note)
    yield spans
    jax.monitoring.unregister_event_time_span_listener(note)


def curve(contestant, seed, budget, earliest=0.02):
    """[(seconds, env steps, return)] over `budget` seconds of training.

    A host env's scores are slow, so they begin at the share `earliest` of the budget.
    """
    contestant.start(seed)
    seconds, due, points = 0.0, earliest * budget * contestant.is_hosted, []
    with _compilations() as spans:
        while seconds < budget:
            spans.clear()
            started = time.perf_counter()
            steps = contestant.train()
            seconds += time.perf_counter() - started - sum(end - start for start, end in spans)
            if seconds >= min(due, budget):
                score = np.nan_to_num(float(contestant.score()), nan=-1e30)
                points.append((seconds, steps, float(score)))
                due = RESOLUTION * seconds
    return points


def warm_up(contestant):
    contestant.start(0)
    for _ in range(3):
        contestant.train()
    contestant.score()


def crossing(points, target):
    """The (seconds, env steps) from which the target is held. Infinite if it is not."""
    seconds, _, returns = zip(*points, strict=True)
    since = held_from(seconds, returns, target, HOLD)
    return next((point[:2] for point in points if point[0] == since), (math.inf, math.inf))


def final(points):
    """The highest return that is held at the end."""
    since = max(i for i, point in enumerate(points) if not i or HOLD * point[0] <= points[-1][0])
    return min(point[2] for point in points[since:])


def area(points, budget, floor):
    """The mean over time of the return, which counts as `floor` where it is less or unknown."""
    seconds, _, returns = np.transpose(points)
    spans = np.diff(np.minimum([0, *seconds, budget], budget))
    return float(spans @ np.maximum([floor, *returns], floor) / budget)
