"""A worker process: it steps its share of the lanes through whole blocks, acting by itself."""

import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from dpgjax.envs.host.lanes import HostLanes, Played, checked, play
from dpgjax.errors import EnvError
from dpgjax.plugins import described

BEAT_SECONDS = 0.25
PLAYED_AT_ONCE = 16


class Worker:
    """`actor` has compiled `explore`, `wander` and `act`, which take the policy as one vector."""

    def __init__(
        self,
        make: Callable[[bool], HostLanes],
        actor: Any,
        horizon: int | None,
        beat: Callable[..., None],
    ) -> None:
        self._training, self._scoring = make(True), make(False)
        self._actor, self._horizon, self._beat = actor, horizon, beat

    def start(self, seed: int, own: slice, lanes: int, steps: int) -> None:
        """`steps` is how many each lane has taken before."""
        self._ages, self._steps = np.zeros(lanes, int), steps
        random.seed(seed + own.start)  # for envs that draw from the global generators
        np.random.seed(seed + own.start)
        self._own, self._rng = own, np.random.default_rng(seed)
        obs = self._training.reset(seed + own.start, own.stop - own.start)
        # Every worker acts for all the lanes, so that their number changes no rounding.
        self._obs = np.zeros((lanes, obs.shape[1]), self._actor.dtype)
        self._obs[own] = obs
        self._noise = np.zeros((lanes, self._actor.action_size), self._actor.dtype)
        self._last: Any = 0

    def collect(self, policy: np.ndarray, steps: int, at_random: bool) -> np.ndarray:
        """[steps, lanes, columns], with the columns of a `Transition` side by side."""
        act, rows = self._actor.wander if at_random else self._actor.explore, []
        for normal in self._rng.standard_normal((steps, *self._noise.shape), self._actor.dtype):
            actions, self._noise = np.asarray(act(policy, self._obs, self._noise, normal))
            self._ages += 1
            cuts = self._actor.exploration.is_overdue(self._ages, self._steps)[self._own]
            after = checked(self._training.step(actions[self._own], cuts))
            self._ages[self._own] *= ~(after.terminated | after.truncated)
            self._steps += 1
            columns = (self._obs[self._own], actions[self._own], after.reward, after.next_obs)
            row = np.column_stack((*columns, after.terminated, after.truncated))
            if after.skipped is not None:  # no transition, so the one that ended stands in again
                row = np.where(after.skipped[:, None], self._last, row)
            self._obs[self._own], self._last = after.obs, row
            rows.append(row)
            self._beat()
        return np.array(rows, self._actor.dtype)

    def score(self, policy: np.ndarray, seed: int, count: int) -> np.ndarray:
        """[2, count]: the returns and the chatter of the episodes with seeds from `seed` on."""

        def act(obs: np.ndarray) -> np.ndarray:
            padded = np.zeros((max(len(obs), PLAYED_AT_ONCE), obs.shape[1]), self._actor.dtype)
            padded[: len(obs)] = obs
            return np.asarray(self._actor.act(policy, padded))[: len(obs)]

        found = np.zeros((len(Played._fields), 0))
        while (done := found.shape[1]) < count:
            obs = self._scoring.reset(seed + done, min(count - done, PLAYED_AT_ONCE))
            found = np.hstack([found, play(self._scoring, obs, act, self._horizon, [self._beat])])
        return found[:, :count]

    def close(self) -> None:
        self._training.close()
        self._scoring.close()


def _end_with(parent: int) -> None:
    """Even if the env hangs, and along with any processes that the env has started."""
    while os.getppid() == parent:
        time.sleep(BEAT_SECONDS)
    os.killpg(0, signal.SIGKILL)


def serve(connection: Connection) -> None:
    """Answers each request with ("done", result) or ("failed", text). It beats meanwhile."""
    last_beat = time.monotonic()

    def beat(*_: object) -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > BEAT_SECONDS:
            last_beat = time.monotonic()
            connection.send(("alive", None))

    try:
        sys.path[:] = connection.recv()
        worker = Worker(*cloudpickle.loads(connection.recv_bytes()), beat)  # type: ignore[call-arg]
        while True:
            method, arguments = connection.recv()
            last_beat = time.monotonic()
            connection.send(("done", getattr(worker, method)(*arguments)))
    except Exception as error:
        if os.environ.get("DPGJAX_DEBUG"):
            sys.excepthook(*sys.exc_info())
        try:
            connection.send(
                ("failed", str(error) if isinstance(error, EnvError) else described(error))
            )
        finally:
            os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[int(sys.argv[2])], daemon=True).start()
    serve(Connection(int(sys.argv[1])))
