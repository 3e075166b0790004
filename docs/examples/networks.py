"""Your own policy network, features and optimizer, through `fit`."""

import equinox
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import dpgjax


class FlaxPolicy(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(nn.tanh(nn.Dense(16)(obs)))


def plain_policy(theta, obs):
    return theta["gain"] @ obs


def odd_features(obs):
    return jnp.concatenate([obs, jnp.tanh(obs)])


chain = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))
ACTORS = {
    "flax": {"policy": FlaxPolicy()},
    "equinox": {"policy": equinox.nn.MLP(2, 1, width_size=16, depth=1, key=jax.random.key(0))},
    "function": {"policy": dpgjax.Network(plain_policy, {"gain": jnp.zeros((1, 2))})},
    "features": {"policy": "linear", "features": {"kind": odd_features}, "optimizer": chain},
}


def train(actor, seed=0):
    settings = dpgjax.Settings(
        iterations=3000, gamma=0.9, actor=actor, critic={"baseline": "mlp"}, warmup={"steps": 2}
    )
    return dpgjax.fit(jax.random.key(seed), dpgjax.make_env("LQR"), settings)


if __name__ == "__main__":
    for name, actor in ACTORS.items():
        print(name, train(actor).best_return)
