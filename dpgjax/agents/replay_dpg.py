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
LEAST_CHANGE = 0.03  # of an observation's scale: smaller changes are not magnified further
HUBER_WIDTH = 0.3  # in the units of values, which are of order 1


def squared(q: Float[Array, " M"], target: Float[Array, " M"]) -> Float[Array, " M"]:
    return (q - target) ** 2


def huber(q: Float[Array, " M"], target: Float[Array, " M"]) -> Float[Array, " M"]:
    return optax.huber_loss(q, target, delta=HUBER_WIDTH)


def _if(condition: bool | Array, then: Callable[[], Tree], otherwise: Callable[[], Tree]) -> Tree:
    return then() if condition is True else jax.lax.cond(condition, then, otherwise)


class QNetwork(NamedTuple):
    params: Params
    head: Float[Array, "hidden n"] | None  # predicts the observation's change from the last layer
    target: Params
    optimizer: Tree


class ReplayState(NamedTuple):
    policy: Policy
    critics: list[QNetwork]
    target_theta: Params | None
    units: Units
    rates: Rates
    theta_optimizer: Tree
    uses_all: Array | None  # of the critics, where the warm-up decides that


@pytree
class ReplayDpg(Agent):
    actor_optimizer: Optimizer
    critic_optimizer: Optimizer
    tau: Number  # the share of the way that the targets move with each of the actor's steps
    action_weight: Number | None
    smoothing: Number | None  # the noise on the target's action
    saturation_penalty: Number | None
    prediction_weight: Number | None
    pull: Number | None  # toward the batch's actions
    q: MLP = static()
    loss: Callable[[Array, Array], Array] = static()
    critics: int = static()  # the target takes the least of their values
    # Pessimism guards against overrating a fall. Where nothing terminates it only slows learning.
    twins_if_terminating: bool = static()
    has_target_actor: bool = static()
    actor_every: int = static()

    def init(self, key: Key, policy: Policy, scales: Scales) -> ReplayState:
        size = len(policy.scaler.shift)
        inputs = jnp.zeros(size + policy.layout.action_size)

        def critic(key: Key) -> QNetwork:
            params, head = self.q.init(key, inputs), None
            if self.prediction_weight is not None:
                head = jnp.zeros((len(params[-1]["weight"]), size))
            return QNetwork(
                params, head, params, self.critic_optimizer.init((params, head), "critic")
            )

        rates = self.actor_optimizer.lr, self.critic_optimizer.lr
        return ReplayState(
            policy=policy,
            critics=list(map(critic, jax.random.split(key, self.critics))),
            target_theta=policy.theta if self.has_target_actor else None,
            units=scales.units,
            rates=Rates(*(jnp.asarray(rate, float) for rate in rates)),
            theta_optimizer=self.actor_optimizer.init(policy.theta, "actor"),
            uses_all=scales.terminates if self.twins_if_terminating else None,
        )

    def _inputs(self, policy: Policy, obs: Array, action: Array) -> Array:
        if self.action_weight is not None:  # or a long observation would drown the action
            action *= self.action_weight * (obs.shape[1] / action.shape[1]) ** 0.5
        return jnp.concatenate([policy.scaler(obs), action], axis=1)

    def values(self, params: Params, inputs: Array) -> Float[Array, " M"]:
        return jax.vmap(self.q.apply, (None, 0))(params, inputs)[:, 0]

    def update(
        self, key: Key, state: ReplayState, batch: Batch, iteration: Array
    ) -> tuple[ReplayState, Array]:
        (first, *others), due = state.critics, (iteration + 1) % self.actor_every == 0
        reached = self._inputs(state.policy, batch.next_obs, self._next_action(key, state, batch))

        def target_by(value: Array) -> Array:
            return state.units.reward(batch.reward, batch.discount) + batch.discount * value

        def with_others(value: Array, others: list[QNetwork]) -> tuple[Array, list[QNetwork]]:
            for other in others:
                value = jnp.minimum(value, self.values(other.target, reached))
            target = target_by(value)
            return target, [self._fit(x, state, batch, target, iteration, due)[0] for x in others]

        value = self.values(first.target, reached)
        target, others = _if(
            True if state.uses_all is None else state.uses_all,
            lambda: with_others(value, others),
            lambda: (target_by(value), others),
        )
        first, errors = self._fit(first, state, batch, target, iteration, due)
        state = state._replace(critics=[first, *others])
        theta, optimizer, target_theta = _if(
            self.actor_every == 1 or due,
            lambda: self._move_actor(state, batch, iteration),
            lambda: (state.policy.theta, state.theta_optimizer, state.target_theta),
        )
        moved = state._replace(
            policy=state.policy.with_theta(theta),
            theta_optimizer=optimizer,
            target_theta=target_theta,
        )
        return moved, errors * state.units.value_scale

    def _next_action(self, key: Key, state: ReplayState, batch: Batch) -> Float[Array, "M m"]:
        policy = (
            state.policy.with_theta(state.target_theta) if self.has_target_actor else state.policy
        )
        action = policy.actions(batch.next_obs)
        if self.smoothing is not None:
            normal = jax.random.normal(key, action.shape, action.dtype)
            action += self.smoothing * jnp.clip(normal, -SMOOTHING_LIMIT, SMOOTHING_LIMIT)
        return policy.bounds.to_unit(policy.bounds.from_unit(action))

    def _fit(
        self,
        critic: QNetwork,
        state: ReplayState,
        batch: Batch,
        target: Float[Array, " M"],
        iteration: Array,
        moves_target: Array,
    ) -> tuple[QNetwork, Float[Array, " M"]]:
        """One step toward `target`, with the TD errors from before it."""
        scaler, inputs = state.policy.scaler, self._inputs(state.policy, batch.obs, batch.action)

        def gain(weights: tuple[Params, Array | None]) -> tuple[Array, Array]:
            params, head = weights
            hidden = jax.vmap(self.q.last_hidden, (None, 0))(params, inputs)
            values = self.values(params[-1:], hidden)
            loss = self.loss(values, target).mean()
            if head is not None:  # a value is one number to learn from, and a successor is many
                change = scaler(batch.next_obs) - scaler(batch.obs)
                change /= jnp.sqrt(jnp.mean(change**2, axis=0) + LEAST_CHANGE**2)
                loss += self.prediction_weight * optax.huber_loss(hidden @ head, change).mean()
            return -loss, values

        weights = critic.params, critic.head
        direction, values = jax.grad(gain, has_aux=True)(weights)
        (params, head), optimizer = self.critic_optimizer.ascend(
            weights, direction, critic.optimizer, state.rates.critic, iteration
        )
        slow = optax.incremental_update(params, critic.target, self.tau * moves_target)
        return QNetwork(params, head, slow, optimizer), target - values

    def _move_actor(self, state: ReplayState, batch: Batch, iteration: Array) -> Tree:
        """Ascends ∇μ ∇ₐQ. It gives θ, its optimizer's state and its target."""
        policy, critic = state.policy, state.critics[0].params
        features = jax.vmap(policy.encode)(batch.obs)

        def gain(outputs: Float[Array, "M m"]) -> Array:
            action = policy.squashed(outputs)
            held = jax.lax.stop_gradient(action)
            slopes = jax.grad(
                lambda a: self.values(critic, self._inputs(policy, batch.obs, a)).sum()
            )(held)
            if self.pull is not None:
                # Each force is in units of its own size, so that one weight serves.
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
        if not self.has_target_actor:
            return theta, optimizer, None
        return theta, optimizer, optax.incremental_update(theta, state.target_theta, self.tau)
