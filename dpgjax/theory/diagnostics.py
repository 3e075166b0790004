"""The quantities in the paper's assumptions and bound, measured at one iterate."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from dpgjax.agents.compatible import Learner
from dpgjax.agents.dpg_tdc import DpgTdc
from dpgjax.core.precision import precise
from dpgjax.core.trees import Tree, take
from dpgjax.theory import estimated, exact
from dpgjax.theory.moments import (
    CriticMoments,
    Effort,
    StatePoints,
    fisher,
    linear_weights,
    parts_of,
    ritz_values,
    weighted_pullback,
)
from dpgjax.training.trainer import State, Trainer

MAX_DENSE = 1024  # weights; above this no matrix is formed
LANCZOS_STEPS = 64
Values = dict[str, jax.Array]

VIOLATIONS = {
    "fisher_singular": "Assumption 1: the Fisher matrix Ψ is singular",
    "d_singular": "Assumption 4: D is singular",
    "a_singular": "Assumption 4: A is singular",
    "td_unstable": "Theorem 1: A is not negative definite, so λ does not exist",
    "tdc_unstable": "Theorem 2: the lifted matrix is not negative definite, so λ' does not exist",
}


class Diagnosis(NamedTuple):
    """Values by name, in the env's reward units. Only what was estimated has a standard error."""

    values: Values
    standard_errors: Values


def violations(values: Mapping[str, Any]) -> list[str]:
    """The assumptions that fail, by name."""
    return [text for flag, text in VIOLATIONS.items() if flag in values and values[flag] == 1]


@jax.jit(static_argnames=("level", "effort"))
@precise
def diagnose(
    trainer: Trainer,
    state: State,
    key: jax.Array | None = None,
    level: str = "full",
    effort: Effort | None = None,
) -> Diagnosis:
    """Exact where the env and the policy allow, else from rollouts. See docs/theory.md."""
    parts_of(trainer)
    effort = effort or getattr(trainer, "effort", None) or Effort()
    if key is None:  # beyond any iteration's stream, and the same throughout a run
        key = jax.random.fold_in(state.key, 2**32 - 1)
    learner, keys = state.agent, jax.random.split(key, 3)
    if exact.has_exact_gradient(trainer, learner, effort):
        points = take(exact.state_points(trainer, learner), None)
    else:
        points = estimated.state_points(trainer, learner, keys[0], effort)

    gradients = jax.lax.map(lambda group: _gradient_and_step(trainer, learner, group), points)
    parts = [_jackknife(_about_gradient, gradients, unbiased="gradient_norm_sq")]
    weights, _ = linear_weights(learner)
    if level == "full" and len(weights) > MAX_DENSE:
        parts.append(Diagnosis(_large_fisher(learner, points, keys[1]), {}))
    elif level == "full":
        fishers = jax.lax.map(lambda group: fisher(learner.policy, group), points)
        if exact.has_exact_critic(trainer, learner, effort):
            moments, largest = exact.moments(trainer, learner)
            moments = take(moments, None)
        else:
            moments, largest = estimated.moments(trainer, learner, keys[2], effort)
        parts += [
            _jackknife(_about_fisher, (fishers, gradients[0])),
            _jackknife(lambda found: _about_critic(trainer, learner, found), moments),
            _jackknife(lambda found: _kappa(learner, *found), (fishers, gradients[0], moments)),
            Diagnosis({"C_phi": largest}, {}),
        ]
    values = {name: value for part in parts for name, value in part.values.items()}
    errors = {name: error for part in parts for name, error in part.standard_errors.items()}
    return Diagnosis(values, {name: x for name, x in errors.items() if name not in VIOLATIONS})


def _jackknife(statistic: Callable[[Any], Values], groups: Tree, unbiased: str = "") -> Diagnosis:
    """`statistic` of the mean over groups. A first axis of 1 marks what is exact."""
    count = max(len(leaf) for leaf in jax.tree.leaves(groups))
    if count == 1:
        return Diagnosis(statistic(take(groups, 0)), {})

    def mean_without(index: jax.Array) -> Values:
        kept = (jnp.arange(count) != index).astype(float)
        return statistic(
            jax.tree.map(
                lambda x: x[0] if len(x) == 1 else jnp.tensordot(kept / kept.sum(), x, 1), groups
            )
        )

    found = jax.lax.map(mean_without, jnp.arange(-1, count))
    values, others = take(found, 0), take(found, slice(1, None))
    if unbiased:  # a squared norm is too large by the estimate's variance
        values[unbiased] += (count - 1) * (values[unbiased] - others[unbiased].mean())
    return Diagnosis(values, {name: jnp.sqrt((count - 1) * x.var(0)) for name, x in others.items()})


def _gradient_and_step(
    trainer: Trainer, learner: Learner, points: StatePoints
) -> tuple[jax.Array, jax.Array]:
    push, pull = weighted_pullback(learner.policy, points)
    w, _ = ravel_pytree(learner.w.advantage)
    return pull(points.action_gradient), w if parts_of(trainer)[0].actor_step.natural else pull(
        push(w)
    )


def _about_gradient(found: tuple[jax.Array, jax.Array]) -> Values:
    gradient, step = found
    cosine = gradient @ step / (jnp.linalg.norm(gradient) * jnp.linalg.norm(step))
    return {"gradient": gradient, "gradient_norm_sq": gradient @ gradient, "cosine": cosine}


def _tolerance() -> float:
    """Below this share of the largest, an eigenvalue cannot be told from rounding."""
    return 10 * float(jnp.finfo(jnp.result_type(float)).eps)


def _flag(condition: jax.Array) -> jax.Array:
    return condition.astype(float)


def _is_singular(spectrum: jax.Array) -> jax.Array:
    return _flag(spectrum.min() <= _tolerance() * spectrum.max())


def _solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """The shortest solution, where a violated assumption leaves many."""
    return jnp.linalg.pinv(matrix, rtol=_tolerance()) @ vector


def _about_spectrum(spectrum: jax.Array) -> Values:
    return {
        "fisher_spectrum": spectrum,
        "lambda_psi": jnp.maximum(spectrum[0], 0),
        "fisher_top": spectrum[-1],
        "fisher_singular": _is_singular(spectrum),
    }


def _about_fisher(found: tuple[jax.Array, jax.Array]) -> Values:
    return _about_spectrum(jnp.linalg.eigvalsh(found[0])) | {"w_compatible": _solve(*found)}


def _large_fisher(learner: Learner, points: StatePoints, key: jax.Array) -> Values:
    pooled = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), points)
    push, pull = weighted_pullback(learner.policy, pooled)
    size = sum(leaf.size for leaf in jax.tree.leaves(learner.policy.theta))
    spectrum = ritz_values(lambda v: pull(push(v)), size, key, min(size, LANCZOS_STEPS))
    return _about_spectrum(spectrum / len(points.obs))


def _fixed_point(learner: Learner, moments: CriticMoments) -> jax.Array:
    return -_solve(moments.A, moments.b) * learner.critic.units.value_scale


def _about_critic(trainer: Trainer, learner: Learner, moments: CriticMoments) -> Values:
    A, D, _ = moments
    fixed_point = _fixed_point(learner, moments)
    singular_values = jnp.linalg.svdvals(A)
    miss = linear_weights(learner)[0] * learner.critic.units.value_scale - fixed_point
    values = {
        "A": A,
        "D": D,
        "w_star": fixed_point,
        "tracking_error": miss @ miss,
        "lambda": -jnp.linalg.eigvalsh((A + A.T) / 2)[-1],
        "lambda_A": singular_values[-1],
        "a_singular": _is_singular(singular_values),
        "d_singular": _is_singular(jnp.linalg.eigvalsh(D)),
    }
    agent = parts_of(trainer)[0]
    if not isinstance(agent, DpgTdc):
        return values | {"td_unstable": _flag(values["lambda"] <= 0)}
    eta = agent.eta
    lifted = jnp.block([[A, -(A + D).T], [eta * A, -eta * D]])
    lambda_tdc = -jnp.linalg.eigvalsh((lifted + lifted.T) / 2)[-1]
    spectrum, vectors = jnp.linalg.eigh(D)
    whiten = vectors * jnp.where(spectrum > _tolerance() * spectrum[-1], spectrum, jnp.inf) ** -0.5
    return values | {
        "lambda_tdc": lambda_tdc,
        "tdc_unstable": _flag(lambda_tdc <= 0),
        "eta_floor": jnp.linalg.eigvalsh(whiten.T @ (A + A.T) @ whiten / 2)[0],
    }


def _kappa(learner: Learner, psi: jax.Array, gradient: jax.Array, moments: CriticMoments) -> Values:
    gap = _fixed_point(learner, moments)[: len(gradient)] - _solve(psi, gradient)
    return {"kappa": jnp.linalg.norm(gap)}


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """The scalars of `diagnose`, for a run's metrics. A standard error ends in _se."""

    level: str
    effort: Effort

    def __call__(self, trainer: Trainer, state: State) -> Values:
        values, errors = diagnose(trainer, state, level=self.level, effort=self.effort)
        named = values | {f"{name}_se": error for name, error in errors.items()}
        return {name: value for name, value in named.items() if value.ndim == 0}

    def peak_bytes(self, state: State, lane_bytes: int) -> int:
        """About what `diagnose` needs. `state` may hold shapes alone."""
        parameters = sum(leaf.size for leaf in jax.tree.leaves(state.policy.theta))
        episodes, actions = (
            self.effort.episodes // estimated.GROUPS,
            state.policy.layout.action_size,
        )
        rollouts = episodes * estimated.STATES_PER_EPISODE * 2 * actions
        matrices = 16 * MAX_DENSE * min(MAX_DENSE, parameters) * estimated.GROUPS
        each = lane_bytes + 4 * self.effort.horizon * actions
        return rollouts * each + matrices + 512 * parameters
