"""The derivative of the trained policy's exact value with respect to the actor's step size."""

import jax
import jax.numpy as jnp

import dpgjax

env = dpgjax.make_env("LQR")
settings = dpgjax.Settings(
    iterations=100, gamma=0.9, actor={"policy": "linear", "features": {"bias": False}}
)


def value_after_training(actor_lr):
    result = dpgjax.fit(jax.random.key(0), env, settings.replace({"actor.lr": actor_lr}))
    gain = jax.jacfwd(result.final_policy)(jnp.zeros(2))
    offset = result.final_policy(jnp.zeros(2))
    return env.simulator.model(env.params).value(gain, settings.gamma, offset)


if __name__ == "__main__":
    print(jax.value_and_grad(value_after_training)(0.02))
