"""Worker processes, from the trainer's side. Any failure is an `EnvError`, and none outlives it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from dpgjax.errors import EnvError
from dpgjax.plugins import blamed_on

START_SECONDS = 120
# A worker has one core, and leaves any accelerator to the learner.
WORKER_VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "1",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    "NPROC": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Workers:
    def __init__(self, count: int, timeout: float, variables: dict[str, str]) -> None:
        self._timeout, self._patience = timeout, max(timeout, START_SECONDS)
        self._processes, self._connections = [], []
        paths = [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]
        variables = (
            os.environ
            | WORKER_VARIABLES
            | variables
            | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        )
        for _ in range(count):
            ours, theirs = multiprocessing.Pipe()
            command = [
                sys.executable,
                "-m",
                "dpgjax.envs.host.worker",
                str(theirs.fileno()),
                str(os.getpid()),
            ]
            # In a session of its own, so that Ctrl-C reaches only the trainer, which then saves.
            self._processes.append(
                subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    env=variables,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            )
            self._connections.append(ours)
            theirs.close()

    def __len__(self) -> int:
        return len(self._processes)

    def introduce(self, *arguments: object) -> None:
        """Gives each the arguments of its `Worker`, over the private pipe that joins them."""
        with blamed_on("env.name: the env cannot be sent to a worker process. Give a factory"):
            message = cloudpickle.dumps(arguments)
        for connection in self._connections:
            with contextlib.suppress(OSError):  # `answers` will say what became of it
                connection.send([*sys.path, os.getcwd()])
                connection.send_bytes(message)

    def ask(self, method: str, arguments: Sequence[tuple[object, ...]]) -> None:
        for connection, own in zip(self._connections, arguments, strict=True):
            with contextlib.suppress(OSError):
                connection.send((method, own))

    def answers(self) -> list[Any]:
        found = [self._answer(index) for index in range(len(self))]
        self._patience = self._timeout
        return found

    def _answer(self, index: int) -> Any:
        kind, result, connection = "alive", None, self._connections[index]
        while kind == "alive":
            if not connection.poll(self._patience):
                raise EnvError(
                    f"the env hangs: it has taken no step for {self._patience:g} s (env.timeout_s)"
                )
            try:
                kind, result = connection.recv()
            except EOFError, OSError:
                status = self._processes[index].wait()
                cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
                raise EnvError(f"a worker process that steps the env was lost ({cause})") from None
        if kind == "failed":
            raise EnvError(f"the env failed: {result}")
        return result

    def close(self, politely: bool) -> None:
        try:
            if politely:
                self.ask("close", [()] * len(self))
                with contextlib.suppress(EnvError):
                    self.answers()
        finally:
            for process, connection in zip(self._processes, self._connections, strict=True):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                connection.close()
