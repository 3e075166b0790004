"""Algorithm 2, DPG-TDC: the off-policy critic, with its correction u."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dpgjax.agents.compatible import Compatible, Learner
from dpgjax.core.transitions import Probes
from dpgjax.core.trees import Key, Number, pytree, replace
from dpgjax.core.updates import actor_direction, td_errors, tdc_direction
from dpgjax.models.critics import Weights


@pytree
class DpgTdc(Compatible):
    eta: Number

    def with_weights(self, state: Learner, w: Weights) -> Learner:
        state = super().with_weights(state, w)
        return replace(state, u=jax.tree.map(jnp.zeros_like, w), u_optimizer=state.w_optimizer)

    def update(
        self, key: Key, state: Learner, batch: Probes, iteration: Array
    ) -> tuple[Learner, Array]:
        """One iteration. The batch is lines 3-5 and 11-12, and all steps read (θ_t, w_t, u_t)."""
        policy, critic, w, u = state.policy, state.critic, state.w, state.u
        assert u is not None

        q, q_next, reward, discount = self.critic_step.terms(state, batch)  # line 6
        delta = td_errors(q(w), q_next(w), reward, discount)  # line 7
        dw, du = tdc_direction(q, q_next, w, u, reward, discount)  # lines 9 and 10
        visited = batch.actor_states.features
        dtheta = actor_direction(policy.mu, policy.theta, w.advantage, visited)  # line 14

        step = self.critic_step
        w, w_optimizer = step(state, (w, state.w_optimizer), dw, batch, iteration)
        u, u_optimizer = step(state, (u, state.u_optimizer), du, batch, iteration, self.eta)
        moved = replace(
            state,
            **self.actor_step(state, dtheta, batch, iteration),
            w=w,
            u=u,
            w_optimizer=w_optimizer,
            u_optimizer=u_optimizer,
            critic=step.recentered(critic, delta, discount),
        )
        return moved, delta * critic.units.value_scale
