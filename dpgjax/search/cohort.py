"""Trains the runs of one cohort to the end, with validations, checkpoints and progress."""

import contextlib
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dpgjax.core.trees import named_leaves
from dpgjax.errors import RunError
from dpgjax.machine import highest, on_leader
from dpgjax.search.programs import Carry, Inputs, Programs
from dpgjax.store import checkpoints
from dpgjax.store.checkpoints import Snapshot
from dpgjax.store.folder import Folder
from dpgjax.store.policies import fill, save_policies
from dpgjax.training.schedule import validation_points
from dpgjax.training.trainer import BLOCK

# Between calls the host can show progress, see a signal and write a checkpoint.
CALL_SECONDS = 0.5


class Supervisor:
    """The clocks and signals that outlast any one cohort."""

    def __init__(self, checkpoint_seconds: float) -> None:
        self.seconds: Counter[str] = Counter()
        self.signalled = False
        self._interval, self._last_checkpoint = checkpoint_seconds, time.monotonic()

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - started  # type: ignore[assignment]

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The first signal asks for a checkpoint and a stop. A second acts as it usually does."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

        def note(*_: Any) -> None:
            self.signalled = True
            restore()

        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            restore()

    def poll(self) -> tuple[bool, bool]:
        """(a checkpoint is due, the run must stop), agreed between the hosts."""
        overdue = time.monotonic() - self._last_checkpoint >= self._interval
        due, stop = highest(overdue, self.signalled)
        return bool(due or stop), bool(stop)

    def checkpointed(self) -> None:
        self._last_checkpoint = time.monotonic()


def is_finished(snapshot: Snapshot | None, iterations: int) -> bool:
    return snapshot is not None and "test" in snapshot and snapshot["reached"][0] == iterations


class Cohort:
    def __init__(
        self,
        name: str,
        folder: Folder,
        programs: Programs,
        inputs: Inputs,
        supervisor: Supervisor,
        on_progress: Callable[[int, float], None],
        on_checkpoint: Callable[[Snapshot], None],
    ) -> None:
        self.name, self.folder, self.programs, self.inputs = name, folder, programs, inputs
        self.supervisor, self.on_progress, self.on_checkpoint = (
            supervisor,
            on_progress,
            on_checkpoint,
        )
        self.iteration, self.pace, self.mean_return = 0, BLOCK, np.nan
        self.validated: list[int] = []
        self.history: dict[str, list[np.ndarray]] = defaultdict(list)
        self.carry: Carry

    def train(self, saved: Snapshot | None) -> Snapshot:
        config, programs, inputs = self.programs.group.config, self.programs, self.inputs
        self._begin(saved)
        done = self.validated[-1] if self.validated else -1
        for point in validation_points(config.iterations, config.eval.every):
            if point <= done:
                continue
            while self.iteration < point:
                self._pause()
                self._advance(point)
            if self._validate().all():
                self.iteration = config.iterations
                break
        with self.supervisor.timing("eval_s"):
            self.carry, scores = programs.test(inputs, self.carry)
        return self._save({"test": scores})

    def _begin(self, saved: Snapshot | None) -> None:
        if saved is None:
            with self.supervisor.timing("train_s"):
                self.carry = self.programs.initialise(self.inputs)
            return
        state, best = self.programs.group.shapes
        tree = fill({"state": state, "best": best}, saved, self.inputs.runs)
        self.carry = self.programs.placement.scatter((tree["state"], tree["best"]))
        self.iteration, self.validated = int(saved["reached"][0]), saved["validated"].tolist()
        for name, columns in saved.items():
            if name.startswith("history."):
                self.history[name] = list(columns.T)

    def _advance(self, point: int) -> None:
        # Calls end on block boundaries, so how they are paced leaves no trace in the result.
        stop = min(point, (self.iteration + self.pace) // BLOCK * BLOCK)
        started = time.perf_counter()
        with self.supervisor.timing("train_s"):
            self.carry = self.programs.advance(self.inputs, self.carry, self.iteration, stop)
        per_second = (stop - self.iteration) / (time.perf_counter() - started)
        (self.pace,) = highest(max(BLOCK, int(min(per_second * CALL_SECONDS, 2**24))))
        self.iteration = stop
        self.on_progress(self.iteration, self.mean_return)

    def _validate(self) -> np.ndarray:
        with self.supervisor.timing("eval_s"):
            self.carry, metrics, diverged = self.programs.validate(self.inputs, self.carry)
        self.validated.append(self.iteration)
        for name, values in metrics.items():
            self.history[f"history.{name}"].append(values)
        finite = metrics["return"][np.isfinite(metrics["return"])]
        self.mean_return = float(np.median(finite.astype(float))) if len(finite) else np.nan
        self.on_progress(self.iteration, self.mean_return)
        return diverged

    def _pause(self) -> None:
        due, stop = self.supervisor.poll()
        if due:
            snapshot = self._save({})
            on_leader(lambda: self.on_checkpoint(snapshot))
            self.supervisor.checkpointed()
        if stop:
            raise RunError(
                f"interrupted, and saved at iteration {self.iteration:,}. "
                f"To go on: python -m dpgjax.train --resume --out {self.folder.quoted}"
            )

    def _save(self, extra: Snapshot) -> Snapshot:
        with self.supervisor.timing("checkpoint_s"):
            state, best = self.programs.placement.gather(self.carry, self.inputs.runs)
            snapshot = named_leaves({"state": state, "best": best}) | extra
            snapshot |= {name: np.stack(rows, axis=1) for name, rows in self.history.items()}
            snapshot |= {
                "reached": np.array([self.iteration]),
                "validated": np.array(self.validated),
            }

            def write() -> None:
                checkpoints.save(self.folder.path / "checkpoints" / self.name, snapshot)
                save_policies(self.folder, self.name, snapshot)

            on_leader(write)
        return snapshot
