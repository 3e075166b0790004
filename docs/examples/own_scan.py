"""The update functions inside your own scan, on a task with no env at all.

A state s is drawn, the reward is -|a - TARGET s|², and the episode ends.
"""

import jax
import jax.numpy as jnp

from dpgjax import actor_direction, td_direction

TARGET = jnp.array([[1.0, -2.0, 0.5], [0.0, 0.7, 1.5]])
NOISE, CRITIC_LR, ACTOR_LR = 0.5, 0.2, 0.02


def policy(theta, obs):
    return theta @ obs


def step(carry, key):
    theta, w = carry
    obs_key, noise_key = jax.random.split(key)
    obs = jax.random.normal(obs_key, (256, 3))
    offsets = NOISE * jax.random.normal(noise_key, (256, 2))
    reward = -jnp.sum((obs @ theta.T + offsets - obs @ TARGET.T) ** 2, axis=1)

    def q(w):  # (a - μ)ᵀ ∇μᵀ w, and for this policy ∇μᵀ w is w @ s
        return jnp.sum(offsets * (obs @ w.T), axis=1)

    dw = td_direction(q, lambda w: jnp.zeros(len(obs)), w, reward, 0.0)
    dtheta = actor_direction(policy, theta, w, obs)
    return (theta + ACTOR_LR * dtheta, w + CRITIC_LR * dw), None


def train(key):
    zeros = jnp.zeros_like(TARGET)
    return jax.lax.scan(step, (zeros, zeros), jax.random.split(key, 500))[0][0]


if __name__ == "__main__":
    print(train(jax.random.key(0)).round(2))
