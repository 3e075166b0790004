"""The units of observations and rewards: measured in a warm-up, and followed during training."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dpgjax.core.spaces import Box
from dpgjax.core.transitions import Transition
from dpgjax.core.trees import Number, Tree, pytree, static

# Above this kurtosis an input is mostly at rest, and is scaled by the size of its excursions.
KURTOSIS_LIMIT = 4.0
SUDDEN = 8.0  # times the most that a sensor had moved before
OUTGROWN = 100.0  # times its scale
FORGETTING = 5  # running means span the last fifth of the run
SLOWEST_RATE = 1e-3  # for each block
SETTLED_AFTER = 500  # blocks
OFFSET_SLACK = 3.0  # in the units of values


@pytree
class Scaler:
    shift: Float[Array, " n"]
    scale: Float[Array, " n"]

    def __call__(self, obs: Float[Array, "*rows n"]) -> Float[Array, "*rows n"]:
        return (obs - self.shift) * (1 / self.scale)


@pytree
class Units:
    """A value in the env's units is `value_offset` + `value_scale` times a number of order 1."""

    value_scale: Float[Array, ""]
    value_offset: Float[Array, ""]

    def reward(self, reward: Float[Array, "..."], discount: Float[Array, "..."]) -> Array:
        # Offsetting values, and not rewards, leaves the worth of ending an episode unchanged.
        return (reward - (1 - discount) * self.value_offset) * (1 / self.value_scale)


@pytree
class Scales:
    """What the warm-up found."""

    scaler: Scaler
    units: Units
    visited: Float[Array, "rows n"]
    actions: Float[Array, "rows m"]
    region: Box  # the declared bounds where there are any, else the range visited
    terminates: Bool[Array, ""]  # whether any episode did

    @classmethod
    def plain(cls, obs_size: int, action_size: int) -> "Scales":
        zeros, ones = jnp.zeros(obs_size), jnp.ones(obs_size)
        units, actions = Units(jnp.ones(()), jnp.zeros(())), jnp.zeros((1, action_size))
        return cls(
            Scaler(zeros, ones), units, zeros[None], actions, Box(-ones, ones), jnp.array(True)
        )

    def in_units_of(self, scaler: Scaler) -> tuple[Float[Array, "rows n"], Box]:
        return scaler(self.visited), jax.tree.map(scaler, self.region)


def _spread(deviations: Float[Array, "rows ..."], guarded: bool = True) -> Array:
    """The root mean square, or more for what is mostly zero, which that would blow up."""
    top = jnp.maximum(jnp.abs(deviations).max(axis=0), 1e-30)  # fourth powers would overflow
    squares = (deviations / top) ** 2
    second = squares.mean(axis=0)
    if guarded:
        second = jnp.maximum(second, (squares**2).mean(axis=0) / (KURTOSIS_LIMIT * second + 1e-30))
    return top * jnp.sqrt(second)


def _moves(spread: Array, level: Array) -> Array:
    return spread > 1e-5 * jnp.abs(level) + 1e-20


def _as_scale(spread: Array, level: Array) -> Array:
    """What has never varied may vary later, by about its own size."""
    return jnp.where(_moves(spread, level), spread, jnp.where(level != 0, jnp.abs(level), 1.0))


@pytree
class Measurement:
    """Which scales to take from the warm-up."""

    gamma: Number
    shifts: bool = static()
    scales: bool = static()
    guards: bool = static()
    scales_rewards: bool = static()
    offsets_values: bool = static()

    def __call__(self, sample: Transition, declared: Box) -> Scales:
        plain = Scales.plain(sample.obs.shape[-1], sample.action.shape[-1])
        scaler, units = plain.scaler, plain.units
        if self.scales:
            shift = sample.obs.mean(axis=0) if self.shifts else scaler.shift
            scaler = Scaler(shift, _as_scale(_spread(sample.obs - shift, self.guards), shift))
        if self.scales_rewards:
            leak, level = 1 - self.gamma * ~sample.terminated, sample.reward.mean()
            offset = level / leak.mean() if self.offsets_values else units.value_offset
            size = _as_scale(_spread(sample.reward - leak * offset, guarded=False), level)
            # So that a value, a sum of about 1 / leak such rewards, is of order 1 too.
            units = Units(size / jnp.sqrt(leak.mean()), offset)
        low = jnp.where(declared.bounded, declared.low, sample.obs.min(axis=0))
        high = jnp.where(declared.bounded, declared.high, sample.obs.max(axis=0))
        region = Box(low, jnp.where(high > low, high, low + 1))
        return Scales(scaler, units, sample.obs, sample.action, region, sample.terminated.any())


class Follower(Protocol):
    """Keeps the scales in step with what training sees. It is shown some rows after each block."""

    def init(self, scaler: Scaler, sample: Transition) -> Tree: ...

    def update(
        self, state: Tree, scaler: Scaler, seen: Transition
    ) -> tuple[Tree, Scaler, Units | None]: ...


@pytree
class Widening:
    """Rescales a sensor that starts to move, but not one that drifts. It keeps their spreads."""

    def init(self, scaler: Scaler, sample: Transition) -> Array:
        moved = _moves(_spread(sample.obs - scaler.shift), scaler.shift)
        return jnp.where(moved, scaler.scale, 0)

    def update(self, state: Array, scaler: Scaler, seen: Transition) -> tuple[Array, Scaler, None]:
        spread = _spread(seen.obs - scaler.shift)
        # Where all the sensors grow together, the plant is running away, which training ends.
        common = jnp.min(spread / scaler.scale, where=state > 0, initial=jnp.inf)
        own = spread / jnp.where(common < jnp.inf, jnp.maximum(common, 1), 1)
        grown = (own > SUDDEN * state) | (own > OUTGROWN * scaler.scale)
        grown &= _moves(spread, scaler.shift)
        scale = jnp.where(grown, spread, scaler.scale)
        return (
            jnp.maximum(spread * _moves(spread, scaler.shift), state),
            Scaler(scaler.shift, scale),
            None,
        )


class Moments(NamedTuple):
    rows: Array
    mean: Float[Array, " n"]
    second: Float[Array, " n"]  # the root mean square about the mean
    fourth: Float[Array, " n"]  # the fourth root of the mean fourth power
    reward: Array
    leak: Array  # the mean of 1 - discount
    reward_size: Array  # the mean distance from what the value offset explains
    reward_spread: Array  # the root mean square about the mean, which a rare prize moves more
    units: Units  # those in use


@pytree
class Running:
    """Running means of the recent past, since early on costs may be of quite another size.

    The scales in use follow them with more and more slack: each move unsettles the networks.
    """

    gamma: Number
    shifts: bool = static()
    scales: bool = static()
    scales_rewards: bool = static()

    def init(self, scaler: Scaler, sample: Transition) -> Moments:
        zeros, zero = jnp.zeros_like(scaler.shift), jnp.zeros(())
        units = Units(zero + 1, zero)
        return self._add(Moments(zero, zeros, zeros, zeros, zero, zero, zero, zero, units), sample)

    def _add(self, old: Moments, seen: Transition) -> Moments:
        rows = old.rows + len(seen.reward)
        rate = jnp.clip(FORGETTING * len(seen.reward) / rows, SLOWEST_RATE, 1)

        def toward(before: Array, values: Array) -> Array:
            return before + rate * (values.mean(axis=0) - before)

        def root(before: Array, deviations: Array, power: int) -> Array:
            top = jnp.maximum(jnp.abs(deviations).max(axis=0), before) + 1e-30
            return top * toward((before / top) ** power, (deviations / top) ** power) ** (1 / power)

        mean = toward(old.mean, seen.obs) if self.shifts else old.mean
        leaks = 1 - self.gamma * ~seen.terminated
        reward, leak = toward(old.reward, seen.reward), toward(old.leak, leaks)
        size = toward(old.reward_size, jnp.abs(seen.reward - leaks * reward / leak))
        second, fourth = root(old.second, seen.obs - mean, 2), root(old.fourth, seen.obs - mean, 4)
        spread = root(old.reward_spread, seen.reward - reward, 2)
        return Moments(rows, mean, second, fourth, reward, leak, size, spread, old.units)

    def update(
        self, state: Moments, scaler: Scaler, seen: Transition
    ) -> tuple[Moments, Scaler, Units | None]:
        new = self._add(state, seen)
        excursions = new.fourth * (new.fourth / (KURTOSIS_LIMIT**0.5 * new.second + 1e-30))
        slack = jnp.minimum(1, (new.rows / len(seen.reward) / SETTLED_AFTER) ** 2)

        def followed(used: tuple[Array, Array], shift: Array, scale: Array, room: float) -> Tree:
            gap, factor = room * slack * scale, 1 + slack
            return used[0].clip(shift - gap, shift + gap), used[1].clip(
                scale / factor, scale * factor
            )

        if self.scales:
            scale = _as_scale(jnp.maximum(new.second, excursions), new.mean)
            scaler = Scaler(*followed((scaler.shift, scaler.scale), new.mean, scale, 1.0))
        size = jnp.maximum(new.reward_size, new.reward_spread / 3)
        size = _as_scale(size, new.reward) / jnp.sqrt(1 - self.gamma)
        used = new.units.value_offset, new.units.value_scale
        offset, size = followed(used, new.reward / new.leak, size, OFFSET_SLACK)
        new = new._replace(units=Units(size, offset))
        return new, scaler, new.units if self.scales_rewards else None
