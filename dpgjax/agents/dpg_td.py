"""Algorithm 1, DPG-TD. On noisy samples it is NoiDPG-TD."""

from jaxtyping import Array

from dpgjax.agents.compatible import Compatible, Learner
from dpgjax.core.transitions import Probes
from dpgjax.core.trees import Key, pytree, replace
from dpgjax.core.updates import actor_direction, td_direction, td_errors


@pytree
class DpgTd(Compatible):
    def update(
        self, key: Key, state: Learner, batch: Probes, iteration: Array
    ) -> tuple[Learner, Array]:
        """One iteration. The batch is lines 3-5 and 10-11, and both steps read (θ_t, w_t)."""
        policy, critic, w = state.policy, state.critic, state.w

        q, q_next, reward, discount = self.critic_step.terms(state, batch)  # line 6
        delta = td_errors(q(w), q_next(w), reward, discount)  # line 7
        dw = td_direction(q, q_next, w, reward, discount)  # line 9
        visited = batch.actor_states.features
        dtheta = actor_direction(policy.mu, policy.theta, w.advantage, visited)  # line 13

        w, w_optimizer = self.critic_step(state, (w, state.w_optimizer), dw, batch, iteration)
        moved = replace(
            state,
            **self.actor_step(state, dtheta, batch, iteration),
            w=w,
            w_optimizer=w_optimizer,
            critic=self.critic_step.recentered(critic, delta, discount),
        )
        return moved, delta * critic.units.value_scale
