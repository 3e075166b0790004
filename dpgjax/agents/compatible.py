"""One simultaneous update of the critic and the actor on a batch. Both read (θ_t, w_t)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dpgjax.agents.optimizers import Rates, Stepper, choose_rates, feature_norms, steppers
from dpgjax.agents.restraints import Leash, init_leash, pull_leash, unsaturate
from dpgjax.config.settings import Settings
from dpgjax.core.trees import Tree, pytree, scaled, select
from dpgjax.core.updates import Params, actor_direction, td_direction, td_errors, tdc_direction
from dpgjax.models.critics import Critic, Weights, build_critic
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import Scales
from dpgjax.sources.chains import Batch
from dpgjax.sources.dataset import ActionStatistics

# A learned standard deviation stays within this factor of where it began: w's step divides by it.
NOISE_RANGE = 1000.0


class OptimizerStates(NamedTuple):
    theta: Tree
    w: Tree
    u: Tree


@pytree
class Learner:
    policy: Policy
    critic: Critic
    w: Weights
    u: Weights | None  # TDC's correction
    log_noise: jax.Array | None  # stochastic-ac: the log of σ over `settings.noise`
    leash: Leash | None
    rates: Rates
    optimizers: OptimizerStates

    def noise(self, settings: Settings) -> jax.Array:
        """σ for each action dimension."""
        if self.log_noise is None:
            return jnp.full(self.policy.layout.action_size, settings.noise)
        return settings.noise * jnp.exp(self.log_noise)


def init_learner(
    settings: Settings, key: jax.Array, policy: Policy, scales: Scales, logged: bool
) -> Learner:
    critic_key, leash_key = jax.random.split(key)
    critic, w = build_critic(settings, critic_key, policy, scales)
    rates = choose_rates(settings, policy, critic, scales.visited)
    actor, advantage, baseline = steppers(settings, policy, critic, rates)
    critic_state = (advantage.init(w.advantage), baseline.init(w[1:]))
    tdc = settings.rule == "tdc"
    return Learner(
        policy=policy,
        critic=critic,
        w=w,
        u=jax.tree.map(jnp.zeros_like, w) if tdc else None,
        log_noise=None if w.spread is None else jnp.zeros_like(w.spread),
        leash=init_leash(leash_key, policy)
        if logged and settings.sampling.leash is not None
        else None,
        rates=rates,
        optimizers=OptimizerStates(
            actor.init(policy.theta), critic_state, critic_state if tdc else None
        ),
    )


def critic_terms(learner: Learner, batch: Batch, spread: jax.Array) -> tuple[Any, ...]:
    """(q, q_next, reward, discount), as the update rules take them."""
    critic, policy = learner.critic, learner.policy
    return (
        critic.q(policy, batch.states, batch.offsets, spread),
        critic.q(policy, batch.next_states, batch.next_offsets, spread),
        critic.scaled_reward(batch.reward, batch.discount).ravel(),
        batch.discount.ravel(),
    )


def update(
    settings: Settings,
    learner: Learner,
    batch: Batch,
    iteration: jax.Array,
    spread: jax.Array,
    logged: ActionStatistics | None = None,
) -> tuple[Learner, jax.Array]:
    """The next learner, and the batch's TD errors. `spread` is the typical size of a - μ(s)."""
    policy, w, u, optimizers = learner.policy, learner.w, learner.u, learner.optimizers
    actor, advantage, baseline = steppers(settings, policy, learner.critic, learner.rates)
    q, q_next, reward, discount = critic_terms(learner, batch, spread)

    def move(weights: Weights, direction: Weights, state: Tree, speed: Any) -> tuple[Weights, Tree]:
        first, rest = (part._replace(rate=speed * part.rate) for part in (advantage, baseline))
        toward, others = direction.advantage, direction[1:]
        if settings.critic.scale_by_noise:
            toward = scaled(toward, 1 / jnp.mean(spread**2))
        if settings.critic.normalize:
            z = batch.offsets / spread
            norms = feature_norms(settings, policy, learner.critic, batch.states, z)
            toward, others = scaled(toward, 1 / norms[0]), scaled(others, 1 / norms[1])
        head, head_state = first.ascend(weights.advantage, toward, state[0], iteration)
        tail, tail_state = rest.ascend(weights[1:], others, state[1], iteration)
        return Weights(head, *tail), (head_state, tail_state)

    if u is None:
        dw, u_state = td_direction(q, q_next, w, reward, discount), None
    else:
        dw, du = tdc_direction(q, q_next, w, u, reward, discount)
        u, u_state = move(u, du, optimizers.u, settings.critic.eta)
    next_w, w_state = move(w, dw, optimizers.w, 1.0)

    moved = _move_actor(settings, learner, batch, iteration, actor, logged)
    optimizers = moved.optimizers._replace(w=w_state, u=u_state)
    critic, errors = learner.critic, td_errors(q(w), q_next(w), reward, discount)
    if settings.critic.centering is not None and critic.baseline is not None:
        critic = critic.centered(errors, discount, settings.critic.centering)
    return dataclasses.replace(moved, critic=critic, w=next_w, u=u, optimizers=optimizers), errors


def _move_actor(
    settings: Settings,
    learner: Learner,
    batch: Batch,
    iteration: jax.Array,
    stepper: Stepper,
    logged: ActionStatistics | None,
) -> Learner:
    policy, w, codes = learner.policy, learner.w.advantage, batch.actor_states.code
    actor, log_noise, leash = settings.actor, learner.log_noise, learner.leash
    if log_noise is not None:
        direction, wider = _score_directions(settings, learner, batch)
        limit = jnp.log(NOISE_RANGE)
        log_noise = jnp.clip(log_noise + actor.noise_lr * wider, -limit, limit)
    else:
        direction = actor_direction(policy.mu, policy.theta, w, codes)
    forces = [w if actor.natural else direction]
    if actor.squash and actor.saturation_penalty is not None:
        forces.append(unsaturate(policy, codes, actor.saturation_penalty))
    if leash is not None and logged is not None:
        leash, pull = pull_leash(leash, policy, w, batch, logged, settings.sampling.leash)
        forces.append(pull)
    total = jax.tree.map(lambda first, *others: sum(others, first), *forces)

    before = (policy.theta, learner.optimizers.theta, learner.log_noise)
    after = (*stepper.ascend(policy.theta, total, learner.optimizers.theta, iteration), log_noise)
    if actor.every > 1:
        after = select((iteration + 1) % actor.every == 0, after, before)
    theta, optimizer_state, log_noise = after
    return dataclasses.replace(
        learner,
        policy=policy.with_theta(theta),
        log_noise=log_noise,
        leash=leash,
        optimizers=learner.optimizers._replace(theta=optimizer_state),
    )


def _score_directions(settings: Settings, learner: Learner, batch: Batch) -> tuple[Params, Any]:
    """The stochastic policy gradient, the mean of ∇log π(a|s) A(s, a), for θ and for log σ."""
    policy, noise = learner.policy, learner.noise(settings)
    q = learner.critic.q(policy, batch.states, batch.offsets, noise)
    values = learner.critic.heads(learner.w, batch.states)[:, 0]
    advantages = (q(learner.w).reshape(batch.reward.shape) - values)[..., None]
    z = batch.offsets / noise
    _, pull = jax.vjp(lambda theta: policy.with_theta(theta).means(batch.states.code), policy.theta)
    (direction,) = pull(jnp.mean(advantages * z / noise, axis=0) / len(values))
    return direction, jnp.mean(advantages * (z**2 - 1), axis=(0, 1))
