"""What happened in an env, and the two forms in which an agent is shown it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from dpgjax.core.spaces import Box
from dpgjax.core.trees import Number

# Random numbers are drawn, envs restocked and replay buffers fed for this many iterations at once.
BLOCK = 25


class Transition(NamedTuple):
    """In the env's units. `next_obs` is the true successor, never a new episode's start."""

    obs: Float[Array, "*rows n"]
    action: Float[Array, "*rows m"]
    reward: Float[Array, "*rows"]
    next_obs: Float[Array, "*rows n"]
    terminated: Bool[Array, "*rows"]
    truncated: Bool[Array, "*rows"]


class Batch(NamedTuple):
    """Q(obs, action) should be reward + discount · V(next_obs), which may lie several steps on."""

    obs: Float[Array, "M n"]
    action: Float[Array, "M m"]  # in unit coordinates, where the bounds are -1 and 1
    reward: Float[Array, " M"]
    discount: Float[Array, " M"]  # 0 where the episode terminated
    next_obs: Float[Array, "M n"]

    @classmethod
    def of(cls, rows: Transition, bounds: Box, gamma: Number) -> "Batch":
        discount = jnp.where(rows.terminated, 0.0, gamma)
        return cls(rows.obs, bounds.to_unit(rows.action), rows.reward, discount, rows.next_obs)


class States(NamedTuple):
    """Observations with their features, which are computed once and used many times."""

    obs: Float[Array, "*rows n"]
    features: Shaped[Array, "*rows k"]
    baseline_features: Shaped[Array, "*rows j"] | None  # None if V shares the actor's


class Probes(NamedTuple):
    """A batch for the compatible critic: P actions tried in each of M states."""

    states: States
    action: Float[Array, "P M m"]  # in unit coordinates
    reward: Float[Array, "P M"]
    discount: Float[Array, "P M"]
    next_states: States
    next_action: Float[Array, "P M m"] | None  # None where it is μ(s')
    actor_states: States
    spread: Float[Array, " m"]  # the typical size of a - μ(s)
    # If the M rows are T steps of N lanes: whether each leads on to the row of the next step.
    goes_on: Bool[Array, "T N"] | None = None

    @property
    def next_obs(self) -> Float[Array, "P M n"]:
        return self.next_states.obs


def n_step(
    reward: Float[Array, "M n"],
    terminated: Bool[Array, "M n"],
    ended: Bool[Array, "M n"],
    gamma: Number,
) -> tuple[Float[Array, " M"], Float[Array, " M"], Shaped[Array, " M"]]:
    """Over n steps in a row, up to the first end: (return, discount, the last step's index)."""
    total, discount = reward[:, 0], gamma * ~terminated[:, 0]
    going, last = ~ended[:, 0], jnp.zeros(len(reward), jnp.int32)
    for step in range(1, reward.shape[1]):
        total += jnp.where(going, discount * reward[:, step], 0)
        discount = jnp.where(going, discount * gamma * ~terminated[:, step], discount)
        going, last = going & ~ended[:, step], last + going
    return total, discount, last


def later_errors(errors: Float[Array, "T N"], decay: Float[Array, "T N"]) -> Float[Array, "T N"]:
    """What a λ-return adds to a one-step target. `decay` is γλ, or 0 where an episode ends."""

    def back(following: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        added = row[1] * following
        return row[0] + added, added

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, decay), reverse=True)[1]
