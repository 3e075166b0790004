"""Algorithms 1 and 2 in plain NumPy, fed the trainer's samples, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_system, settings, steps

import dpgjax

STATES, ACTIONS, ITERATIONS = 3, 2, 50
GAMMA, SIGMA, ALPHA_W, ALPHA_THETA, ETA = 0.9, 0.5, 0.02, 0.3, 0.5
THETA = 0.2 * np.random.default_rng(0).normal(size=(ACTIONS, STATES))
NETWORK = dpgjax.Network(lambda theta, s: jnp.tanh(theta @ s), THETA)


def mu(theta, s):
    return np.tanh(theta.reshape(ACTIONS, STATES) @ s)


def jacobian(theta, s):
    return np.kron(np.diag(1 - mu(theta, s) ** 2), s[:, None])


def phi(theta, s, a, algorithm, probes):
    if (algorithm, probes) == ("dpg-td", "none"):
        return jacobian(theta, s) @ a
    offset, padded = a - mu(theta, s), np.append(1, s)
    parts = [jacobian(theta, s) @ offset, np.outer(padded, padded)[np.triu_indices(STATES + 1)]]
    if algorithm == "dpg-tdc":
        parts.append(np.outer(offset, offset)[np.triu_indices(ACTIONS)] / SIGMA**2 / ACTIONS)
    return np.concatenate(parts)


@pytest.mark.parametrize("probes", ["none", "mirrored"])
@pytest.mark.parametrize("algorithm", ["dpg-td", "noidpg-td", "dpg-tdc"])
def test_the_trainer_takes_the_papers_steps(float64, algorithm, probes):
    system = random_system(1, STATES, ACTIONS, radius=0.6)
    changes = {
        "algorithm": algorithm,
        "probes": probes,
        "batch_size": 8,
        "gamma": GAMMA,
        "noise": SIGMA,
        "actor": {"policy": NETWORK, "optimizer": "sgd", "lr": ALPHA_THETA, "states": "discounted"},
        "critic": {"optimizer": "sgd", "lr": ALPHA_W, "baseline_lr": ALPHA_W, "eta": ETA},
        "critic.baseline": "linear",
        "critic.scale_by_noise": False,
        "critic.centering": None,
        "critic.curvature": "constant" if algorithm == "dpg-tdc" else "none",
        "warmup": {"observations": "raw", "rewards": "raw"},
    }
    if (algorithm, probes) == ("dpg-td", "none"):
        changes |= {"critic.advantage": "uncentered", "critic.baseline": "none"}
    if algorithm == "dpg-tdc":
        changes |= {"behavior.kind": "gaussian"}
    env = dpgjax.make_env("LQR", system | {"noise_std": 0.0, "max_steps_in_episode": 10})
    _, _, (states, infos) = steps(dpgjax.Algorithm(env, settings(changes)), ITERATIONS)
    batch, d = infos.batch, THETA.size

    theta = THETA.ravel()
    w = u = np.zeros_like(phi(theta, np.ones(STATES), np.ones(ACTIONS), algorithm, probes))
    for t in range(ITERATIONS):
        dw, du, count = 0, 0, batch.reward[t].size
        for probe, j in np.ndindex(batch.reward[t].shape):
            s = batch.states.obs[t, j]
            a = batch.action[t, probe, j]
            reward = -(s @ system["Q"] @ s + a @ system["R"] @ a)
            s_next = system["A"] @ s + system["B"] @ a
            a_next = mu(theta, s_next)
            if (algorithm, probes) == ("noidpg-td", "none"):
                a_next = batch.next_action[t, probe, j]
            now, then = (phi(theta, *x, algorithm, probes) for x in ((s, a), (s_next, a_next)))
            delta = reward + GAMMA * then @ w - now @ w
            dw += delta * now - (algorithm == "dpg-tdc") * GAMMA * then * (now @ u)
            du += delta * now - now * (now @ u)
        jacobians = [jacobian(theta, s) for s in batch.actor_states.obs[t]]
        theta = theta + ALPHA_THETA * np.mean([j @ j.T @ w[:d] for j in jacobians], axis=0)
        w, u = w + ALPHA_W * dw / count, u + ETA * ALPHA_W * du / count

        ours = np.concatenate([part[t].ravel() for part in states.agent.w if part is not None])
        np.testing.assert_allclose(ours, w, atol=1e-10)
        np.testing.assert_allclose(states.agent.policy.theta[t].ravel(), theta, atol=1e-10)
    assert np.abs(theta - THETA.ravel()).max() > 0.005


class Adam:
    def __init__(self, rate):
        self.rate, self.mean, self.square, self.count = rate, 0, 0, 0

    def step(self, direction):
        self.count += 1
        self.mean = 0.9 * self.mean + 0.1 * direction
        self.square = 0.999 * self.square + 0.001 * direction**2
        size = np.sqrt(self.square / (1 - 0.999**self.count)) + 1e-8
        return self.rate * self.mean / (1 - 0.9**self.count) / size


def network(layers, x, normalized=True):
    """It takes complex weights, so that a complex step gives exact derivatives."""
    for weight, bias in layers[:-1]:
        x = x @ weight + bias
        x = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6) if normalized else x
        x = x * (x.real > 0)
    return (x @ layers[-1][0] + layers[-1][1])[..., 0]


def flat_network(params, normalized=True):
    """(its flat weights, a function of flat weights and inputs)."""
    parts = [np.asarray(layer[name]) for layer in params for name in ("weight", "bias")]

    def apply(flat, x):
        pieces = np.split(flat, np.cumsum([part.size for part in parts])[:-1])
        shaped = [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]
        return network(list(zip(shaped[::2], shaped[1::2], strict=True)), x, normalized)

    return np.concatenate([part.ravel() for part in parts]), apply


def derivative(function, x):
    return np.array([function(x + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(x))])


def test_the_default_update_with_probes_centering_scaling_and_adam(float64):
    small = {"batch_size": 8, "actor.hidden": [4], "critic.hidden": [4], "actor.init_scale": 0.3}
    algorithm = dpgjax.Algorithm(dpgjax.make_env("Pendulum-v1"), settings(small))
    first, last, (_, infos) = steps(algorithm, 20)
    scaler, units, sigma = first.policy.scaler, first.agent.critic.units, 0.4
    (theta, actor), (v, value) = map(flat_network, (first.policy.theta, first.agent.w.baseline))
    w, curvature, offset = np.zeros_like(theta), 0.0, units.value_offset
    adams = [Adam(rate) for rate in (5e-4, 1e-3, 3e-3, 3e-3)]

    def inputs(obs):
        return np.insert((obs - scaler.shift) / scaler.scale, 0, 1, axis=-1)

    for t in range(20):
        batch = jax.tree.map(lambda leaf, t=t: leaf[t], infos.batch)
        x, after = inputs(batch.states.obs), inputs(batch.next_obs)
        jacobian = derivative(lambda theta, x=x: np.tanh(actor(theta, x)), theta)
        probes = batch.action[..., 0] - np.tanh(actor(theta, x))
        np.testing.assert_allclose(probes[0], -probes[1], atol=1e-9)
        q = value(v, x) + probes * (w @ jacobian) + curvature * (probes / sigma) ** 2
        reward = (batch.reward - 0.025 * offset) / units.value_scale
        delta = reward + 0.975 * value(v, after) - q
        shrink = derivative(lambda theta, x=x: -0.003 * np.mean(actor(theta, x) ** 2) / 2, theta)
        directions = [
            jacobian @ (w @ jacobian) / 8 + shrink,
            jacobian @ (delta * probes).mean(0) / 8 / sigma**2,
            derivative(lambda v, x=x: value(v, x), v) @ delta.mean(0) / 8,
            np.mean(delta * (probes / sigma) ** 2),
        ]
        moved = zip((theta, w, v, curvature), adams, directions, strict=True)
        theta, w, v, curvature = (old + adam.step(direction) for old, adam, direction in moved)
        offset = offset + 0.01 * units.value_scale * delta.mean() / 0.025
    np.testing.assert_allclose(flat_network(last.policy.theta)[0], theta, atol=1e-7)
    np.testing.assert_allclose(flat_network(last.agent.w.advantage)[0], w, atol=1e-7)
    np.testing.assert_allclose(last.agent.critic.units.value_offset, offset)
    assert np.abs(theta - flat_network(first.policy.theta)[0]).max() > 0.005


@pytest.mark.parametrize("algorithm", ["ddpg", "td3"])
def test_ddpg_and_td3_take_their_published_steps(float64, algorithm):
    small = {
        "algorithm": algorithm,
        "actor": {"hidden": [5], "init_scale": 1.0},
        "critic.hidden": [5],
    }
    small |= {"batch_size": 8, "replay": {"capacity": 200, "random_steps": 50}}
    trainer = dpgjax.Algorithm(dpgjax.make_env("Pendulum-v1"), settings(small))
    first, _, (_, infos) = steps(trainer, 6)
    is_td3, state = algorithm == "td3", first.agent
    theta, actor = flat_network(state.policy.theta, normalized=False)
    critics, (q, *_) = zip(*(flat_network(one.params, False) for one in state.critics), strict=True)
    slow_theta, slow, tau = theta, critics, 0.005 if is_td3 else 0.001
    actor_adam, adams = Adam(1e-3 if is_td3 else 1e-4), [Adam(1e-3) for _ in critics]
    assert len(critics) == 1 + is_td3

    def mu(theta, s):
        return np.tanh(actor(theta, np.insert(s, 0, 1, axis=1)))

    for t in range(6):
        batch, key = jax.tree.map(lambda leaf, t=t: leaf[t], infos.batch), jax.random.key(t)
        state, _ = jax.jit(type(trainer.agent).update)(trainer.agent, key, state, batch, t)
        s, a, reward, _, after = batch
        noise = np.clip(0.2 * np.asarray(jax.random.normal(key, (8,))), -0.5, 0.5) * is_td3
        later = np.column_stack([after, np.clip(mu(slow_theta, after) + noise, -1, 1)])
        y = reward + 0.99 * np.min([q(one, later) for one in slow], axis=0)

        def fit(weights, y=y, seen=np.hstack([s, a])):  # noqa: B008
            return -np.mean((q(weights, seen) - y) ** 2)

        critics = [
            one + adam.step(derivative(fit, one)) for one, adam in zip(critics, adams, strict=True)
        ]
        if t % 2 or not is_td3:

            def worth(theta, s=s, critic=critics[0]):
                return q(critic, np.column_stack([s, mu(theta, s)])).mean()

            theta = theta + actor_adam.step(derivative(worth, theta))
            slow_theta = slow_theta + tau * (theta - slow_theta)
            slow = [old + tau * (new - old) for old, new in zip(slow, critics, strict=True)]
    ours = [state.policy.theta, state.target_theta]
    ours += [one.params for one in state.critics] + [one.target for one in state.critics]
    for params, expected in zip(ours, (theta, slow_theta, *critics, *slow), strict=True):
        np.testing.assert_allclose(flat_network(params)[0], expected, atol=1e-9)
    assert np.abs(theta - flat_network(first.policy.theta)[0]).max() > 1e-4
