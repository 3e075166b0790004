"""The tuner's trials: how a round of them is trained as one batch, scored, and stopped early."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from dpgjax.config.build import Schedule
from dpgjax.config.experiment import Config
from dpgjax.core.transitions import BLOCK
from dpgjax.core.trees import Tree
from dpgjax.search.batch import Batch, Watcher
from dpgjax.search.plan import Loader, measured, seed_keys
from dpgjax.search.programs import compile_group
from dpgjax.search.supervisor import Supervisor
from dpgjax.training.health import HEALTHY

# A target counts once it has been held until the iterations have grown by this factor, which is
# how long the winner is then trained. With less, the search finds steps too large to settle.
HOLD = 4
FEWEST_RIVALS = 4


@dataclasses.dataclass
class Trial:
    params: dict[str, Any]
    points: list[int]  # the iterations of its validations
    curves: list[list[float]]  # for each seed
    test_return: float  # the mean over seeds of the best iterate's; NaN if any diverged
    seconds_per_iteration: float
    stopped_early: bool

    @property
    def best_so_far(self) -> np.ndarray:
        return _best_so_far(np.array(self.curves, float))


def _best_so_far(curves: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(np.nan_to_num(curves, nan=-1e30), axis=-1).mean(axis=-2)


def held_from(
    points: Sequence[float], returns: Sequence[float], target: float, hold: float = HOLD
) -> float:
    """The first point from which the target is held long enough. Infinite if there is none."""
    since = None
    for point, value in zip(points, returns, strict=True):
        since = (point if since is None else since) if value >= target else None
        if since is not None and point >= hold * since:
            return since
    return math.inf


class _Referee(Watcher):
    """Stops a trial that trails the median of those before it, or whose outcome is settled."""

    def __init__(
        self, runner: "Runner", trials: int, rivals: Sequence[Trial], give_up_at: float
    ) -> None:
        self._runner, self._give_up_at = runner, give_up_at
        self._rivals = [dict(zip(one.points, one.best_so_far, strict=True)) for one in rivals]
        self.points: list[int] = []
        self.returns: list[np.ndarray] = []
        self.dropped = np.zeros(trials, bool)

    def progress(self, share: float, score: float) -> None:
        self._runner.on_progress()

    def validated(
        self, iteration: int, metrics: dict[str, np.ndarray], ended: np.ndarray
    ) -> np.ndarray:
        self.points.append(iteration)
        self.returns.append(metrics["return"])
        curves, target = np.transpose(self.returns), self._runner.target
        if target is not None:
            held = np.array([held_from(self.points, x, target) < math.inf for x in curves])
            is_late = ~held & (iteration > self._give_up_at) & ~(curves[:, -1] >= target)
            self.dropped |= is_late.reshape(len(self.dropped), -1).any(axis=1)
            return held | is_late
        rivals = [one[iteration] for one in self._rivals if iteration in one]
        if len(rivals) >= FEWEST_RIVALS and iteration >= self._runner.grace:
            own = _best_so_far(curves.reshape(len(self.dropped), -1, len(self.points)))[:, -1]
            self.dropped |= own < np.median(rivals)
        return np.repeat(self.dropped, len(curves) // len(self.dropped))


class Runner:
    """Keeps one set of compiled programs for each structure that the trials have."""

    def __init__(
        self, supervisor: Supervisor, target: float | None, on_progress: Callable[[], None]
    ) -> None:
        self.supervisor, self.target, self.on_progress = supervisor, target, on_progress
        self.loader, self.grace = Loader(), 0
        self.compile_seconds = 0.0  # of the last compilation
        self._compiled: dict[Tree, Tree] = {}

    def job(self, config: Config) -> Tree:
        return self.loader.job(config, self.loader.env(config))

    def structure(self, config: Config) -> Tree:
        leaves, structure = jax.tree.flatten(self.job(config))
        return structure, tuple(map(np.shape, leaves))

    def prepare(self, examples: Sequence[Config], size: int) -> None:
        """Compiles for batches of `size` runs that differ in all that the examples differ in."""
        if (key := self.structure(examples[0])) not in self._compiled:
            jobs = {i: self.job(x) for i, x in enumerate(examples) if self.structure(x) == key}
            group = measured(examples[0], jobs, None)
            started = time.monotonic()
            with self.supervisor.timing("compile_s"):
                self._compiled[key] = compile_group(group, size, group.schedule.gap % BLOCK == 0)
            self.compile_seconds = time.monotonic() - started

    def train(
        self,
        configs: Sequence[Config],
        params: Sequence[Mapping[str, Any]],
        seeds: Sequence[int],
        schedule: Schedule,
        rivals: Sequence[Trial] = (),
        give_up_at: float = math.inf,
    ) -> list[Trial]:
        """The configs share a prepared structure. Each takes an equal part of the seeds."""
        programs, each = self._compiled[self.structure(configs[0])], len(seeds) // len(configs)
        jobs = [job for job in map(self.job, configs) for _ in range(each)]
        referee, self.grace = (
            _Referee(self, len(configs), rivals, give_up_at),
            schedule.iterations // 8,
        )
        with programs.engine(jobs, seed_keys(list(seeds))) as engine:
            before = self.supervisor.seconds["train_s"]
            saved = Batch(
                engine, schedule, self.supervisor, referee, scores_untrained=False
            ).train()
        counts = saved["status.iterations"]
        busy = min(len(jobs), jax.device_count()) * (self.supervisor.seconds["train_s"] - before)
        tests = np.where(saved["status.fault"] == HEALTHY, saved["test"][:, 0], np.nan)
        curves, trials = np.transpose(referee.returns), []
        for index, own in enumerate(np.arange(len(jobs)).reshape(len(configs), each)):
            kept = np.array(referee.points) <= max(counts[own].max(), 0)
            trials.append(
                Trial(
                    params=dict(params[index]),
                    points=np.array(referee.points)[kept].tolist(),
                    curves=curves[own][:, kept].tolist(),
                    test_return=float(tests[own].mean()),
                    seconds_per_iteration=busy / max(int(counts.sum()), 1),
                    stopped_early=bool(referee.dropped[index]),
                )
            )
        return trials
