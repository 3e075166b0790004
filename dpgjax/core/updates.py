"""The paper's update rules. None of them forms a Jacobian, a feature matrix or a Fisher matrix."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, PyTree

type Params = PyTree
type PolicyFunction = Callable[[Params, PyTree], Array]
type CriticValues = Callable[[Params], Float[Array, "batch"]]


def actor_jacobian(policy: PolicyFunction, theta: Params, obs: PyTree) -> Float[Array, "d m"]:
    """∇μ at one observation, with rows in `ravel_pytree` order. For analysis, not training."""
    flat, unravel = ravel_pytree(theta)
    return jax.jacrev(lambda params: jnp.ravel(policy(unravel(params), obs)))(flat).T


def actor_direction(policy: PolicyFunction, theta: Params, w: Params, obs_batch: PyTree) -> Params:
    """The batch mean of ∇μ ∇μᵀ w (Algorithm 1, line 13), shaped like `theta`."""
    theta = jax.tree.map(jnp.asarray, theta)
    w = jax.tree.map(lambda like, leaf: jnp.asarray(leaf, like.dtype), theta, w)
    act = jax.vmap(policy, in_axes=(None, 0))
    actions, push = jax.linearize(lambda params: act(params, obs_batch), theta)
    (direction,) = jax.linear_transpose(push, theta)(push(w) / len(actions))
    return direction


def td_errors(
    values: Float[Array, "batch"],
    next_values: Float[Array, "batch"],
    reward: Float[ArrayLike, "batch"],
    discount: Float[ArrayLike, "#batch"],
) -> Float[Array, "batch"]:
    """δ (Algorithm 1, line 7). `discount` is γ, or γ for each row with 0 at terminal states."""
    chex.assert_rank([values, next_values, jnp.asarray(reward)], 1)
    chex.assert_equal_shape([values, next_values, jnp.asarray(reward)])
    chex.assert_rank(jnp.asarray(discount), {0, 1})
    return jnp.asarray(reward + discount * next_values - values, values.dtype)


def td_direction(
    q: CriticValues,
    q_next: CriticValues,
    w: Params,
    reward: Float[ArrayLike, "batch"],
    discount: Float[ArrayLike, "#batch"],
) -> Params:
    """The batch mean of δ φ (Algorithm 1, line 9), where φ = ∇q(w)."""
    values, pull = jax.vjp(q, w)
    delta = td_errors(values, q_next(w), reward, discount)
    (direction,) = pull(delta / len(delta))
    return direction


def tdc_direction(
    q: CriticValues,
    q_next: CriticValues,
    w: Params,
    u: Params,
    reward: Float[ArrayLike, "batch"],
    discount: Float[ArrayLike, "#batch"],
) -> tuple[Params, Params]:
    """The batch means of δφ - γφ'φᵀu and δφ - φφᵀu (Algorithm 2, lines 9 and 10)."""
    w = jax.tree.map(jnp.asarray, w)
    u = jax.tree.map(lambda like, leaf: jnp.asarray(leaf, like.dtype), w, u)
    values, push = jax.linearize(q, w)
    pull = jax.linear_transpose(push, w)
    next_values, pull_next = jax.vjp(q_next, w)
    delta = td_errors(values, next_values, reward, discount) / len(values)
    predicted_delta = push(u) / len(values)
    (td,) = pull(delta)
    (correction,) = pull_next(jnp.asarray(discount * predicted_delta, next_values.dtype))
    (du,) = pull(delta - predicted_delta)
    return jax.tree.map(jnp.subtract, td, correction), du
