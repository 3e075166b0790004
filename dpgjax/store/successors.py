"""Whether a log's successors are plausible, judged by a small model of its own dynamics."""

from typing import NamedTuple

import numpy as np

FITTED_ROWS, CHUNK_ROWS = 8192, 32_768
MOST_DIMENSIONS, MOST_FOR_QUADRATICS = 48, 16
ROWS_PER_FEATURE = 8
# An observation is predictable if the model's typical miss is below this share of a shuffled log's.
PREDICTABLE = 0.7
FEWEST_STARTS = 16
LAGS = (-1, *range(2, 33))


class Verdict(NamedTuple):
    """A jump is a miss far beyond the model's usual one, and of the size of a fresh state."""

    related: bool  # whether most observations' successors can be predicted at all
    jumps: np.ndarray  # by row: most observations jump
    leaps: np.ndarray  # by row: most jump beyond all doubt
    partial_jumps: np.ndarray  # by row: at least one jumps
    power: float  # the share of resets that would show among `partial_jumps`


def like_a_start(obs: np.ndarray, starts: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Of the `asked` rows, those within or near the range of the known starts in every entry."""
    if len(starts) < FEWEST_STARTS:
        return asked
    low, high = starts.min(axis=0).astype(float), starts.max(axis=0).astype(float)
    room, rows, found = high - low + 1e-6 * np.abs(high), obs[asked], asked.copy()
    found[asked] = ((low - room <= rows) & (rows <= high + room)).all(axis=1)
    return found


class Dynamics:
    """Least squares from (obs, action) to some later observation, on a sample of `rows`."""

    def __init__(self, obs: np.ndarray, actions: np.ndarray, rows: np.ndarray) -> None:
        self._rng = np.random.default_rng(0)
        self._obs, self._actions, self._rows = obs, actions, rows
        self._sample = self._rng.permutation(rows)[:FITTED_ROWS]
        varying = np.flatnonzero((obs[self._sample] != obs[self._sample[:1]]).any(axis=0))
        self._columns = varying[:: 1 + len(varying) // (MOST_DIMENSIONS + 1)]
        inputs = self._inputs(self._sample)
        size = inputs.shape[1] + 1
        self.is_constant = len(varying) == 0
        self.can_judge = not self.is_constant and len(inputs) >= ROWS_PER_FEATURE * size
        self._curved = size <= MOST_FOR_QUADRATICS and len(inputs) >= ROWS_PER_FEATURE * size**2
        if self.can_judge:
            self._center, self._scale = inputs.mean(0), inputs.std(0) + 1e-30

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([self._observed(self._obs, rows), self._actions[rows, :MOST_DIMENSIONS]])

    def _observed(self, obs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return obs[rows][:, self._columns].astype(float)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        scaled = (self._inputs(rows) - self._center) / self._scale
        padded = np.column_stack([np.ones(len(rows)), scaled])
        left, right = np.triu_indices(padded.shape[1])
        return padded[:, left] * padded[:, right] if self._curved else padded

    def judge(self, successors: np.ndarray) -> Verdict:
        features, targets = self._features(self._sample), self._observed(successors, self._sample)
        kept = np.ones(len(features), bool)
        for _ in range(4):  # trimmed, so that the resets being sought do not bend the fit
            weights = np.linalg.lstsq(features[kept], targets[kept], rcond=1e-6)[0]
            misses = np.abs(targets - features @ weights)
            usual = np.median(misses, axis=0)
            badness = (misses / (usual + 1e-30)).mean(axis=1)
            kept = badness <= np.quantile(badness, 0.75)
        by_chance = np.abs(self._rng.permutation(targets) - features @ weights)
        spread = np.median(by_chance, axis=0)
        # What seldom moves says nothing either way.
        telling = spread > 1e-4 * by_chance.mean(axis=0)
        predictable = telling & (usual < PREDICTABLE * spread)

        def count(misses: np.ndarray, factor: float) -> np.ndarray:
            return (predictable & (misses > np.maximum(factor * usual, 0.2 * spread))).sum(axis=1)

        jumps, leaps = np.zeros((2, len(successors)), np.int8)
        for rows in np.array_split(self._rows, 1 + len(self._rows) // CHUNK_ROWS):
            misses = np.abs(self._observed(successors, rows) - self._features(rows) @ weights)
            jumps[rows], leaps[rows] = count(misses, 10), count(misses, 30)
        half = predictable.sum() / 2
        related = bool(2 * predictable.sum() >= telling.sum())
        power = float((count(by_chance, 10) > 0).mean())
        return Verdict(related, jumps > half, leaps > half, jumps > 0, power)

    def disorder(self, ends: np.ndarray) -> str | None:
        """Evidence that some other row follows a row better than the next one does."""
        features, sample = self._features(self._sample), self._sample
        solver = np.linalg.pinv(features, rcond=1e-6)

        def miss(rows: np.ndarray) -> float:
            targets = self._observed(self._obs, rows % len(self._obs))
            misses = np.median(np.abs(targets - features @ (solver @ targets)), axis=0)
            return float(np.mean(misses / (targets.std(axis=0) + 1e-30)))

        in_order, misses = miss(sample + 1), {lag: miss(sample + lag) for lag in LAGS}
        best = min(misses, key=misses.__getitem__)
        if misses[best] + 1e-4 < 0.5 * in_order:
            return f"row i leads to row i{best:+}"
        # Rows of one episode resemble each other in any order, so they are the fair comparison.
        starts = np.append(0, np.flatnonzero(ends) + 1)
        episode = np.searchsorted(starts, sample, side="right") - 1
        first, length = starts[episode], np.diff(starts)[episode]
        other = first + (sample - first + self._rng.integers(1, length)) % length
        if np.median(length) > 2 and in_order > 0.85 * miss(other) + 1e-4:
            return "a row follows the one before no better than any other of its episode"
        return None
