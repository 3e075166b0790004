"""What the paper's algorithms share: their state, and how a direction becomes a step.

The paper's step is plain: x ← x + α · direction. All else here is ours, and can be turned off.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dpgjax.agents import step_sizes
from dpgjax.agents.optimizers import Optimizer, Rates
from dpgjax.agents.protocol import Agent
from dpgjax.agents.restraints import Constraint, Restraint, unsaturate
from dpgjax.core.transitions import Probes, States, later_errors
from dpgjax.core.trees import Key, Number, Tree, pytree, replace, scaled, select, static
from dpgjax.core.updates import Params, td_errors
from dpgjax.models.critics import Critic, CriticMaker, Terms, Weights, action_slopes
from dpgjax.models.policies import Explorer, Policy
from dpgjax.models.scaling import Scales


@pytree
class Learner:
    policy: Policy
    critic: Critic
    w: Weights
    rates: Rates
    theta_optimizer: Tree
    w_optimizer: Tree
    restraint: Restraint | None
    u: Weights | None = None  # TDC's correction
    u_optimizer: Tree = None
    log_noise: Float[Array, " m"] | None = None  # stochastic-ac: the log of σ over its first value


@pytree
class ActorStep:
    optimizer: Optimizer
    saturation_penalty: Number | None
    constraint: Constraint | None
    natural: bool = static()
    every: int = static()

    def rate(self, policy: Policy, states: States) -> Number:
        if self.optimizer.lr is not None:
            return self.optimizer.lr
        if self.natural:
            return step_sizes.NATURAL_STEP
        return step_sizes.ACTOR_STEP / step_sizes.top_fisher_eigenvalue(policy, states.features)

    def is_due(self, iteration: Array) -> Array:
        return (iteration + 1) % self.every == 0

    def __call__(self, state: Learner, direction: Params, batch: Probes, iteration: Array) -> Tree:
        """The fields of the state that θ's step changes."""
        policy, w, restraint = state.policy, state.w.advantage, state.restraint
        forces = [w if self.natural else direction]
        if self.saturation_penalty is not None:
            forces.append(unsaturate(policy, batch.actor_states.features, self.saturation_penalty))
        if self.constraint is not None and restraint is not None:
            _, slopes = action_slopes(policy, w, batch.states.features)
            restraint, pull = self.constraint(restraint, policy, slopes, batch)
            forces.append(pull)
        total = jax.tree.map(lambda first, *others: sum(others, first), *forces)
        moved = self.optimizer.ascend(
            policy.theta, total, state.theta_optimizer, state.rates.actor, iteration
        )
        if self.every > 1:
            moved = select(self.is_due(iteration), moved, (policy.theta, state.theta_optimizer))
        return {
            "policy": policy.with_theta(moved[0]),
            "theta_optimizer": moved[1],
            "restraint": restraint,
        }


@pytree
class CriticStep:
    """w has one optimizer, and V with the curvature another."""

    form: CriticMaker
    advantage: Optimizer
    baseline: Optimizer
    centering: Number | None
    trace: Number  # λ, for a batch of consecutive steps
    scale_by_noise: bool = static()
    normalize: bool = static()
    whiten: bool = static()

    def rates(self, policy: Policy, critic: Critic, states: States) -> tuple[Number, Number]:
        norms = (
            (1, 1)
            if self.normalize
            else step_sizes.feature_norms(self.form, policy, critic, states)
        )
        first, second = self.advantage.lr, self.baseline.lr
        return (
            step_sizes.ADVANTAGE_STEP / norms[0] if first is None else first,
            step_sizes.BASELINE_STEP / norms[1] if second is None else second,
        )

    def terms(self, state: Learner, batch: Probes) -> Terms:
        """The critic's, with λ-returns in place of the rewards if the rows follow one another."""
        q, q_next, reward, discount = state.critic.terms(state.policy, batch)
        if batch.goes_on is not None:
            errors = td_errors(q(state.w), q_next(state.w), reward, discount)
            decay = self.trace * discount.reshape(batch.goes_on.shape) * batch.goes_on
            reward += later_errors(errors.reshape(decay.shape), decay).ravel()
        return q, q_next, reward, discount

    def init(self, w: Weights) -> Tree:
        return self.advantage.init(w.advantage, "critic"), self.baseline.init(w[1:], "critic")

    def __call__(
        self,
        state: Learner,
        held: tuple[Weights, Tree],
        direction: Weights,
        batch: Probes,
        iteration: Array,
        speed: Number = 1.0,
    ) -> tuple[Weights, Tree]:
        """`held` is the weights to move, w or u, with their optimizers' states."""
        (advantage, *rest), (first, second) = held
        rates = scaled(state.rates, speed)
        if self.whiten and step_sizes.can_whiten(direction, batch.reward.size):
            q = state.critic.q(state.policy, batch.states, batch.action, batch.spread)
            direction = step_sizes.whitened(direction, q, state.w)
            toward, others = direction.advantage, direction[1:]
            rates = rates._replace(baseline=rates.critic)  # it is one fit of all the weights
        else:
            toward, others = self._rescaled(state, direction, batch)
        assert rates.baseline is not None
        advantage, first = self.advantage.ascend(advantage, toward, first, rates.critic, iteration)
        moved, second = self.baseline.ascend(tuple(rest), others, second, rates.baseline, iteration)
        return Weights(advantage, *moved), (first, second)

    def _rescaled(self, state: Learner, direction: Weights, batch: Probes) -> tuple[Params, Tree]:
        toward, others = direction.advantage, direction[1:]
        if self.scale_by_noise:
            toward = scaled(toward, 1 / jnp.mean(batch.spread**2))
        if self.normalize:
            z = (batch.action - state.policy.means(batch.states.features)) / batch.spread
            norms = step_sizes.feature_norms(self.form, state.policy, state.critic, batch.states, z)
            toward, others = scaled(toward, 1 / norms[0]), scaled(others, 1 / norms[1])
        return toward, others

    def recentered(self, critic: Critic, errors: Array, discount: Array) -> Critic:
        if self.centering is None or critic.baseline is None:
            return critic
        return critic.recentered(errors, discount, self.centering)


@pytree
class Compatible(Agent):
    """An actor with a compatible critic. Subclasses give the update."""

    actor_step: ActorStep
    critic_step: CriticStep
    noise: Number

    def init(self, key: Key, policy: Policy, scales: Scales) -> Learner:
        critic_key, restraint_key = jax.random.split(key)
        critic, w = self.critic_step.form(critic_key, policy, scales)
        states = critic.encode(policy, scales.visited[:: max(1, len(scales.visited) // 512)])
        rates = (
            self.actor_step.rate(policy, states),
            *self.critic_step.rates(policy, critic, states),
        )
        constraint = self.actor_step.constraint
        return self.with_weights(
            Learner(
                policy=policy,
                critic=critic,
                w=w,
                rates=Rates(*(jnp.asarray(rate, float) for rate in rates)),
                theta_optimizer=self.actor_step.optimizer.init(policy.theta, "actor"),
                w_optimizer=None,
                restraint=constraint.init(restraint_key, policy, scales) if constraint else None,
            ),
            w,
        )

    def with_weights(self, state: Learner, w: Weights) -> Learner:
        return replace(state, w=w, w_optimizer=self.critic_step.init(w))

    def explorer(self, state: Learner) -> Explorer:
        noise = jnp.full(state.policy.layout.action_size, self.noise)
        return Explorer(state.policy, noise, state.critic.encoder)
