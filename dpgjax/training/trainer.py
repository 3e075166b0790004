"""`init`, `step` and `advance`: a source feeds an agent, in blocks of iterations."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from dpgjax.agents.protocol import Agent
from dpgjax.core.spaces import Box
from dpgjax.core.transitions import BLOCK, Batch, Probes, Transition
from dpgjax.core.trees import Key, Number, Tree, in_any_run, pytree, replace, select, take
from dpgjax.core.updates import Params
from dpgjax.errors import InputError
from dpgjax.models.policies import Policy, PolicyMaker
from dpgjax.models.scaling import Follower, Measurement, Scales
from dpgjax.sources.protocol import Source
from dpgjax.training.health import HEALTHY, Health

DRAW_STREAM, OPEN_STREAM = range(2)


@pytree
class State:
    """The whole of a run. Nothing in it but arrays, so that it can be saved as it is."""

    iteration: Int[Array, ""]
    key_data: UInt32[Array, "2"]
    agent: Tree
    source: Tree
    follower: Tree
    average: Params | None
    health: Health

    @property
    def key(self) -> Key:
        return jax.random.wrap_key_data(self.key_data, impl="threefry2x32")

    @property
    def policy(self) -> Policy:
        """The policy to score and to keep: with averaged weights, if there are any."""
        policy = self.agent.policy
        return policy if self.average is None else policy.with_theta(self.average)

    @property
    def diverged(self) -> Array:
        return self.health.fault != HEALTHY


class Info(NamedTuple):
    batch: Batch | Probes
    td_errors: Float[Array, " rows"]


@pytree
class Trainer:
    """It is a pytree, so `vmap` over it works."""

    agent: Agent
    source: Source
    make_policy: PolicyMaker
    measure: Measurement
    follower: Follower | None
    bounds: Box | None  # in place of the source's
    averaged_share: Number | None  # of the iterations so far, over which θ is averaged

    def env_steps(self, iterations: Tree) -> Tree:
        """Simulator steps taken by then: the warm-up, probes and both samplers."""
        return self.source.env_steps(iterations)

    def action_bounds(self) -> Box:
        bounds = self.bounds or self.source.spaces.action_bounds()
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), bounds)

    def init(self, key: Key, start: Policy | None = None) -> State:
        """The state at iteration 0. `start` brings its own scaling and features."""
        spaces, bounds, keys = self.source.spaces, self.action_bounds(), jax.random.split(key, 5)
        sample, warmed = self.source.warm_up(keys[0], bounds)
        scales = Scales.plain(spaces.layout.obs_size, spaces.layout.action_size)
        if sample is not None:
            scales = self.measure(sample, spaces.obs_bounds())
        memory = self.make_policy.memory
        layout = (memory or spaces).layout
        if start is None:
            policy = self.make_policy(keys[1], layout, bounds, scales)
        elif start.layout.fits(layout) and len(start.scaler.shift) == spaces.layout.obs_size:
            policy = replace(start, layout=layout, bounds=bounds, memory=memory, limits=None)
        else:
            raise InputError(f"start.path: the policy is for {start.layout}, not {layout}")
        agent, zero = self.agent.init(keys[3], policy, scales), jnp.int32(0)
        health = Health(
            zero, zero, jnp.full((), jnp.nan, float), scales.units.value_scale, jnp.array(False)
        )
        follows = self.follower is not None and sample is not None
        return State(
            iteration=zero,
            key_data=jax.random.key_data(keys[2])[:2],
            agent=agent,
            source=self.source.init(keys[4], self.agent.explorer(agent), warmed),
            follower=self.follower.init(policy.scaler, sample) if follows else None,  # type: ignore[union-attr, arg-type]
            average=None if self.averaged_share is None else policy.theta,
            health=health if sample is None else health.after_steps(sample),
        )

    def step(self, state: State) -> tuple[State, Info]:
        """One iteration. `advance` takes the same ones, faster."""
        moved, info = self._iterate(self._open(state), self._draw(state, state.iteration))
        return self._close(state, moved), info

    def advance(
        self, state: State, stop: int | Array, most: int | None = None, whole_blocks: bool = False
    ) -> State:
        """Iterate until `state.iteration` is `stop`, which may be traced.

        Derivatives need `most`, a bound on how many iterations that takes. `whole_blocks` promises
        that both ends are multiples of 25, which gives the inner loop a fixed count.
        """
        return _advance(most, whole_blocks, self, state, jnp.asarray(stop, jnp.int32))

    def _key(self, state: State, iteration: Array, stream: int) -> Key:
        """Keyed by the iteration, so that how a run is cut into calls changes no draw."""
        return jax.random.fold_in(state.key, 2 * iteration + stream)

    def _draw(self, state: State, iteration: Array) -> tuple[Tree, Key]:
        key = self._key(state, iteration, DRAW_STREAM)
        return self.source.draw(key), jax.random.fold_in(key, 2**31)

    def _open(self, state: State) -> State:
        due, key = state.iteration % BLOCK == 0, self._key(state, state.iteration, OPEN_STREAM)
        if state.follower is not None and (seen := self.source.current(state.source)) is not None:
            state = self._follow(state, seen, due)
        source, fresh = self.source.open(key, state.source, self.agent.explorer(state.agent), due)
        if fresh is not None:
            state = replace(state, health=state.health.after_steps(fresh))
            state = self._follow(state, fresh, due)
        return replace(state, source=source)

    def _follow(self, state: State, seen: Transition, due: Array) -> State:
        if self.follower is None or state.follower is None:
            return state
        scaler, seen = state.agent.policy.scaler, jax.lax.stop_gradient(seen)
        follower, new_scaler, units = self.follower.update(state.follower, scaler, seen)
        # The selects cost nothing for the leaves that stay the same.
        moved = self.agent.rescaled(state.agent, new_scaler, units), follower
        agent, follower = select(due, moved, (state.agent, state.follower))
        scale = state.health.value_scale if units is None else units.value_scale
        health = state.health._replace(value_scale=jnp.maximum(scale, state.health.value_scale))
        return replace(state, agent=agent, follower=follower, health=health)

    def _iterate(self, state: State, draws: tuple[Tree, Key]) -> tuple[State, Info]:
        explorer, iteration = self.agent.explorer(state.agent), state.iteration
        source, batch = self.source.sample(draws[0], state.source, explorer, iteration)
        agent, errors = self.agent.update(draws[1], state.agent, batch, iteration)
        health = state.health.after_update(explorer.policy, batch, errors)
        moved = replace(state, iteration=iteration + 1, agent=agent, source=source, health=health)
        return moved, Info(batch, errors)

    def _close(self, before: State, after: State) -> State:
        """A frozen run keeps its agent from before. Its source runs on, so nothing is copied."""
        average = after.average
        if self.averaged_share is not None:
            share = jnp.minimum(1, BLOCK / (self.averaged_share * after.iteration))
            share *= after.iteration % BLOCK == 0
            theta = after.agent.policy.theta
            average = jax.tree.map(lambda old, new: old + share * (new - old), average, theta)
        agent, average = jax.lax.cond(
            after.health.frozen,
            lambda: (before.agent, before.average),
            lambda: (after.agent, average),
        )
        return replace(after, agent=agent, average=average, source=self.source.close(after.source))

    def block(self, state: State, stop: Array | None = None) -> State:
        """The rest of this block, or up to `stop` if sooner. With no `stop`, a whole one."""
        first = state.iteration
        draws = jax.vmap(self._draw, (None, 0))(state, first + jnp.arange(BLOCK, dtype=first.dtype))
        count = BLOCK if stop is None else jnp.minimum(stop - first, BLOCK - first % BLOCK)

        def iterate(index: Array, state: State) -> State:
            return self._iterate(state, take(draws, index))[0]

        return self._close(state, jax.lax.fori_loop(0, count, iterate, self._open(state)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _advance(
    most: int | None, whole_blocks: bool, trainer: Trainer, state: State, stop: Array
) -> State:
    state = jax.lax.while_loop(
        lambda state: (state.iteration < stop) & in_any_run(~state.health.frozen),
        lambda state: trainer.block(state, None if whole_blocks else stop),
        state,
    )
    return replace(state, iteration=jnp.maximum(state.iteration, stop))


@_advance.defjvp
def _advance_jvp(most: int | None, whole_blocks: bool, primals: Tree, tangents: Tree) -> Tree:
    """Loops of traced length have no reverse mode, so derivatives take a scan of single steps."""
    if most is None:
        raise TypeError("to differentiate advance, pass most, a bound on its iterations")

    def by_steps(trainer: Trainer, state: State, stop: Array) -> State:
        @jax.checkpoint
        def maybe_step(state: State, _: None) -> tuple[State, None]:
            going = state.iteration < stop
            return jax.lax.cond(going, lambda: trainer.step(state)[0], lambda: state), None

        return jax.lax.scan(maybe_step, state, length=most)[0]

    return jax.jvp(by_steps, primals, tangents)
