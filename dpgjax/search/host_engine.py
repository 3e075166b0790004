"""One run on a host env. Workers simulate each block while the learner trains on the one before.

So a block's actions come from the policy of one block earlier, whatever the timing.
"""

import contextlib
import functools
import itertools
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from dpgjax.core.transitions import BLOCK
from dpgjax.core.trees import Tree, replace, take
from dpgjax.envs.host.env import HostEnv
from dpgjax.envs.host.lanes import HostLanes
from dpgjax.envs.host.workers import Workers
from dpgjax.envs.remembering import Remembering, RememberingLanes
from dpgjax.envs.rollouts import Episodes
from dpgjax.errors import EnvError
from dpgjax.machine import compiler_options, cores
from dpgjax.models.policies import Policy
from dpgjax.search.plan import Group, as_array, init_job
from dpgjax.sources.encoded import Encoded
from dpgjax.sources.hosted import Actor, as_vector
from dpgjax.sources.lanes import Exploration
from dpgjax.sources.replay import Replay
from dpgjax.training.loop import Job, Run

SEED_RANGE = 2**30


def first_test_seed(seed: int) -> int:
    """Test episode i starts from `reset(seed=this + i)`."""
    return seed * 100_003 % SEED_RANGE


def _replay(job: Job) -> Replay | None:
    """None where the env only scores a run on a log."""
    source = job.trainer.source
    source = source.inner if isinstance(source, Encoded) else source
    return source if isinstance(source, Replay) else None


def _delivered(job: Job, rows: jax.Array | None) -> Job:
    if (replay := _replay(job)) is None:
        return job
    source, replay = (
        job.trainer.source,
        replace(replay, collector=replace(replay.collector, rows=rows)),
    )
    source = replace(source, inner=replay) if isinstance(source, Encoded) else replay
    return replace(job, trainer=replace(job.trainer, source=source))


def _initialise(job: Job, key: jax.Array, rows: jax.Array | None) -> Run:
    return init_job(_delivered(job, rows), key)


def _block(
    whole: bool, job: Job, run: Run, rows: jax.Array | None, stop: jax.Array
) -> tuple[Run, Tree]:
    state = _delivered(job, rows).trainer.block(run.state, None if whole else stop)
    return run._replace(state=state), (as_vector(state.agent.policy), state.health.frozen)


def _judge(job: Job, run: Run, mean: jax.Array) -> Tree:
    state, best = job.judge(run, mean)
    return state.health, best, job.metrics(state, mean)


def _lanes(env: HostEnv, seen: Tree, training: bool) -> HostLanes:
    if not isinstance(seen, Remembering):
        return env.open()
    return RememberingLanes(env.open(), seen if training else replace(seen, change_penalty=None))


def _vector(policy: Policy) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(policy)])


class HostPrograms:
    """The counterpart of `Programs`. It compiles while the first run's workers start."""

    def __init__(self, group: Group, whole_blocks: bool) -> None:
        self.group, self._whole_blocks = group, whole_blocks

    @functools.cached_property
    def compiled(self) -> Tree:
        job, run, replay = (
            jax.tree.map(as_array, self.group.first),
            self.group.shapes,
            _replay(self.group.first),
        )
        dtype, layout = run.best.validation_return.dtype, job.trainer.source.spaces.layout

        def rows(steps: str) -> Tree:
            if replay is None:
                return None
            columns = 2 * layout.obs_size + layout.action_size + 3
            return jax.ShapeDtypeStruct(
                (getattr(replay, steps), replay.collector.exploration.lanes, columns), dtype
            )

        block = functools.partial(_block, self._whole_blocks)
        block.__name__ = "block"  # type: ignore[attr-defined]
        programs = (
            (jax.jit(block, donate_argnums=1), (job, run, rows("steps"), np.int32(0))),
            (jax.jit(_initialise), (job, np.zeros(2, np.uint32), rows("random_steps"))),
            (jax.jit(_judge), (job, run, dtype.type(0))),
        )
        with ThreadPoolExecutor() as pool:
            pending = [
                pool.submit(program.lower(*args).compile, compiler_options(int(index == 0)))
                for index, (program, args) in enumerate(programs)
            ]
            return [one.result() for one in pending]

    @contextlib.contextmanager
    def engine(self, jobs: list[Job], keys: np.ndarray, salt: int = 0) -> Iterator["HostEngine"]:
        (job,), replay = jobs, _replay(jobs[0])
        most = replay.collector.exploration.lanes if replay else job.episodes
        variables = {"JAX_ENABLE_X64": str(jax.config.jax_enable_x64)}  # type: ignore[attr-defined]
        workers = Workers(
            1 if job.env.fixed_lanes else min(cores(), most), job.env.timeout, variables
        )
        ended_well = False
        try:
            engine = HostEngine(self, job, keys[0], salt, workers)
            yield engine
            engine.settle()
            ended_well = True
        finally:
            workers.close(politely=ended_well)


class HostEngine:
    runs = 1

    def __init__(
        self, programs: HostPrograms, job: Job, key: np.ndarray, salt: int, workers: Workers
    ) -> None:
        self.shapes, self._key, self._workers = programs.group.shapes, key, workers
        self._replay, self._test_seed = _replay(job), first_test_seed(int(job.test_seed) ^ salt)
        self._job = jax.device_put(jax.tree.map(as_array, job))
        exploration = (
            self._replay.collector.exploration if self._replay else Exploration(0, 1, 0, 1)
        )
        self._actor = Actor(self.shapes.state.policy, exploration, job.trainer.action_bounds())
        self._block, self._initialise, self._judge = programs.compiled
        seen = jax.device_get(job.trainer.source.spaces) if self._replay else None
        workers.introduce(functools.partial(_lanes, job.env, seen), self._actor, job.env.horizon)
        self._is_asked = False
        self._ready: Tree = None  # the rows for the next block
        self._rows: Tree = None  # and those of this one

    def _shares(self, count: int) -> list[slice]:
        parts = len(self._workers)
        return [
            slice(*ends)
            for ends in itertools.pairwise(count * i // parts for i in range(parts + 1))
        ]

    def _seed(self, purpose: int) -> int:
        return zlib.crc32(np.array([*self._key, purpose], np.int64).tobytes()) % SEED_RANGE

    def _start_lanes(self, steps: int) -> None:
        lanes = self._replay.collector.exploration.lanes if self._replay else 0
        self._workers.ask(
            "start", [(self._seed(steps), own, lanes, steps) for own in self._shares(lanes)]
        )
        self._workers.answers()

    def _ask(self, policy: np.ndarray, steps: int, at_random: bool = False) -> None:
        self._workers.ask("collect", [(policy, steps, at_random)] * len(self._workers))
        self._is_asked = True

    def settle(self) -> Tree:
        """Waits for the rows that were asked for, and keeps them for the next block."""
        if self._is_asked:
            self._is_asked, self._ready = False, np.concatenate(self._workers.answers(), axis=1)
        return self._ready

    def gather(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: np.array(leaf)[None], tree)

    def scatter(self, tree: Tree) -> Tree:
        return jax.tree.map(jax.numpy.array, take(tree, 0))

    def initialise(self) -> Run:
        if self._replay is not None:
            self._start_lanes(0)
            self._ask(self._actor.blank, self._replay.random_steps, at_random=True)
        run, self._ready = self._initialise(self._job, self._key, self.settle()), None
        return run

    def restore(self, run: Run) -> Run:
        run = self.scatter(run)
        if self._replay is None:
            return run
        self._start_lanes(
            self._replay.env_steps(int(run.state.iteration)) // self._actor.exploration.lanes
        )
        if self._job.trainer.source is not _replay(self._job):
            return run
        return run._replace(
            state=replace(run.state, source=self._replay.interrupted(run.state.source))
        )

    def advance(self, run: Run, start: int, stop: int) -> Run:
        policy = _vector(run.state.agent.policy)
        while start < stop:
            if self._replay is not None and (start % BLOCK == 0 or self._rows is None):
                try:
                    if self.settle() is None:
                        self._ask(policy, self._replay.steps)
                    self._rows = self.settle()
                except EnvError as error:
                    error.run = run
                    raise
                self._ask(policy, self._replay.steps)
            start = min(stop, start - start % BLOCK + BLOCK)
            run, (vector, frozen) = self._block(self._job, run, self._rows, np.int32(start))
            policy = np.asarray(vector)
            if frozen:
                break
        return run

    def _score(self, policy: Policy, seed: int, count: int) -> Episodes:
        self.settle()
        vector = _vector(policy)
        self._workers.ask(
            "score",
            [(vector, seed + own.start, own.stop - own.start) for own in self._shares(count)],
        )
        returns, chatter = np.hstack(self._workers.answers())[:, None]
        if np.isnan(returns).any():
            raise EnvError("the env failed: it gave a NaN in a live episode")
        return Episodes(returns, chatter)

    def validate(self, run: Run) -> tuple[Run, dict[str, np.ndarray], np.ndarray]:
        mean = self._score(run.state.policy, self._seed(-1), self._job.episodes).returns.mean()
        health, best, metrics = self._judge(self._job, run, np.asarray(mean, self._actor.dtype))
        # Copied, so that the next block is not given one array twice to write over.
        health, best = jax.tree.map(jax.numpy.array, jax.device_get((health, best)))
        return (
            Run(replace(run.state, health=health), best),
            self.gather(metrics),
            self.gather(health.frozen),
        )

    def test(self, run: Run, best: bool) -> tuple[Run, Episodes]:
        policy = run.best_policy if best else run.state.policy
        return run, self._score(policy, self._test_seed, self._job.test_episodes)
