"""Exact expectations for an affine policy on LQR and the quadratic bandit.

Given a chain's age, states and noise are jointly Gaussian, and every integrand is a polynomial of
degree at most 4. So a cubature rule of degree 5 gives each expectation exactly.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from dpgjax.agents.compatible import Learner
from dpgjax.core.transitions import Probes
from dpgjax.envs.builtin.linear_quadratic import LinearQuadratic, lyapunov
from dpgjax.models.critics import centered, uncentered
from dpgjax.models.features import Polynomial
from dpgjax.models.networks import MLP, Linear
from dpgjax.sources.behaviors import Behavior, Gaussian, Greedy, Noisy, Situation
from dpgjax.theory.moments import CriticMoments, Effort, StatePoints, critic_moments, parts_of
from dpgjax.training.trainer import Trainer

AGES = 128  # older chains are taken to have settled
MAX_DIMENSIONS = 64


def has_exact_gradient(trainer: Trainer, learner: Learner, effort: Effort) -> bool:
    policy = learner.policy
    return (
        effort.exact
        and isinstance(_model(trainer), LinearQuadratic)
        and isinstance(policy.model, Linear)
        and _degree(policy.encoder) == 1
        and trainer.bounds is None
        and isinstance(parts_of(trainer)[1].behavior, Greedy | Noisy | Gaussian)
    )


def has_exact_critic(trainer: Trainer, learner: Learner, effort: Effort) -> bool:
    critic, layout = learner.critic, learner.policy.layout
    return (
        has_exact_gradient(trainer, learner, effort)
        and not isinstance(critic.baseline, MLP)
        and _degree(critic.encoder or learner.policy.encoder) in (1, 2)
        and critic.advantage in (centered, uncentered)
        and not parts_of(trainer)[0].critic_step.form.curved_by_state
        and layout.obs_size + layout.action_size <= MAX_DIMENSIONS
    )


def _degree(encoder: Any) -> int | None:
    return encoder.degree if isinstance(encoder, Polynomial) else None


def _model(trainer: Trainer) -> Any:
    env: Any = parts_of(trainer)[1].env
    is_solved = getattr(type(getattr(env, "simulator", None)), "is_linear_quadratic", False)
    return env.simulator.model(env.params) if is_solved else None


def affine(learner: Learner) -> tuple[jax.Array, jax.Array]:
    """(gain, offset), in the env's units."""
    origin = jnp.zeros(learner.policy.layout.obs_size)
    return jax.jacfwd(learner.policy.act)(origin), learner.policy.act(origin)


def _closed_loop(
    trainer: Trainer, learner: Learner, behavior: Behavior
) -> tuple[jax.Array, jax.Array]:
    """The matrices that take y = [1, x], and unit noise, to the next y under a behaviour."""
    model, (gain, offset) = _model(trainer), affine(learner)
    noise: Any = trainer.agent.explorer(learner).noise
    noise = behavior.spread(noise) * (not isinstance(behavior, Greedy))
    if isinstance(behavior, Gaussian):
        gain, offset = jnp.zeros_like(gain), jnp.asarray(behavior.mean)
    return model.dynamics @ model.lift(gain, offset), model.dynamics[:, -len(noise) :] * noise


def _root(covariance: jax.Array) -> jax.Array:
    """Cholesky would fail on the singular covariances that noise-free systems have."""
    values, vectors = jnp.linalg.eigh(covariance)
    return vectors * jnp.sqrt(jnp.maximum(values, 0))


def _mean_and_root(moment: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean = moment[0, 1:] / moment[0, 0]
    return mean, _root(moment[1:, 1:] / moment[0, 0] - jnp.outer(mean, mean))


def state_points(trainer: Trainer, learner: Learner) -> StatePoints:
    """Points with ν's first two moments, which is all that ∇J and Ψ depend on."""
    source, model, (gain, offset) = parts_of(trainer)[1], _model(trainer), affine(learner)
    closed_loop, exploration = _closed_loop(trainer, learner, source.visiting)
    noise = model.noise_covariance + exploration @ exploration.T
    gamma = source.discount.final * model.continues
    moment = lyapunov(
        jnp.sqrt(gamma) * closed_loop, model.start_moment + gamma / (1 - gamma) * noise
    )
    mean, root = _mean_and_root(moment)
    obs = mean + np.sqrt(len(mean)) * jnp.vstack([root.T, -root.T])

    def action_gradient(x: jax.Array) -> jax.Array:
        return jax.grad(model.q_value, 3)(gain, source.discount.final, x, gain @ x + offset, offset)

    weight = jnp.full(len(obs), moment[0, 0] / len(obs))
    return StatePoints(obs, weight, jax.vmap(action_gradient)(obs))


@functools.cache
def _cubature(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Stroud's 2n² + 1 points, exact for standard normal moments up to degree 5."""
    axes = np.vstack([np.eye(size), -np.eye(size)])
    pairs = [a + b for a, b in itertools.combinations(axes, 2) if a @ b == 0]
    points = np.vstack([np.zeros(size), axes, np.array(pairs) / np.sqrt(2)]) * np.sqrt(size + 2)
    weights = [2 * (size + 2), *[(4 - size) / 2] * len(axes), *[1] * len(pairs)]
    return points, np.array(weights) / (size + 2) ** 2


def moments(trainer: Trainer, learner: Learner) -> tuple[CriticMoments, jax.Array]:
    """Over d, a mixture by age. C_φ is infinite, because Gaussian features are unbounded."""
    model, source = _model(trainer), parts_of(trainer)[1]
    policy, critic, noise = learner.policy, learner.critic, trainer.agent.explorer(learner).noise
    assert noise is not None
    states, actions = policy.layout.obs_size, policy.layout.action_size

    # The chain's state is [1, x, ε], with ε the probe's noise, which x may be correlated with.
    closed_loop, exploration = _closed_loop(trainer, learner, source.behavior)
    coupled = exploration * source.follows_a_probe
    rho = 0.0 if source.correlation is None else source.correlation
    transition = (
        block_diag(closed_loop, rho * jnp.eye(actions)).at[: states + 1, -actions:].set(coupled)
    )
    uncoupled = (exploration - coupled) @ (exploration - coupled).T
    innovation = block_diag(model.noise_covariance + uncoupled, (1 - rho**2) * jnp.eye(actions))
    nodes, node_weights = _cubature(2 * (states + actions))
    own, env_noise, next_noise = np.split(nodes, [states + actions, 2 * states + actions], axis=1)
    env_noise = env_noise @ _root(model.noise_covariance[1:, 1:]).T

    def at_age(carry: Any, share: jax.Array) -> Any:
        moment, total = carry
        mean, root = _mean_and_root(moment)
        x, normal = jnp.split(mean + own @ root.T, [states], axis=1)
        seen = critic.encode(policy, x)
        means = policy.means(seen.features)
        tried = source.actions(Situation(policy, x, means, noise * normal, normal))[
            source.critic_rows
        ]
        z = jax.vmap(lambda a: jnp.hstack([jnp.ones((len(x), 1)), x, a]))(tried)
        reward = -jnp.sum(z @ model.cost * z, axis=-1)
        reached = critic.encode(policy, z @ model.dynamics[1:].T + env_noise)
        noisy = (policy.means(reached.features[0]) + noise * next_noise)[None]
        batch = Probes(
            states=seen,
            action=tried,
            reward=reward,
            discount=jnp.full_like(reward, source.discount.final * model.continues),
            next_states=reached,
            next_action=noisy if source.noisy_target else None,
            actor_states=seen,
            spread=source.spread(noise),
        )
        found, _ = critic_moments(learner, batch, share * node_weights)
        older = jnp.where(share > 0, transition @ moment @ transition.T + innovation, moment)
        return (older, jax.tree.map(jnp.add, total, found)), None

    start = block_diag(model.start_moment, jnp.eye(actions))
    shares = _age_shares(trainer)
    like = jax.eval_shape(lambda: at_age((start, CriticMoments(0, 0, 0)), shares[0])[0][1])  # type: ignore[arg-type]
    (_, total), _ = jax.lax.scan(at_age, (start, jax.tree.map(jnp.zeros_like, like)), shares)
    return total, jnp.array(jnp.inf)


def _age_shares(trainer: Trainer) -> jax.Array:
    env: Any = parts_of(trainer)[1].env
    if env.simulator.is_one_step:
        return jnp.ones(1)
    restart = parts_of(trainer)[1].restart
    log_survival = jnp.log1p(-jnp.maximum(0.0 if restart is None else restart, 1e-20))
    ages = jnp.append(jnp.minimum(jnp.arange(AGES), env.horizon), env.horizon)
    younger = -jnp.expm1(ages * log_survival)  # the mass below each age, up to a factor
    return jnp.diff(younger) / younger[-1]
