"""A group's three compiled programs: initialise, advance and evaluate, each over a whole batch."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.trees import Tree, replace, select
from dpgjax.envs.rollouts import Episodes
from dpgjax.errors import InputError
from dpgjax.machine import compiler_options, memory_bytes
from dpgjax.search.host_engine import HostPrograms
from dpgjax.search.placement import Placement
from dpgjax.search.plan import Group, as_array, init_job, seed_keys
from dpgjax.training.loop import Job, Run, score, test_keys

VALIDATE, TEST_BEST, TEST_LAST = range(3)


def compile_group(group: Group, batch_size: int, whole_blocks: bool) -> "Programs | HostPrograms":
    return (
        HostPrograms(group, whole_blocks)
        if group.is_hosted
        else Programs(group, batch_size, whole_blocks)
    )


class Programs:
    def __init__(self, group: Group, batch_size: int, whole_blocks: bool) -> None:
        self.group = group
        self.placement = Placement.choose(batch_size, group.working_bytes)
        first, self._structure = jax.tree.flatten(group.first)
        self._leaves = {index: jax.tree.leaves(job) for index, job in group.jobs.items()}
        self._varying = [
            position
            for position, leaf in enumerate(first)
            if not all(_same(leaf, leaves[position]) for leaves in self._leaves.values())
        ]
        first = [as_array(leaf) for leaf in first]
        self.shared = self.placement.replicate(first)
        own = self.placement.spec((seed_keys([0])[0], [first[i] for i in self._varying]))
        run, number = self.placement.spec(group.shapes), np.int32(0)
        self.test_rounds = _test_rounds(group.first)
        # Tracing holds the interpreter and compiling does not, so each overlaps the next.
        with ThreadPoolExecutor() as pool:

            def submit(function: Callable[..., Tree], name: str, run: Tree, *args: Tree) -> Tree:
                options = compiler_options(level=int(name != "initialise"))
                return pool.submit(self._lower(function, name, own, run, args).compile, options)

            pending = [
                submit(functools.partial(_advance, whole_blocks), "advance", run, number, number),
                submit(_initialise, "initialise", None),
                submit(_evaluate, "evaluate", run, number, self.test_rounds[0], np.uint32(0)),
            ]
            self.advance, self.initialise, self.evaluate = (job.result() for job in pending)
        self._check_memory()

    def _lower(
        self, function: Callable[..., Tree], name: str, own: Tree, run: Tree, args: Tree
    ) -> jax.stages.Lowered:
        def one_run(shared: Tree, own: Tree, run: Tree) -> Tree:
            (leaves, args), (key, varying) = shared, own
            merged = dict(enumerate(leaves)) | dict(zip(self._varying, varying, strict=True))
            return function(jax.tree.unflatten(self._structure, merged.values()), key, run, *args)

        program = self.placement.over_runs(one_run)
        program.__name__ = name
        sharding = jax.tree.leaves(own)[0].sharding
        jitted = jax.jit(program, donate_argnums=3, out_shardings=sharding)
        return jitted.lower(np.int32(0), (self.shared, args), own, run)

    def _check_memory(self) -> None:
        """The estimate made before compiling cannot see inside a user's env or network."""
        for program in (self.initialise, self.advance, self.evaluate):
            needed = getattr(program.memory_analysis(), "temp_size_in_bytes", 0)
            if needed > memory_bytes():
                raise InputError(
                    f"batch_size: the compiled run needs {needed / 2**30:,.1f} GiB of memory, "
                    f"and {memory_bytes() / 2**30:,.1f} GiB is free"
                )

    @contextlib.contextmanager
    def engine(self, jobs: list[Job], keys: np.ndarray, salt: int = 0) -> Iterator["DeviceEngine"]:
        """For one run of each job. A `salt` other than 0 gives other test episodes."""
        leaves = [jax.tree.leaves(job) for job in jobs] if self._varying else []
        varying = [
            as_array(np.stack([one[position] for one in leaves])) for position in self._varying
        ]
        yield DeviceEngine(self, self.placement.scatter((keys, varying)), len(keys), salt)


class DeviceEngine:
    def __init__(self, programs: Programs, own: Tree, runs: int, salt: int) -> None:
        self._programs, self._own, self._salt = programs, own, np.uint32(salt)
        self.runs, self.shapes = runs, programs.group.shapes

    def _call(self, program: Tree, run: Run | None, *args: Tree) -> tuple[Run, Tree]:
        result = program(np.int32(self.runs), (self._programs.shared, args), self._own, run)
        moved, outputs = jax.block_until_ready(result)
        return moved, outputs and self.gather(outputs)

    def gather(self, tree: Tree) -> Tree:
        return self._programs.placement.gather(tree, self.runs)

    def initialise(self) -> Run:
        return self._call(self._programs.initialise, None)[0]

    def scatter(self, tree: Tree) -> Tree:
        return self._programs.placement.scatter(tree)

    def restore(self, run: Run) -> Run:
        return self.scatter(run)

    def advance(self, run: Run, start: int, stop: int) -> Run:
        return self._call(self._programs.advance, run, np.int32(start), np.int32(stop))[0]

    def _evaluate(self, run: Run, mode: int, episodes: np.ndarray) -> tuple[Run, Tree]:
        return self._call(self._programs.evaluate, run, np.int32(mode), episodes, self._salt)

    def validate(self, run: Run) -> tuple[Run, dict[str, np.ndarray], np.ndarray]:
        run, (_, metrics, frozen) = self._evaluate(run, VALIDATE, self._programs.test_rounds[0])
        return run, metrics, frozen

    def test(self, run: Run, best: bool) -> tuple[Run, Episodes]:
        rounds, count = [], self._programs.group.first.test_episodes
        for episodes in self._programs.test_rounds:
            run, (found, *_) = self._evaluate(run, TEST_BEST if best else TEST_LAST, episodes)
            rounds.append(found)
        return run, jax.tree.map(lambda *parts: np.hstack(parts)[:, :count], *rounds)


def _same(left: Tree, right: Tree) -> bool:
    return left is right or np.array_equal(left, right)


def _test_rounds(job: Job) -> np.ndarray:
    """The test episodes' indices, in rounds the size of a validation: one program does both."""
    rounds = math.ceil(job.test_episodes / job.episodes)
    return np.resize(np.arange(job.test_episodes, dtype=np.int32), (rounds, job.episodes))


def _initialise(job: Job, key: jax.Array, _: None) -> tuple[Run, None]:
    return init_job(job, key), None


def _advance(
    whole_blocks: bool, job: Job, key: jax.Array, run: Run, start: jax.Array, stop: jax.Array
) -> tuple[Run, None]:
    # One clock for the whole tile. A clock for each run would put every loop under a mask.
    state = job.trainer.advance(replace(run.state, iteration=start), stop, None, whole_blocks)
    return run._replace(state=state), None


def _evaluate(
    job: Job, key: jax.Array, run: Run, mode: jax.Array, episodes: jax.Array, salt: jax.Array
) -> tuple[Run, Tree]:
    validating, tests = (
        mode == VALIDATE,
        test_keys(job.test_seed ^ salt, job.test_episodes)[episodes],
    )
    keys = jnp.where(validating, job.validation_keys(run.state), tests)
    found = score(job.env, select(mode == TEST_BEST, run.best_policy, run.state.policy), keys)
    mean = found.returns.mean()
    judged = job.judge(run, mean)
    health, best = select(
        validating, (judged.state.health, judged.best), (run.state.health, run.best)
    )
    state = replace(run.state, health=health)
    return Run(state, best), (found, job.metrics(state, mean, validating), health.frozen)
