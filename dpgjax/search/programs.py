"""A group's three compiled programs: initialise, advance and evaluate, each over a whole cohort."""

import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.trees import Tree, select
from dpgjax.errors import InputError
from dpgjax.machine import compiler_options, memory_bytes
from dpgjax.search.placement import Placement
from dpgjax.search.plan import Group, Job, as_array, init_job
from dpgjax.training.loop import Best, keep_best, measure, returns, test_keys, validation_keys
from dpgjax.training.trainer import State

Carry = tuple[State, Best]
VALIDATE, TEST_BEST, TEST_LAST = range(3)


class Inputs(NamedTuple):
    """A cohort on the devices: its seeds, and the leaves in which its configurations differ."""

    runs: int
    own: Tree


class Programs:
    def __init__(self, group: Group, cohort_size: int) -> None:
        self.group = group
        self.placement = Placement.choose(cohort_size, group.working_bytes)
        first, self._structure = jax.tree.flatten(group.first)
        self._leaves = {index: jax.tree.leaves(job) for index, job in group.jobs.items()}
        self._varying = [
            position
            for position, leaf in enumerate(first)
            if not all(_same(leaf, leaves[position]) for leaves in self._leaves.values())
        ]
        first = [as_array(leaf) for leaf in first]
        self._shared = self.placement.replicate(first)
        own = self.placement.spec((np.uint32(0), [first[i] for i in self._varying]))
        carry = self.placement.spec(group.shapes)
        self._test_keys = _test_rounds(group)
        number = np.int32(0)
        # Tracing holds the interpreter and compiling does not, so each overlaps the next.
        with ThreadPoolExecutor() as pool:

            def submit(function: Callable[..., Any], level: int, carry: Any, *args: Any) -> Any:
                options = compiler_options(level, is_hot=function is _advance)
                return pool.submit(self._lower(function, own, carry, args).compile, options)

            pending = [
                submit(_advance, 1, carry, number, number),
                submit(_initialise, 0, None),
                submit(_evaluate, 1, carry, number, self._test_keys[0]),
            ]
            self._advance, self._initialise, self._evaluate = (job.result() for job in pending)
        self._check_memory()

    def _lower(self, function: Callable[..., Any], own: Tree, carry: Any, args: Any) -> Any:
        def one_run(shared: Any, own: Any, carry: Any) -> Any:
            (leaves, args), (seed, varying) = shared, own
            merged = dict(enumerate(leaves)) | dict(zip(self._varying, varying, strict=True))
            return function(
                jax.tree.unflatten(self._structure, merged.values()), seed, carry, *args
            )

        program = self.placement.over_runs(one_run)
        program.__name__ = function.__name__.strip("_")
        sharding = jax.tree.leaves(own)[0].sharding
        jitted = jax.jit(program, donate_argnums=3, out_shardings=sharding)
        return jitted.lower(np.int32(0), (self._shared, args), own, carry)

    def _check_memory(self) -> None:
        """The estimate made before compiling cannot see inside a user's env or network."""
        for program in (self._initialise, self._advance, self._evaluate):
            needed = getattr(program.memory_analysis(), "temp_size_in_bytes", 0)
            if needed > memory_bytes():
                raise InputError(
                    f"batch_size: the compiled run needs {needed / 2**30:,.1f} GiB of memory, "
                    f"and {memory_bytes() / 2**30:,.1f} GiB is free"
                )

    def place(self, configurations: list[int], seeds: list[int]) -> Inputs:
        varying = [
            as_array(np.stack([self._leaves[index][position] for index in configurations]))
            for position in self._varying
        ]
        return Inputs(len(seeds), self.placement.scatter((np.array(seeds, np.uint32), varying)))

    def _call(self, program: Any, inputs: Inputs, carry: Any, *args: Any) -> tuple[Carry, Any]:
        result = program(np.int32(inputs.runs), (self._shared, args), inputs.own, carry)
        carry, outputs = jax.block_until_ready(result)
        return carry, outputs and self.placement.gather(outputs, inputs.runs)

    def initialise(self, inputs: Inputs) -> Carry:
        return self._call(self._initialise, inputs, None)[0]

    def advance(self, inputs: Inputs, carry: Carry, start: int, stop: int) -> Carry:
        return self._call(self._advance, inputs, carry, np.int32(start), np.int32(stop))[0]

    def validate(self, inputs: Inputs, carry: Carry) -> tuple[Carry, dict[str, Any], np.ndarray]:
        """The carry with its best iterates updated, the metrics, and which runs have diverged."""
        carry, (_, metrics, diverged) = self._call(
            self._evaluate, inputs, carry, np.int32(VALIDATE), self._test_keys[0]
        )
        return carry, metrics, diverged

    def test(self, inputs: Inputs, carry: Carry) -> tuple[Carry, np.ndarray]:
        """The mean test returns [runs, 2] of the best and of the last iterates."""
        means = []
        for mode in (TEST_BEST, TEST_LAST):
            rounds = []
            for keys in self._test_keys:
                carry, (scores, *_) = self._call(
                    self._evaluate, inputs, carry, np.int32(mode), keys
                )
                rounds.append(scores)
            episodes = np.hstack(rounds)[:, : self.group.config.eval.test_episodes]
            with np.errstate(invalid="ignore"):
                means.append(episodes.mean(axis=1, dtype=float))
        return carry, np.stack(means, axis=1)


def _same(left: Any, right: Any) -> bool:
    return left is right or np.array_equal(left, right)


def _test_rounds(group: Group) -> np.ndarray:
    """The test episodes' indices, in rounds the size of a validation: one program does both."""
    sizes = group.config.eval
    rounds = math.ceil(sizes.test_episodes / sizes.episodes)
    return np.resize(np.arange(sizes.test_episodes, dtype=np.int32), (rounds, sizes.episodes))


def _initialise(job: Job, seed: jax.Array, _: None) -> tuple[Carry, None]:
    return init_job(job, seed), None


def _advance(
    job: Job, seed: jax.Array, carry: Carry, start: jax.Array, stop: jax.Array
) -> tuple[Carry, None]:
    state, best = carry
    # One clock for the whole tile. A clock for each run would put every loop under a mask.
    state = dataclasses.replace(state, iteration=start)
    return (job.algorithm.advance(state, stop), best), None


def _evaluate(
    job: Job, seed: jax.Array, carry: Carry, mode: jax.Array, episodes: jax.Array
) -> tuple[Carry, Any]:
    (state, best), algorithm = carry, job.algorithm
    settings, validating = algorithm.settings, mode == VALIDATE
    keys = jnp.where(validating, validation_keys(settings, state), test_keys(settings)[episodes])
    theta = select(mode == TEST_BEST, best.theta, state.policy.theta)
    scores = returns(algorithm.env, state.policy.with_theta(theta), keys)
    score = scores.mean()
    best = select(validating, keep_best(algorithm, state, best, score), best)
    return (state, best), (scores, measure(algorithm, state, score, validating), state.diverged)
