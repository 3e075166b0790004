"""The one training loop: advance, validate and keep the best, until it is time to stop."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dpgjax.core.trees import Key, Number, Tree, pytree, replace, select, static
from dpgjax.core.updates import Params
from dpgjax.envs.remembering import Remembering
from dpgjax.envs.rollouts import Episodes, play
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import Scaler
from dpgjax.training.health import ENV_FAULT, HEALTHY
from dpgjax.training.trainer import State, Trainer

type Metrics = dict[str, Array]
type Measure = Callable[[Trainer, State], Metrics]
# A run has levelled off when its last doubling, which is four validations, brought less than this
# share of all its gain. The share grows with the square of the iterations, so every run ends.
LEVEL_SHARE, LEVEL_AT = 0.1, 90_000
EARLIEST_LEVEL = 16_000
GAIN_LIMIT = 5  # times the size of the best return


class Best(NamedTuple):
    """The best iterate on the validation episodes. The theorems bound it, not the last one."""

    theta: Params
    scaler: Scaler
    validation_return: Float[Array, ""]
    iteration: Int[Array, ""]
    earlier: Float[Array, "5"] | None  # the untrained return, and the best at the last four points


class Run(NamedTuple):
    state: State
    best: Best

    @property
    def best_policy(self) -> Policy:
        return replace(self.state.policy, theta=self.best.theta, scaler=self.best.scaler)


@pytree
class Job:
    """One configuration: what to train, and how to judge it."""

    trainer: Trainer
    env: Tree  # to score in, if there is one
    start: Policy | None
    target: Number | None  # a validation return at which to stop
    test_seed: Int[Array, ""]
    episodes: int = static()
    test_episodes: int = static()
    picks_best: bool = static()  # if not, the latest sound iterate counts as the best
    stops_when_level: bool = static()
    measures: tuple[Measure, ...] = static()

    def init(self, key: Key) -> Run:
        state, lowest = self.trainer.init(key, self.start), jnp.array(-jnp.inf, float)
        earlier = jnp.full(5, lowest) if self.stops_when_level else None
        return Run(
            state, Best(state.policy.theta, state.policy.scaler, lowest, jnp.int32(0), earlier)
        )

    def validation_keys(self, state: State) -> Key:
        """The same starts at every validation of a run, so that its iterates compare fairly."""
        # The complement, so that they share no key with the iterations.
        key = jax.random.wrap_key_data(~state.key_data, impl="threefry2x32")
        return jax.random.split(key, self.episodes)

    def judge(self, run: Run, score: Float[Array, ""]) -> Run:
        """The run after a validation: with its best iterate, and stopped if it is done."""
        state, best = run
        health, policy = state.health, state.policy
        if self.env is not None:  # a diverged policy has been caught before this
            failed = ~health.frozen & jnp.isnan(score)
            health = health._replace(fault=jnp.where(failed, ENV_FAULT, health.fault))
        better = ~health.frozen & ((not self.picks_best) | (score > best.validation_return))
        best = select(
            better, Best(policy.theta, policy.scaler, score, health.iterations, best.earlier), best
        )
        done = jnp.array(False) if self.target is None else score >= self.target
        if best.earlier is not None:
            top, first = (
                best.validation_return,
                jnp.where(state.iteration == 0, score, best.earlier[0]),
            )
            share = LEVEL_SHARE * (state.iteration / LEVEL_AT) ** 2
            # An unstable plant's first cost is so large that any later gain would look small.
            whole = jnp.minimum(top - first, GAIN_LIMIT * jnp.abs(top))
            is_level = (top - best.earlier[1] <= share * whole) & (top > first)
            done |= (is_level & (state.iteration >= EARLIEST_LEVEL)) | (
                (top <= first) & (state.iteration >= LEVEL_AT)
            )
            best = best._replace(earlier=jnp.hstack([first, best.earlier[2:], top]))
        health = health._replace(stopped=health.stopped | (done & (health.fault == HEALTHY)))
        return Run(replace(state, health=health), best)

    def metrics(
        self, state: State, score: Float[Array, ""], wanted: bool | Array = True
    ) -> Metrics:
        """Those of one validation. They are NaN once the run has diverged."""
        found = {"return": score, "td_error": state.health.td_error}
        found |= self.trainer.agent.metrics(state.agent)
        frozen = jax.lax.stop_gradient((self.trainer, state))
        for measure in map(jax.jit, self.measures):
            blank = jax.tree.map(
                lambda x: jnp.full((), jnp.nan, x.dtype), measure.eval_shape(*frozen)
            )
            found |= jax.lax.cond(wanted, measure, lambda *_, blank=blank: blank, *frozen)
        return {name: jnp.where(state.diverged, jnp.nan, value) for name, value in found.items()}


def test_keys(seed: int | Array, count: int) -> Key:
    return jax.random.split(jax.random.key(jnp.uint32(seed), impl="threefry2x32"), count)


def score(env: Tree, policy: Policy, keys: Key) -> Episodes:
    """In a JAX env. With none, every figure is NaN."""
    if env is None:
        return Episodes(*jnp.full((2, len(keys)), jnp.nan))
    env, policy = jax.lax.stop_gradient((env, policy))
    return play(env if policy.memory is None else Remembering(env, policy.memory), policy.act, keys)


class Stages(Protocol):
    """The loop's steps. `fit` traces them into one program; a sweep calls them from the host."""

    def advance(self, run: Run, stop: Tree) -> Run: ...

    def validate(self, run: Run) -> tuple[Run, Tree]: ...

    def test(self, run: Run) -> tuple[Run, Tree]: ...

    def scan(
        self, segment: Callable[[Run, Tree], tuple[Run, Tree]], run: Run, points: Iterable[int]
    ) -> tuple[Run, Tree]: ...


def train(stages: Stages, run: Run, points: Iterable[int]) -> tuple[Run, Tree, Tree]:
    """(the run at its end, its validations' metrics, its test scores)."""

    def segment(run: Run, point: Tree) -> tuple[Run, Tree]:
        return stages.validate(stages.advance(run, point))

    run, history = stages.scan(segment, run, points)
    run, tests = stages.test(run)
    return run, history, tests


class Traced(NamedTuple):
    """The stages of one run, as pure functions."""

    job: Job
    longest: int  # the most iterations between two validations
    whole_blocks: bool

    def advance(self, run: Run, stop: Array) -> Run:
        return run._replace(
            state=self.job.trainer.advance(run.state, stop, self.longest, self.whole_blocks)
        )

    def validate(self, run: Run) -> tuple[Run, Metrics]:
        job = self.job
        mean = score(job.env, run.state.policy, job.validation_keys(run.state)).returns.mean()
        run = job.judge(run, mean)
        return run, job.metrics(run.state, mean)

    def test(self, run: Run) -> tuple[Run, Episodes]:
        """Of the best iterate and of the last."""
        keys = test_keys(self.job.test_seed, self.job.test_episodes)
        both = jax.tree.map(lambda *leaves: jnp.stack(leaves), run.best_policy, run.state.policy)
        return run, jax.lax.map(lambda policy: score(self.job.env, policy, keys), both)

    def scan(
        self, segment: Callable[[Run, Array], tuple[Run, Metrics]], run: Run, points: Iterable[int]
    ) -> tuple[Run, Metrics]:
        return jax.lax.scan(segment, run, jnp.array(list(points), jnp.int32))


def final_fault(fault: Tree, final_return: Tree, is_scored: bool) -> Tree:
    """A run also counts as diverged if its last iterate's test return is not finite."""
    return fault + ENV_FAULT * ((fault == HEALTHY) & is_scored & ~(abs(final_return) < jnp.inf))
