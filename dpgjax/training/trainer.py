"""`init` and `step`. The named algorithms are choices of sampler and critic rule."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dpgjax.agents.compatible import Learner, init_learner, update
from dpgjax.config.settings import Settings
from dpgjax.core.spaces import Box
from dpgjax.core.trees import Tree, pytree, take
from dpgjax.envs.interface import Env
from dpgjax.errors import InputError
from dpgjax.models.policies import Policy, build_policy
from dpgjax.models.scaling import measure_scales, needs_warmup, unit_scales
from dpgjax.sources.chains import Batch, Simulation
from dpgjax.sources.dataset import Replay, Transitions

# Random numbers are drawn, and start states restocked, for this many iterations at a time.
BLOCK = 25

HEALTHY, CRITIC_FAULT, ACTOR_FAULT, ENV_FAULT = range(4)
TD_ERROR_LIMIT = 1e5  # times the size of the scaled rewards
SQUASHED_OUTPUT_LIMIT, OUTPUT_LIMIT = 1e3, 1e6


class Health(NamedTuple):
    fault: jax.Array  # what blew up first
    iterations: jax.Array  # how many were sound before that
    td_error: jax.Array  # the mean |δ| of the last batch, in scaled units


@pytree
class State:
    """The whole of a run. Nothing in it but arrays, so that it can be saved as it is."""

    iteration: jax.Array
    key_data: jax.Array
    learner: Learner
    sampler: Tree
    health: Health

    @property
    def key(self) -> jax.Array:
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")

    @property
    def policy(self) -> Policy:
        return self.learner.policy

    @property
    def diverged(self) -> jax.Array:
        return self.health.fault != HEALTHY


class Info(NamedTuple):
    batch: Batch
    td_errors: jax.Array


@pytree
class Algorithm:
    """Learns from `data` if given, else from `env`. It is a pytree, so `vmap` over it works."""

    env: Env | None
    settings: Settings
    data: Transitions | None = None

    @property
    def source(self) -> Simulation | Replay:
        if self.data is not None:
            return Replay(self.data, self.settings, self.env)
        if self.env is None:
            raise InputError("env.name: give an env, or logged transitions by data.path")
        return Simulation(self.env, self.settings)

    def env_steps(self, iterations: Any) -> Any:
        """Simulator steps taken by then: the warm-up, probes and both samplers."""
        if self.data is not None:
            return 0 * iterations
        source = self.source
        assert isinstance(source, Simulation)
        return iterations * source.steps_per_iteration + source.warmup_steps

    def init(self, key: jax.Array, start: Policy | None = None) -> State:
        """The state at iteration 0. `start` brings its own scaling and features."""
        settings, source = self.settings, self.source
        self._check_data()
        keys = jax.random.split(key, 5)
        bounds = self._action_bounds()
        scales = unit_scales(source.layout.obs_size)
        if needs_warmup(settings):
            scales = measure_scales(settings, source.warmup(keys[0], bounds), source.obs_bounds())
        if start is None:
            placement = scales.in_units_of(scales.scaler)
            policy = build_policy(
                settings, keys[1], source.layout, bounds, scales.scaler, placement
            )
        elif not start.layout.fits(source.layout):
            raise InputError(f"start.path: the policy is for {start.layout}, not {source.layout}")
        else:
            policy = dataclasses.replace(start, layout=source.layout)
        return State(
            iteration=jnp.int32(0),
            key_data=jax.random.key_data(keys[2])[:2],
            learner=init_learner(settings, keys[3], policy, scales, self.data is not None),
            sampler=source.init(keys[4], policy),
            health=Health(jnp.int32(HEALTHY), jnp.int32(0), jnp.full((), jnp.nan, float)),
        )

    def _check_data(self) -> None:
        if self.data is None:
            return
        if (self.settings.algorithm, self.settings.probes) != ("dpg-tdc", "none"):
            raise InputError("data.path: logged data needs algorithm=dpg-tdc and probes=none")
        if self.env is not None and not self.env.layout.fits(self.data.layout):
            raise InputError(
                f"data.path: the log has {self.data.layout}, the env {self.env.layout}"
            )

    def _action_bounds(self) -> Box:
        given, size = self.settings.actor.bounds, self.source.layout.action_size
        if given is None:
            return self.source.action_bounds()
        if any(len(bound) not in (1, size) for bound in given):
            raise InputError(f"actor.bounds: give one number, or {size}, for each of low and high")
        return Box.of(*given, (size,))

    def step(self, state: State) -> tuple[State, Info]:
        """One iteration. `advance` takes the same ones, faster."""
        opened = self._open(state)
        moved, info = self._iterate(opened, self._draw(state, state.iteration))
        return self._close(state, moved), info

    def advance(self, state: State, stop: Any, most: int | None = None) -> State:
        """Iterate until `state.iteration` is `stop`, which may be traced.

        Derivatives need `most`, a bound on how many iterations that takes.
        """
        return _advance(most, self, state, jnp.asarray(stop, jnp.int32))

    def _key(self, state: State, iteration: jax.Array, stream: int) -> jax.Array:
        """Keyed by the iteration, so that how a run is cut into calls changes no draw."""
        return jax.random.fold_in(state.key, 2 * iteration + stream)

    def _draw(self, state: State, iteration: jax.Array) -> Any:
        return self.source.draw(self._key(state, iteration, 0))

    def _open(self, state: State) -> State:
        source: Any = self.source
        due = state.iteration % BLOCK == 0
        sampler = source.restock(state.sampler, due, self._key(state, state.iteration, 1))
        sampler = source.open(sampler, state.policy, state.learner.critic)
        return dataclasses.replace(state, sampler=sampler)

    def _close(self, before: State, after: State) -> State:
        """A run that blew up keeps its state from before, and only its clock runs on."""
        source: Any = self.source
        learner, sampler = jax.lax.cond(
            after.diverged,
            lambda: (before.learner, before.sampler),
            lambda: (after.learner, source.close(after.sampler)),
        )
        return dataclasses.replace(after, learner=learner, sampler=sampler)

    def _iterate(self, state: State, draws: Any) -> tuple[State, Info]:
        source: Any = self.source
        learner, iteration = state.learner, state.iteration
        noise = learner.noise(self.settings)
        sampler, batch = source.sample(
            state.sampler, draws, iteration, learner.policy, learner.critic, noise
        )
        logged = None if self.data is None else sampler
        spread = source.spread(sampler, noise)
        moved, errors = update(self.settings, learner, batch, iteration, spread, logged)
        error = jnp.mean(jnp.abs(errors))
        fault = jnp.where(state.diverged, state.health.fault, _fault(learner, batch, error))
        health = Health(fault, state.health.iterations + (fault == HEALTHY), error)
        return State(iteration + 1, state.key_data, moved, sampler, health), Info(batch, errors)

    def _block(self, state: State, stop: jax.Array) -> State:
        first = state.iteration
        draws = jax.vmap(self._draw, (None, 0))(state, first + jnp.arange(BLOCK, dtype=first.dtype))
        count = jnp.minimum(stop - first, BLOCK - first % BLOCK)

        def iterate(index: jax.Array, state: State) -> State:
            return self._iterate(state, take(draws, index))[0]

        return self._close(state, jax.lax.fori_loop(0, count, iterate, self._open(state)))


def _fault(learner: Learner, batch: Batch, td_error: jax.Array) -> jax.Array:
    """What has blown up, if anything. Every comparison is written so that a NaN fails it."""
    policy = learner.policy
    outputs = jax.vmap(policy.output, (None, 0))(policy.theta, batch.states.code)
    limit = jnp.where(policy.bounds.bounded & policy.squash, SQUASHED_OUTPUT_LIMIT, OUTPUT_LIMIT)
    # A few chains that stray far are no divergence, so only a majority counts.
    actor_sound = jnp.sum(jnp.where(jnp.abs(outputs) < limit, 1.0, -1.0)) > 0
    rewards = jnp.mean(jnp.abs(learner.critic.scaled_reward(batch.reward, batch.discount)))
    critic_sound = td_error < TD_ERROR_LIMIT * (rewards + 1)
    fault = jnp.where(critic_sound, HEALTHY, CRITIC_FAULT)
    fault = jnp.where(rewards < jnp.inf, fault, ENV_FAULT)
    return jnp.where(actor_sound, fault, ACTOR_FAULT).astype(jnp.int32)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _advance(most: int | None, algorithm: Algorithm, state: State, stop: jax.Array) -> State:
    return jax.lax.while_loop(
        lambda state: state.iteration < stop, lambda state: algorithm._block(state, stop), state
    )


@_advance.defjvp
def _advance_jvp(most: int | None, primals: Any, tangents: Any) -> Any:
    """Loops of traced length have no reverse mode, so derivatives take a scan of single steps."""
    if most is None:
        raise TypeError("to differentiate advance, pass most, a bound on its iterations")

    def by_steps(algorithm: Algorithm, state: State, stop: jax.Array) -> State:
        @jax.checkpoint
        def maybe_step(state: State, _: None) -> tuple[State, None]:
            going = state.iteration < stop
            return jax.lax.cond(going, lambda: algorithm.step(state)[0], lambda: state), None

        return jax.lax.scan(maybe_step, state, length=most)[0]

    return jax.jvp(by_steps, primals, tangents)
