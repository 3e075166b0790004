"""The stochastic actor-critic that DPG is compared with: a Gaussian policy of learned width."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dpgjax.agents.compatible import Compatible, Learner
from dpgjax.agents.protocol import Agent
from dpgjax.core.transitions import Probes
from dpgjax.core.trees import Key, Number, pytree, replace
from dpgjax.core.updates import Params
from dpgjax.models.policies import Explorer, Policy
from dpgjax.models.scaling import Scales

# A learned standard deviation stays within this factor of where it began: w's step divides by it.
NOISE_RANGE = 1000.0


@pytree
class StochasticAc(Agent):
    """It keeps `inner`'s critic, and takes the score-function gradient in place of line 13."""

    inner: Compatible
    noise_lr: Number

    def init(self, key: Key, policy: Policy, scales: Scales) -> Learner:
        state, zeros = self.inner.init(key, policy, scales), jnp.zeros(policy.layout.action_size)
        return replace(
            self.inner.with_weights(state, state.w._replace(spread=zeros)), log_noise=zeros
        )

    def _noise(self, state: Learner) -> Array:
        assert state.log_noise is not None
        return self.inner.noise * jnp.exp(state.log_noise)

    def explorer(self, state: Learner) -> Explorer:
        return replace(self.inner.explorer(state), noise=self._noise(state))

    def metrics(self, state: Learner) -> dict[str, Array]:
        return {"noise": self._noise(state).mean()}

    def update(
        self, key: Key, state: Learner, batch: Probes, iteration: Array
    ) -> tuple[Learner, Array]:
        moved, errors = self.inner.update(key, state, batch, iteration)
        dtheta, wider = self._directions(state, batch)
        actor_step, limit = self.inner.actor_step, jnp.log(NOISE_RANGE)
        log_noise = state.log_noise + actor_step.is_due(iteration) * self.noise_lr * wider  # type: ignore[operator]
        actor = actor_step(state, dtheta, batch, iteration)
        return replace(moved, **actor, log_noise=jnp.clip(log_noise, -limit, limit)), errors

    def _directions(self, state: Learner, batch: Probes) -> tuple[Params, Array]:
        """The mean of ∇log π(a|s) A(s, a), for θ and for log σ."""
        policy, critic, noise = state.policy, state.critic, self._noise(state)
        q = critic.q(policy, batch.states, batch.action, noise)
        values = critic.heads(state.w, batch.states)[:, 0]
        advantages = (q(state.w).reshape(batch.reward.shape) - values)[..., None]
        features = batch.states.features
        means, pull = jax.vjp(lambda theta: policy.with_theta(theta).means(features), policy.theta)
        z = (batch.action - means) / noise
        (direction,) = pull(jnp.mean(advantages * z / noise, axis=0) / len(values))
        return direction, jnp.mean(advantages * (z**2 - 1), axis=(0, 1))
