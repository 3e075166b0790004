"""The clocks and signals that outlast any one batch of runs."""

import contextlib
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from dpgjax.search.hosts import highest

# However large the state, checkpoints under the default interval take at most this share of a run.
CHECKPOINT_SHARE = 0.03


class Supervisor:
    def __init__(self, checkpoint_seconds: float) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.signalled = False
        self._interval = checkpoint_seconds
        self._due = time.monotonic() + checkpoint_seconds

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - started

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The first signal asks for a checkpoint and a stop. A second acts as it usually does."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

        def note(*_: object) -> None:
            self.signalled = True
            restore()

        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            restore()

    def poll(self) -> tuple[bool, bool]:
        """(a checkpoint is due, the run must stop), agreed between the hosts."""
        due, stop = highest(time.monotonic() >= self._due, self.signalled)
        return bool(due or stop), bool(stop)

    def checkpointed(self, cost: float) -> None:
        spaced = cost / CHECKPOINT_SHARE if self._interval >= 60 else 0
        self._due = time.monotonic() + max(self._interval, spaced)
