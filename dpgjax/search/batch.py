"""The training loop's stages for a batch of runs, called from the host, with pauses between."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from dpgjax.config.build import Schedule
from dpgjax.core.transitions import BLOCK
from dpgjax.core.trees import Tree, replace
from dpgjax.envs.rollouts import Episodes
from dpgjax.errors import EnvError, Interrupted
from dpgjax.search.hosts import highest
from dpgjax.search.supervisor import Supervisor
from dpgjax.store.names import Snapshot, from_snapshot, to_snapshot
from dpgjax.training.loop import Job, Run, train

# Between calls the host can show progress, see a signal and write a checkpoint.
CALL_SECONDS = 0.5
EPISODE_GROUPS = 16  # the test episodes are kept as this many means, which show their noise


class Engine(Protocol):
    """What computes a batch. Its `Run` stays on the devices; its figures are [runs, ...]."""

    runs: int
    shapes: Run  # of one run

    def initialise(self) -> Run: ...

    def restore(self, run: Run) -> Run: ...

    def advance(self, run: Run, start: int, stop: int) -> Run: ...

    def validate(self, run: Run) -> tuple[Run, dict[str, np.ndarray], np.ndarray]:
        """With its metrics, and which runs are frozen."""

    def test(self, run: Run, best: bool) -> tuple[Run, Episodes]: ...

    def gather(self, tree: Tree) -> Tree: ...

    def scatter(self, tree: Tree) -> Tree: ...


Callback = Callable[[dict[str, Any]], object]


def notify(
    callbacks: Sequence[Callback],
    about: list[dict[str, Any]],
    jobs: list[Job],
    iteration: int,
    metrics: dict[str, np.ndarray],
    ended: np.ndarray,
) -> np.ndarray:
    """Shows each callback each run's row. A run stops if any returns True."""
    rows = [
        known
        | {"iteration": iteration, "env_steps": job.trainer.env_steps(iteration)}
        | {name: float(values[index]) for name, values in metrics.items()}
        for index, (known, job) in enumerate(zip(about, jobs, strict=True))
    ]
    answers = [
        [] if done else [callback(dict(row)) for callback in callbacks]
        for row, done in zip(rows, ended, strict=True)
    ]
    return np.array([any(x is True or x is np.True_ for x in own) for own in answers])


class Watcher:
    """Is told what happens to a batch. This one does nothing."""

    def progress(self, share: float, score: float) -> None:
        pass

    def validated(
        self, iteration: int, metrics: dict[str, np.ndarray], ended: np.ndarray
    ) -> bool | np.ndarray:
        """Which runs to stop here. Those that had `ended` before this validation are marked."""
        return False

    def checkpoint(self, snapshot: Callable[[], Snapshot]) -> None:
        pass


def is_finished(snapshot: Snapshot | None, schedule: Schedule, same_goal: bool) -> bool:
    return (
        snapshot is not None
        and "test" in snapshot
        and (same_goal or snapshot["reached"][0] == schedule.iterations)
    )


def was_left_behind(snapshot: Snapshot) -> bool:
    """Whether any run met its goal before the others of its batch ended."""
    is_behind = snapshot["status.iterations"] < snapshot["reached"][0]
    return bool((snapshot["status.stopped"] & is_behind).any())


def group_means(returns: np.ndarray) -> np.ndarray:
    parts = np.array_split(returns, min(EPISODE_GROUPS, returns.shape[1]), axis=1)
    return np.stack([part.mean(axis=1, dtype=float) for part in parts], axis=1)


class Batch:
    def __init__(
        self,
        engine: Engine,
        schedule: Schedule,
        supervisor: Supervisor,
        watcher: Watcher,
        scores_untrained: bool = True,
    ) -> None:
        self._scores_untrained = scores_untrained
        self.engine, self.schedule, self.supervisor, self.watcher = (
            engine,
            schedule,
            supervisor,
            watcher,
        )
        self.iteration, self.pace, self.median, self.spent = 0, BLOCK, np.nan, 0.0
        self.validated: list[int] = []
        self.history: dict[str, list[np.ndarray]] = defaultdict(list)
        self.extras: Snapshot = {}
        self.is_done, self.ended = False, np.zeros(engine.runs, bool)

    def train(self, saved: Snapshot | None = None, same_goal: bool = True) -> Snapshot:
        """The final snapshot. Runs that had stopped go on if the goal is no longer the same."""
        run = self._start() if saved is None else self._resume(saved, same_goal)
        self._clock = time.perf_counter() - self.spent
        done = self.validated[-1] if self.validated else -1
        self.run = run
        try:
            self.run, _, tests = train(self, run, (x for x in self.schedule.points() if x > done))
        except EnvError as error:
            if error.run is not None:
                self.run, self.iteration = error.run, int(error.run.state.iteration)
            self.watcher.checkpoint(self.snapshot)
            raise
        return self.snapshot() | tests

    def _start(self) -> Run:
        with self.supervisor.timing("train_s"):
            run = self.engine.initialise()
        if not self._scores_untrained:
            return run
        with self.supervisor.timing("eval_s"), np.errstate(invalid="ignore", over="ignore"):
            run, episodes = self.engine.test(run, best=False)
            self.extras["untrained"] = group_means(np.asarray(episodes.returns))
        return run

    def _resume(self, saved: Snapshot, same_goal: bool) -> Run:
        self.iteration, self.validated = int(saved["reached"][0]), saved["validated"].tolist()
        self.spent = float(saved.get("seconds", [0])[0])
        self.extras = {name: saved[name] for name in ("untrained",) if name in saved}
        for name, columns in saved.items():
            if name.startswith("history."):
                self.history[name] = list(columns.T)
        saved = saved | {"status.stopped": saved["status.stopped"] & same_goal}
        return self.engine.restore(from_snapshot(self.engine.shapes, saved, self.engine.runs))

    def scan(
        self, segment: Callable[[Run, int], tuple[Run, None]], run: Run, points: Iterable[int]
    ) -> tuple[Run, None]:
        for point in points:
            run, _ = segment(run, point)
            if self.is_done:
                break
        return run, None

    def advance(self, run: Run, stop: int) -> Run:
        while self.iteration < stop and not self.is_done:
            self._pause()
            # Calls end on block boundaries, so how they are paced leaves no trace in the result.
            end = min(stop, (self.iteration + self.pace) // BLOCK * BLOCK)
            started = time.perf_counter()
            with self.supervisor.timing("train_s"):
                self.run = run = self.engine.advance(run, self.iteration, end)
            per_second = (end - self.iteration) / (time.perf_counter() - started)
            self.iteration, left = end, self._seconds_left()
            pace = int(min(per_second * min(CALL_SECONDS, left), 2**24))
            self.pace, is_late = highest(max(BLOCK, pace), left <= 0)
            self.is_done = bool(is_late)
            self._show()
        return run

    def _seconds_left(self) -> float:
        self.spent = time.perf_counter() - self._clock
        return np.inf if self.schedule.seconds is None else self.schedule.seconds - self.spent

    def _show(self) -> None:
        share = max(
            self.iteration / self.schedule.iterations,
            self.spent / (self.schedule.seconds or np.inf),
        )
        self.watcher.progress(min(share, 1), self.median)

    def validate(self, run: Run) -> tuple[Run, None]:
        with self.supervisor.timing("eval_s"):
            self.run, metrics, frozen = self.engine.validate(run)
        self.validated.append(self.iteration)
        for name, values in metrics.items():
            self.history[f"history.{name}"].append(values)
        finite = metrics["return"][np.isfinite(metrics["return"])]
        self.median = float(np.median(finite.astype(float))) if len(finite) else np.nan
        self._show()
        stops = self.watcher.validated(self.iteration, metrics, self.ended) & ~frozen
        self.ended = frozen | stops
        if stops.any():
            state = self.run.state
            stopped = self.engine.scatter(self.engine.gather(state.health.stopped) | stops)
            self.run = self.run._replace(
                state=replace(state, health=state.health._replace(stopped=stopped))
            )
        self.is_done |= bool(self.ended.all())
        return self.run, None

    def test(self, run: Run) -> tuple[Run, Snapshot]:
        with self.supervisor.timing("eval_s"), np.errstate(invalid="ignore", over="ignore"):
            self.run, last = self.engine.test(run, best=False)
            places = self.engine.gather((self.run.best.iteration, self.run.state.health.iterations))
            self.run, best = (
                (self.run, last)
                if np.array_equal(*places)
                else self.engine.test(self.run, best=True)
            )
            means = [np.asarray(one.returns).mean(axis=1, dtype=float) for one in (best, last)]
            return self.run, {
                "test": np.stack(means, axis=1),
                "test_groups": np.stack(
                    [group_means(np.asarray(one.returns)) for one in (best, last)], axis=1
                ),
                "test_chatter": np.asarray(best.chatter).mean(axis=1, dtype=float),
            }

    def _pause(self) -> None:
        due, stop = self.supervisor.poll()
        if due:
            started = time.perf_counter()
            self.watcher.checkpoint(self.snapshot)
            self.supervisor.checkpointed(time.perf_counter() - started)
        if stop:
            raise Interrupted(f"interrupted at iteration {self.iteration:,}")

    def snapshot(self) -> Snapshot:
        return (
            to_snapshot(self.engine.gather(self.run))
            | {name: np.stack(rows, axis=1) for name, rows in self.history.items()}
            | {"reached": np.array([self.iteration]), "validated": np.array(self.validated, int)}
            | {"seconds": np.array([self.spent]), **self.extras}
        )
