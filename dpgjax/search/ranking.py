"""Ranks like with like, by the interquartile mean (IQM) of the seeds' returns."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from dpgjax.search.results import T_95, standard_error

Row = dict[str, Any]
# Keys that define the task or its test. Returns under different values of them do not compare.
TASK_KEYS = ("env", "eval", "seed", "data")
RESAMPLES = 2000
FEWEST_SEEDS = 3  # below this a bootstrap interval says nothing


def iqm_with_interval(scores: np.ndarray) -> np.ndarray:
    """[rows, seeds] to [rows, 3]: the IQM, and its 95% percentile bootstrap interval."""
    rows, seeds = scores.shape
    if seeds < FEWEST_SEEDS:
        return np.column_stack([scores.mean(axis=1), np.full((rows, 2), np.nan)])
    from scipy import stats  # slow to import, and a single run has no use for it

    def iqm(sample: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(sample, 0.25, axis=axis)

    interval = stats.bootstrap(
        (scores,),
        iqm,
        axis=1,
        n_resamples=RESAMPLES,
        batch=max(1, 2**20 // scores.size),
        method="percentile",
        rng=0,
    ).confidence_interval
    return np.column_stack([iqm(scores, 1), interval.low, interval.high])


def _finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _is_scored(run: Row) -> bool:
    return run["status"] == "ok" and _finite(run["return"])


def split_params(params: Row) -> tuple[Row, Row]:
    """(those of the task, those of the method)."""
    task = {key: value for key, value in params.items() if key.partition(".")[0] in TASK_KEYS}
    return task, {key: value for key, value in params.items() if key not in task}


def score_range(runs: list[Row]) -> tuple[float, float]:
    """From the worst return, trained or not, to the best."""
    seen = [run.get(name) for run in runs for name in ("return", "untrained_return")]
    returns = list(filter(_finite, seen)) or [0.0]
    return min(returns), max(returns)  # type: ignore[type-var, return-value]


def _scores(runs: list[Row], seeds: int, worst: float, best: float) -> np.ndarray:
    """A diverged run scores as far below the worst as the best is above it, so it never helps."""
    floor = worst - (best - worst or 1)
    return np.array([run["return"] if _is_scored(run) else floor for run in runs]).reshape(
        -1, seeds
    )


def _groups(runs: list[Row]) -> np.ndarray:
    """The mean over sound runs of each group of test episodes."""
    found = [run["groups"] for run in runs if _is_scored(run) and "groups" in run]
    return np.stack(np.broadcast_arrays(*found)).mean(axis=0) if found else np.zeros(1)


def statistics(runs: list[Row], seeds: int, limits: tuple[float, float]) -> list[Row]:
    """For each `seeds` runs in turn. The interval allows for the seeds and the test episodes."""
    rows = []
    for index, (iqm, low, high) in enumerate(
        iqm_with_interval(_scores(runs, seeds, *limits)).tolist()
    ):
        own = runs[index * seeds : (index + 1) * seeds]
        noise, iqm = (
            T_95 * standard_error(_groups(own)),
            iqm if any(map(_is_scored, own)) else math.nan,
        )
        rows.append({
            "iqm": iqm,
            "low": iqm - math.hypot(iqm - low, noise),
            "high": iqm + math.hypot(high - iqm, noise),
            "divergence_rate": sum(run["status"] != "ok" for run in own) / seeds,
        })  # fmt: skip
    return rows


def _in_order(rows: list[Row], noise: Any = lambda row, leader: (0, 0, 0)) -> list[Row]:
    """Best first. `tied` marks those that the leader does not clearly beat.

    `noise` gives the episodes' part in the row's and the leader's intervals, and in their gap.
    """
    rows.sort(key=lambda r: (math.inf if math.isnan(r["iqm"]) else -r["iqm"], r["divergence_rate"]))
    leader = rows[0]
    for place, row in enumerate(rows, 1):
        own, leaders, shared = noise(row, leader)
        margins = (
            (row["high"] - row["iqm"]) ** 2 - own**2,
            (leader["iqm"] - leader["low"]) ** 2 - leaders**2,
        )
        margin = math.hypot(np.sqrt(np.maximum(margins, 0)).sum(), shared)
        is_behind = math.isnan(row["iqm"]) or leader["iqm"] - row["iqm"] > margin
        row |= {"rank": None if math.isnan(leader["iqm"]) else place, "tied": not is_behind}
    return rows


def _by_task(runs: list[Row], seeds: int) -> list[dict[int, list[Row]]]:
    """For each task, each configuration's runs."""
    tasks: dict[str, dict[int, list[Row]]] = defaultdict(dict)
    for first in range(0, len(runs), seeds):
        task = repr(split_params(runs[first]["params"])[0])
        tasks[task][first // seeds] = runs[first : first + seeds]
    return list(tasks.values())


def _all(task: dict[int, list[Row]]) -> list[Row]:
    return [run for own in task.values() for run in own]


def rank(runs: list[Row], seeds: int) -> list[Row]:
    """The configurations, task by task, and best first within each."""
    return [row for task in _by_task(runs, seeds) for row in _rank_task(task, seeds)]


def _rank_task(task: dict[int, list[Row]], seeds: int) -> list[Row]:
    def noise(*rows: Row) -> list[float]:
        # Runs share their test episodes, so most of that noise cancels in a difference.
        own, leaders = (_groups(task[row["configuration"]]) for row in rows)
        return [T_95 * float(standard_error(x)) for x in (own, leaders, own - leaders)]

    found = statistics(_all(task), seeds, score_range(_all(task)))
    rows = [
        {
            "configuration": index,
            "params": own[0]["params"],
            "task": split_params(own[0]["params"])[0],
            **row,
        }
        for (index, own), row in zip(task.items(), found, strict=True)
    ]
    return _in_order(rows, noise)


def normalised(runs: list[Row], seeds: int, limits: tuple[float, float]) -> np.ndarray:
    """[configurations, seeds], where 0 is a task's worst return and 1 its best."""
    return (_scores(runs, seeds, *limits) - limits[0]) / (limits[1] - limits[0] or 1)


def across_tasks(runs: list[Row], seeds: int) -> list[Row] | None:
    """Methods by their normalised IQM, if there are several tasks and each met every method."""
    tasks = _by_task(runs, seeds)
    methods = [[split_params(own[0]["params"])[1] for own in task.values()] for task in tasks]
    if (
        len(tasks) == 1
        or any(other != methods[0] for other in methods)
        or not any(map(_is_scored, runs))
    ):
        return None
    scores = np.hstack([normalised(_all(task), seeds, score_range(_all(task))) for task in tasks])
    rows = []
    for index, (iqm, low, high) in enumerate(iqm_with_interval(scores).tolist()):
        configurations = [list(task)[index] for task in tasks]
        own = [run for task, one in zip(tasks, configurations, strict=True) for run in task[one]]
        rows.append({
            "configurations": configurations, "params": methods[0][index],
            "iqm": iqm, "low": low, "high": high,
            "divergence_rate": sum(run["status"] != "ok" for run in own) / len(own),
        })  # fmt: skip
    return _in_order(rows)


def task_ranges(runs: list[Row], seeds: int) -> dict[int, tuple[float, float]]:
    """By configuration, the `score_range` of its task."""
    ranges = [(task, score_range(_all(task))) for task in _by_task(runs, seeds)]
    return {index: limits for task, limits in ranges for index in task}


def top_run(runs: list[Row], configuration: int, seeds: int) -> int | None:
    """The configuration's best seed. Among configurations that nothing scored, there is none."""
    if len(runs) > seeds and not any(_finite(run["return"]) for run in runs):
        return None
    return max(
        runs[configuration * seeds : (configuration + 1) * seeds],
        key=lambda run: (run["status"] == "ok", run["return"] if _is_scored(run) else -math.inf),
    )["id"]
