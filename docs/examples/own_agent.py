"""An agent of your own: DPG with one Q network, no target network, and plain gradients.

python -m dpgjax.train env.name=Pendulum-v1 algorithm=own_agent:Plain 'sweep.agent.lr=[1e-3,3e-3]'
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

import dpgjax

Q = dpgjax.MLP(hidden=(64, 64), outputs=1)


class State(NamedTuple):
    policy: dpgjax.Policy
    critic: Any
    optimizer: Any
    units: Any  # the trainer keeps these in step with the rewards


@dpgjax.pytree
class Plain(dpgjax.Agent):
    lr: float = 1e-3  # a leaf, so a sweep over it compiles once

    def init(self, key, policy, scales):
        critic = Q.init(key, jnp.zeros(len(policy.scaler.shift) + policy.layout.action_size))
        return State(policy, critic, optax.adam(self.lr).init((policy.theta, critic)), scales.units)

    def update(self, key, state, batch, iteration):
        policy = state.policy

        def q(critic, obs, action):
            inputs = jnp.hstack([policy.scaler(obs), action])
            return jax.vmap(Q.apply, (None, 0))(critic, inputs)[:, 0]

        later = q(state.critic, batch.next_obs, policy.actions(batch.next_obs))
        target = state.units.reward(batch.reward, batch.discount) + batch.discount * later

        def loss(params):
            errors = target - q(params[1], batch.obs, batch.action)
            value = q(state.critic, batch.obs, policy.with_theta(params[0]).actions(batch.obs))
            return jnp.mean(errors**2 - value), errors

        params = policy.theta, state.critic
        gradient, errors = jax.grad(loss, has_aux=True)(params)
        steps, optimizer = optax.adam(self.lr).update(gradient, state.optimizer)
        theta, critic = optax.apply_updates(params, steps)
        moved = State(policy.with_theta(theta), critic, optimizer, state.units)
        return moved, errors * state.units.value_scale
