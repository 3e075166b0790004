"""Ranks configurations by the interquartile mean (IQM) of their seeds' returns."""

import math
from typing import Any

import numpy as np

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


def _is_scored(run: dict[str, Any]) -> bool:
    return run["status"] == "ok" and run["return"] is not None and math.isfinite(run["return"])


def worst_return(runs: list[dict[str, Any]]) -> float:
    returns = [run["return"] for run in runs if run["return"] is not None]
    return min(filter(math.isfinite, returns), default=0.0)


def statistics(runs: list[dict[str, Any]], seeds: int, floor: float) -> list[dict[str, Any]]:
    """For each `seeds` runs in turn. A diverged run scores `floor`, the sweep's worst return."""
    scored = np.array([_is_scored(run) for run in runs]).reshape(-1, seeds)
    scores = np.array([run["return"] if _is_scored(run) else floor for run in runs])
    diverged = np.array([run["status"] != "ok" for run in runs]).reshape(-1, seeds).mean(axis=1)
    table = iqm_with_interval(scores.reshape(-1, seeds))
    table[~scored.any(axis=1)] = np.nan
    return [
        {"iqm": iqm, "low": low, "high": high, "divergence_rate": rate}
        for (iqm, low, high), rate in zip(table.tolist(), diverged.tolist(), strict=True)
    ]


def rank(runs: list[dict[str, Any]], seeds: int) -> list[dict[str, Any]]:
    """The configurations, best first. `tied` marks those that the leader does not clearly beat."""
    rows = [
        {"configuration": index, "params": runs[index * seeds]["params"], **row}
        for index, row in enumerate(statistics(runs, seeds, worst_return(runs)))
    ]
    rows.sort(key=lambda r: (math.inf if math.isnan(r["iqm"]) else -r["iqm"], r["divergence_rate"]))
    leader_low = rows[0]["low"]
    for place, row in enumerate(rows, 1):
        clearly_behind = math.isnan(row["iqm"]) or row["high"] < leader_low
        row |= {"rank": place, "tied": not clearly_behind}
    return rows


def top_run(runs: list[dict[str, Any]], ranking: list[dict[str, Any]], seeds: int) -> int:
    """The best seed of the best configuration."""
    first = ranking[0]["configuration"] * seeds
    return max(
        runs[first : first + seeds],
        key=lambda run: (run["status"] == "ok", run["return"] if _is_scored(run) else -math.inf),
    )["id"]
