"""DPG through a neural Q(s, a), learned from replay. DDPG and TD3 are choices of its settings."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from dpgjax.agents.optimizers import Optimizer, Rates
from dpgjax.agents.protocol import Agent
from dpgjax.agents.restraints import saturation
from dpgjax.core.transitions import Batch
from dpgjax.core.trees import Key, Number, Tree, pytree, static
from dpgjax.core.updates import Params
from dpgjax.models.networks import MLP
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import Scales, Units

SMOOTHING_LIMIT = 2.5  # standard deviations, as in TD3
HUBER_WIDTH = 0.3  # in the units of values, which are of order 1


def squared(q: Float[Array, " M"], target: Float[Array, " M"]) -> Float[Array, " M"]:
    return (q - target) ** 2


def huber(q: Float[Array, " M"], target: Float[Array, " M"]) -> Float[Array, " M"]:
    return optax.huber_loss(q, target, delta=HUBER_WIDTH)


class ReplayState(NamedTuple):
    policy: Policy
    critics: list[Params]
    target_critics: list[Params]
    target_theta: Params | None
    units: Units
    rates: Rates
    theta_optimizer: Tree
    critic_optimizer: Tree
    uses_all: Array | None  # of the critics, where the warm-up decides that


@pytree
class ReplayDpg(Agent):
    actor_optimizer: Optimizer
    critic_optimizer: Optimizer
    tau: Number  # the share of the way that the targets move with each of the actor's steps
    action_weight: Number | None
    smoothing: Number | None  # the noise on the target's action
    saturation_penalty: Number | None
    pull: Number | None  # toward the batch's actions
    q: MLP = static()
    loss: Callable[[Array, Array], Array] = static()
    critics: int = static()  # the target takes the least of their values
    # Pessimism guards against overrating a fall. Where nothing terminates it only slows learning.
    twins_if_terminating: bool = static()
    has_target_actor: bool = static()
    actor_every: int = static()

    def init(self, key: Key, policy: Policy, scales: Scales) -> ReplayState:
        inputs = jnp.zeros(len(policy.scaler.shift) + policy.layout.action_size)
        critics = [self.q.init(one, inputs) for one in jax.random.split(key, self.critics)]
        rates = self.actor_optimizer.lr, self.critic_optimizer.lr
        return ReplayState(
            policy=policy,
            critics=critics,
            target_critics=critics,
            target_theta=policy.theta if self.has_target_actor else None,
            units=scales.units,
            rates=Rates(*(jnp.asarray(rate, float) for rate in rates)),
            theta_optimizer=self.actor_optimizer.init(policy.theta, "actor"),
            critic_optimizer=self.critic_optimizer.init(critics, "critic"),
            uses_all=scales.terminates if self.twins_if_terminating else None,
        )

    def values(
        self, critic: Params, policy: Policy, obs: Array, action: Array
    ) -> Float[Array, " M"]:
        if self.action_weight is not None:  # or a long observation would drown the action
            action *= self.action_weight * (obs.shape[1] / action.shape[1]) ** 0.5
        inputs = jnp.concatenate([policy.scaler(obs), action], axis=1)
        return jax.vmap(self.q.apply, (None, 0))(critic, inputs)[:, 0]

    def update(
        self, key: Key, state: ReplayState, batch: Batch, iteration: Array
    ) -> tuple[ReplayState, Array]:
        next_action = self._next_action(key, state, batch)
        fit = functools.partial(self._critic_direction, state, batch, next_action)
        if state.uses_all is None:
            direction, errors = fit(self.critics)
        else:
            direction, errors = jax.lax.cond(
                state.uses_all, lambda: fit(self.critics), lambda: fit(1)
            )
        critics, optimizer = self.critic_optimizer.ascend(
            state.critics, direction, state.critic_optimizer, state.rates.critic, iteration
        )
        state = state._replace(critics=critics, critic_optimizer=optimizer)
        if self.actor_every == 1:
            return self._move_actor(state, batch, iteration), errors
        due = (iteration + 1) % self.actor_every == 0
        return jax.lax.cond(
            due, self._move_actor, lambda state, *_: state, state, batch, iteration
        ), errors

    def _next_action(self, key: Key, state: ReplayState, batch: Batch) -> Float[Array, "M m"]:
        policy = (
            state.policy.with_theta(state.target_theta) if self.has_target_actor else state.policy
        )
        action = policy.actions(batch.next_obs)
        if self.smoothing is not None:
            normal = jax.random.normal(key, action.shape, action.dtype)
            action += self.smoothing * jnp.clip(normal, -SMOOTHING_LIMIT, SMOOTHING_LIMIT)
        return policy.bounds.to_unit(policy.bounds.from_unit(action))

    def _critic_direction(
        self, state: ReplayState, batch: Batch, next_action: Array, count: int
    ) -> tuple[list[Params], Float[Array, " M"]]:
        """For the first `count` critics, with the first one's TD errors."""
        policy, targets = state.policy, state.target_critics[:count]
        later = jnp.stack(
            [self.values(one, policy, batch.next_obs, next_action) for one in targets]
        )
        target = state.units.reward(batch.reward, batch.discount) + batch.discount * later.min(
            axis=0
        )

        def gain(critics: list[Params]) -> tuple[Array, Array]:
            values = [self.values(one, policy, batch.obs, batch.action) for one in critics[:count]]
            return -jnp.stack([self.loss(q, target).mean() for q in values]).sum(), values[0]

        direction, values = jax.grad(gain, has_aux=True)(state.critics)
        return direction, (target - values) * state.units.value_scale

    def _move_actor(self, state: ReplayState, batch: Batch, iteration: Array) -> ReplayState:
        """Ascends ∇μ ∇ₐQ, and moves the targets."""
        policy = state.policy
        features = jax.vmap(policy.encode)(batch.obs)

        def gain(outputs: Float[Array, "M m"]) -> Array:
            action = policy.squashed(outputs)
            held = jax.lax.stop_gradient(action)
            slopes = jax.grad(lambda a: self.values(state.critics[0], policy, batch.obs, a).sum())(
                held
            )
            if (
                self.pull is not None
            ):  # each force in units of its own size, so that one weight serves
                gap = batch.action - held
                slopes = slopes / (jnp.abs(slopes).mean() + 1e-20)
                slopes += self.pull * gap / jnp.sqrt(jnp.mean(gap**2) + 1e-20)
            total = jnp.sum(slopes * action) / len(action)
            if self.saturation_penalty is None:
                return total
            return total - self.saturation_penalty * saturation(policy, outputs)

        direction = jax.grad(lambda theta: gain(policy.with_theta(theta).outputs(features)))(
            policy.theta
        )
        theta, optimizer = self.actor_optimizer.ascend(
            policy.theta, direction, state.theta_optimizer, state.rates.actor, iteration
        )
        followed = (state.critics, theta if self.has_target_actor else None)
        targets = optax.incremental_update(
            followed, (state.target_critics, state.target_theta), self.tau
        )
        return state._replace(
            policy=policy.with_theta(theta),
            theta_optimizer=optimizer,
            target_critics=targets[0],  # type: ignore[index]
            target_theta=targets[1],  # type: ignore[index]
        )
