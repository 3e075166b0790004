"""DPG through a neural Q(s, a), learned from replay. DDPG and TD3 are choices of its settings."""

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


@pytree
class ReplayDpg(Agent):
    actor_optimizer: Optimizer
    critic_optimizer: Optimizer
    tau: Number  # the share of the way that the targets move with each of the actor's steps
    smoothing: Number | None  # the noise on the target's action
    saturation_penalty: Number | None
    pull: Number | None  # toward the batch's actions
    q: MLP = static()
    loss: Callable[[Array, Array], Array] = static()
    critics: int = static()  # the target takes the least of their values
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
        )

    def values(
        self, critic: Params, policy: Policy, obs: Array, action: Array
    ) -> Float[Array, " M"]:
        inputs = jnp.concatenate([policy.scaler(obs), action], axis=1)
        return jax.vmap(self.q.apply, (None, 0))(critic, inputs)[:, 0]

    def update(
        self, key: Key, state: ReplayState, batch: Batch, iteration: Array
    ) -> tuple[ReplayState, Array]:
        state, errors = self._move_critics(
            state, batch, self._targets(key, state, batch), iteration
        )
        if self.actor_every == 1:
            return self._move_actor(state, batch, iteration), errors
        due = (iteration + 1) % self.actor_every == 0
        return jax.lax.cond(
            due, self._move_actor, lambda state, *_: state, state, batch, iteration
        ), errors

    def _targets(self, key: Key, state: ReplayState, batch: Batch) -> Float[Array, " M"]:
        policy = (
            state.policy.with_theta(state.target_theta) if self.has_target_actor else state.policy
        )
        action = policy.actions(batch.next_obs)
        if self.smoothing is not None:
            normal = jax.random.normal(key, action.shape, action.dtype)
            action += self.smoothing * jnp.clip(normal, -SMOOTHING_LIMIT, SMOOTHING_LIMIT)
        action = policy.bounds.to_unit(policy.bounds.from_unit(action))
        values = [self.values(one, policy, batch.next_obs, action) for one in state.target_critics]
        reward = state.units.reward(batch.reward, batch.discount)
        return reward + batch.discount * jnp.stack(values).min(axis=0)

    def _move_critics(
        self, state: ReplayState, batch: Batch, targets: Array, iteration: Array
    ) -> tuple[ReplayState, Array]:
        def gain(critics: list[Params]) -> tuple[Array, Array]:
            values = [self.values(one, state.policy, batch.obs, batch.action) for one in critics]
            return -jnp.stack([self.loss(q, targets).mean() for q in values]).sum(), values[0]

        direction, values = jax.grad(gain, has_aux=True)(state.critics)
        critics, optimizer = self.critic_optimizer.ascend(
            state.critics, direction, state.critic_optimizer, state.rates.critic, iteration
        )
        errors = (targets - values) * state.units.value_scale
        return state._replace(critics=critics, critic_optimizer=optimizer), errors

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
