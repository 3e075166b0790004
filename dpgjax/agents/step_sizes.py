"""Plain SGD's default steps for the compatible critic and its actor, from their features."""

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Shaped

from dpgjax.core.precision import precise
from dpgjax.core.transitions import States
from dpgjax.core.trees import Number, scaled
from dpgjax.core.updates import CriticValues, Params, actor_direction
from dpgjax.models.critics import Critic, CriticMaker, Weights, baseline_inputs
from dpgjax.models.networks import Linear, Model
from dpgjax.models.policies import Policy

# The actor's step is its number over the top eigenvalue of the Fisher matrix. The critic's are over
# the features' mean squared norm, which bounds their top eigenvalue also once a good policy has
# narrowed the states to a few: beyond that bound a critic blows up.
ACTOR_STEP, ADVANTAGE_STEP, BASELINE_STEP = 0.1, 0.5, 1.0
NATURAL_STEP = 0.03
ROWS_PER_WEIGHT, RIDGE = 4, 1e-5  # fewer rows leave a least-squares fit too noisy


def top_fisher_eigenvalue(policy: Policy, features: Shaped[Array, "M k"]) -> Array:
    def power_step(vector: Params, _: None) -> tuple[Params, Array]:
        image = actor_direction(policy.output, policy.theta, vector, features)
        size = jnp.maximum(optax.tree.norm(image), 1e-6)
        return scaled(image, 1 / size), size

    return jax.lax.scan(power_step, optax.tree.ones_like(policy.theta), length=8)[1][-1]


def feature_norms(
    form: CriticMaker,
    policy: Policy,
    critic: Critic,
    states: States,
    z: Float[Array, "P M m"] | None = None,
) -> tuple[Array, Array]:
    """The mean squared norms of w's features, and of those of V and the curvature together.

    `z` is a - μ(s) over its typical size. By default it is a standard normal.
    """
    second: Number = 1.0 if z is None else jnp.mean(z**2, axis=-1)
    fourth = 3 if z is None else second**2
    baseline = _square_norms(critic.baseline, baseline_inputs(states))
    curved = form.curved + form.curved_by_state * baseline
    advantage = second * _square_norms(policy.model, states.features)
    return jnp.maximum(jnp.mean(advantage), 1), jnp.maximum(jnp.mean(baseline + fourth * curved), 1)


def can_whiten(w: Weights, rows: int) -> bool:
    return ROWS_PER_WEIGHT * optax.tree.size(w) <= rows


@precise
def whitened(direction: Weights, q: CriticValues, w: Weights) -> Weights:
    """The direction over the batch's feature covariance: a step of 1 is a least-squares fit."""
    flat, unravel = ravel_pytree(w)
    features = jax.jacfwd(lambda flat: q(unravel(flat)))(flat)
    sizes = jnp.sqrt(jnp.mean(features**2, axis=0) + 1e-30)
    unit = features / sizes
    correlation = unit.T @ unit / len(unit) + RIDGE * jnp.eye(flat.size)
    step = jax.scipy.linalg.solve(correlation, ravel_pytree(direction)[0] / sizes, assume_a="pos")
    return unravel(step / sizes)


def _square_norms(model: Model | None, features: Shaped[Array, "M k"]) -> Number:
    """About |∇f|² at each state, for one output f of the model."""
    if jnp.issubdtype(features.dtype, jnp.integer):
        return 1.0
    hidden = 0 if isinstance(model, Linear | None) else sum(getattr(model, "hidden", (64,)))
    return jnp.sum(features**2, axis=-1) + hidden
