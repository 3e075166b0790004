"""The paper's expectations as weighted sums, whether the points are exact or sampled."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from dpgjax.agents.compatible import Compatible, Learner
from dpgjax.agents.stochastic_ac import StochasticAc
from dpgjax.core.transitions import Probes
from dpgjax.core.trees import take
from dpgjax.core.updates import actor_jacobian
from dpgjax.errors import InputError
from dpgjax.models.critics import Weights
from dpgjax.models.networks import MLP
from dpgjax.models.policies import Policy
from dpgjax.sources.chains import Chains
from dpgjax.training.trainer import Trainer


class Effort(NamedTuple):
    """How much the estimates may cost."""

    episodes: int = 256
    horizon: int = 100
    exact: bool = True


def parts_of(trainer: Trainer) -> tuple[Compatible, Chains]:
    """The agent and the source, which must be those that the paper analyses."""
    agent = trainer.agent.inner if isinstance(trainer.agent, StochasticAc) else trainer.agent
    if not isinstance(agent, Compatible) or not isinstance(trainer.source, Chains):
        raise InputError(
            "diagnostics.level: diagnostics need one of the paper's algorithms, and a JAX simulator"
        )
    return agent, trainer.source


class StatePoints(NamedTuple):
    """Weighted states that stand for the paper's ν, whose mass is 1 / (1 - γ)."""

    obs: jax.Array
    weight: jax.Array
    action_gradient: jax.Array  # ∇ₐQ at μ(s), in unit coordinates


class CriticMoments(NamedTuple):
    A: jax.Array  # E φ (γφ' - φ)ᵀ
    D: jax.Array  # E φ φᵀ
    b: jax.Array  # so that the mean TD direction is A w + b


def weighted_pullback(policy: Policy, points: StatePoints) -> tuple[Callable, Callable]:
    """(v -> ∇μᵀv at each point, g -> Σ weight ∇μ g), on flat parameters."""
    theta, unravel = ravel_pytree(policy.theta)
    codes = jax.vmap(policy.encode)(points.obs)
    _, push = jax.linearize(lambda flat: policy.with_theta(unravel(flat)).means(codes), theta)
    pull = jax.linear_transpose(push, theta)
    return push, lambda slopes: pull(points.weight[:, None] * slopes)[0]


def fisher(policy: Policy, points: StatePoints) -> jax.Array:
    codes = jax.vmap(policy.encode)(points.obs)
    jacobians = jax.vmap(lambda code: actor_jacobian(policy.mu, policy.theta, code))(codes)
    return jnp.einsum("n,ndm,nem->de", points.weight, jacobians, jacobians)


def ritz_values(product: Callable, size: int, key: jax.Array, steps: int) -> jax.Array:
    """Lanczos estimates of a symmetric spectrum, from inside: the least is an upper bound."""

    def extend(carry: tuple[jax.Array, jax.Array], row: jax.Array) -> tuple[tuple, jax.Array]:
        basis, vector = carry
        for _ in range(2):  # one pass leaves too much rounding once the space is nearly spent
            vector -= basis.T @ (basis @ vector)
            vector /= jnp.linalg.norm(vector) + jnp.finfo(vector.dtype).tiny
        image = product(vector)
        basis = basis.at[row].set(vector)
        return (basis, image), basis @ image

    start = (jnp.zeros((steps, size)), jax.random.normal(key, (size,)))
    _, lower = jax.lax.scan(extend, start, jnp.arange(steps))
    return jnp.linalg.eigvalsh(lower + jnp.tril(lower, -1).T)


def linear_weights(learner: Learner) -> tuple[jax.Array, Callable[[jax.Array], Weights]]:
    """The weights in which Q is linear, flat with w first. An MLP baseline is held fixed."""
    w, fixed = learner.w, isinstance(learner.critic.baseline, MLP)
    flat, unravel = ravel_pytree(w._replace(baseline=None) if fixed else w)
    return flat, lambda x: unravel(x)._replace(baseline=w.baseline) if fixed else unravel(x)


def critic_moments(
    learner: Learner, batch: Probes, weight: jax.Array
) -> tuple[CriticMoments, jax.Array]:
    """The moments, and the largest ‖φ‖. Each of the batch's states has one `weight`."""
    flat, unravel = linear_weights(learner)

    def features(index: jax.Array) -> tuple[jax.Array, ...]:
        state = take(batch.states, index[None])
        one = Probes(state, *take(batch[1:6], (slice(None), index[None])), state, batch.spread)
        q, q_next, reward, discount = learner.critic.terms(learner.policy, one)
        zero = jnp.zeros_like(flat)
        phi, phi_next = (jax.jacrev(lambda x, f=f: f(unravel(x)))(zero) for f in (q, q_next))
        constant = reward + discount * q_next(unravel(zero)) - q(unravel(zero))
        return phi, discount[:, None] * phi_next - phi, constant

    phi, difference, constant = jax.vmap(features)(jnp.arange(len(weight)))
    weighted = phi * weight[:, None, None] / phi.shape[1]
    moments = CriticMoments(
        A=jnp.einsum("npi,npj->ij", weighted, difference),
        D=jnp.einsum("npi,npj->ij", weighted, phi),
        b=jnp.einsum("npi,np->i", weighted, constant),
    )
    return moments, jnp.linalg.norm(phi, axis=-1).max()
