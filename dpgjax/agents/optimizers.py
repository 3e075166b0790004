"""From a direction to new parameters, with any optax optimizer, and the default step sizes."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dpgjax.config.settings import Optimized, Settings
from dpgjax.core.trees import Tree, scaled
from dpgjax.core.updates import Params, actor_direction
from dpgjax.errors import InputError, did_you_mean
from dpgjax.models.critics import Critic, States
from dpgjax.models.networks import Linear, Model
from dpgjax.models.policies import Policy
from dpgjax.plugins import blamed_on, resolve


class Rates(NamedTuple):
    actor: Any
    advantage: Any
    baseline: Any


# The actor's plain SGD step is its number over the top eigenvalue of the Fisher matrix. The
# critic's are over the features' mean squared norm, which bounds their top eigenvalue also once a
# good policy has narrowed the states to a few: beyond that bound a critic blows up.
SGD_RATES = Rates(actor=0.1, advantage=0.5, baseline=1.0)
NATURAL_RATE = 0.03
ADAPTIVE_RATES = Rates(actor=5e-4, advantage=1e-3, baseline=3e-3)


class Stepper(NamedTuple):
    """One block's optimizer at one step size."""

    spec: Optimized
    key: str
    model: Model | None
    rate: Any = None

    @property
    def choice(self) -> Any:
        choice = self.spec.optimizer
        if choice is None:
            return "sgd" if isinstance(self.model, Linear | None) else "adam"
        is_reference = isinstance(choice, str) and ":" in choice
        return resolve(choice, f"{self.key}.optimizer") if is_reference else choice

    @property
    def is_ready_made(self) -> bool:
        """A GradientTransformation brings its own step size, which `rate` then multiplies."""
        return hasattr(self.choice, "update")

    def _transformation(self) -> optax.GradientTransformation:
        choice = self.choice
        if self.is_ready_made:
            return optax.chain(choice, optax.scale(self.rate))
        factory = _optax_factory(choice, self.key) if isinstance(choice, str) else choice
        return factory(self.rate, **self.spec.optimizer_args)

    def init(self, params: Params) -> Tree:
        with blamed_on(f"{self.key}.optimizer"):
            transformation = self._transformation()
            state = transformation.init(params)
            if self.spec.optimizer is not None or self.spec.optimizer_args:
                jax.eval_shape(transformation.update, params, state, params)
        return state

    def ascend(
        self, params: Params, direction: Params, state: Tree, iteration: jax.Array
    ) -> tuple[Params, Tree]:
        updates, state = self._transformation().update(scaled(direction, -1), state, params)
        if self.spec.decay is not None:
            updates = scaled(updates, (1 + iteration / self.spec.decay_after) ** -self.spec.decay)
        return optax.apply_updates(params, updates), state


def _optax_factory(name: str, key: str) -> Any:
    def takes_a_rate(candidate: Any) -> bool:
        return inspect.isfunction(candidate) and candidate.__code__.co_varnames[:1] == (
            "learning_rate",
        )

    if not takes_a_rate(getattr(optax, name, None)):
        known = [other for other, value in vars(optax).items() if takes_a_rate(value)]
        raise InputError(f"{key}.optimizer: optax has no {name!r}. {did_you_mean(name, known)}")
    return getattr(optax, name)


def steppers(
    settings: Settings, policy: Policy, critic: Critic, rates: Rates
) -> tuple[Stepper, Stepper, Stepper]:
    return (
        Stepper(settings.actor, "actor", policy.model, rates.actor),
        Stepper(settings.critic, "critic", policy.model, rates.advantage),
        Stepper(settings.critic, "critic", critic.baseline, rates.baseline),
    )


def choose_rates(settings: Settings, policy: Policy, critic: Critic, visited: jax.Array) -> Rates:
    """The settings' step sizes, with defaults for those left unset."""
    given = Rates(settings.actor.lr, settings.critic.lr, settings.critic.baseline_lr)
    states = critic.encode(policy, visited[:: max(1, len(visited) // 512)])
    norms = (1, 1) if settings.critic.normalize else feature_norms(settings, policy, critic, states)

    def actor_sgd() -> Any:
        if settings.actor.natural:
            return NATURAL_RATE
        return SGD_RATES.actor / _top_fisher_eigenvalue(policy, states.code)

    sgd = (
        actor_sgd,
        lambda: SGD_RATES.advantage / norms[0],
        lambda: SGD_RATES.baseline / norms[1],
    )

    def rate(stepper: Stepper, sgd: Callable[[], Any], adaptive: float) -> Any:
        if stepper.rate is not None:
            return stepper.rate
        if stepper.is_ready_made:
            return 1.0
        return sgd() if stepper.choice in ("sgd", optax.sgd) else adaptive

    chosen = map(rate, steppers(settings, policy, critic, given), sgd, ADAPTIVE_RATES)
    return Rates(*(jnp.asarray(value, float) for value in chosen))


def _top_fisher_eigenvalue(policy: Policy, codes: jax.Array) -> jax.Array:
    def power_step(vector: Params, _: None) -> tuple[Params, jax.Array]:
        image = actor_direction(policy.output, policy.theta, vector, codes)
        size = jnp.maximum(optax.tree.norm(image), 1e-6)
        return scaled(image, 1 / size), size

    return jax.lax.scan(power_step, optax.tree.ones_like(policy.theta), length=8)[1][-1]


def feature_norms(
    settings: Settings, policy: Policy, critic: Critic, states: States, z: jax.Array | None = None
) -> tuple[Any, Any]:
    """The mean squared norms of w's features, and of those of V and the curvature together.

    `z` is a - μ(s) over its typical size, [probes, M, m]. By default it is a standard normal.
    """
    second: Any = 1 if z is None else jnp.mean(z**2, axis=-1)
    fourth = 3 if z is None else second**2
    baseline_codes = states.code if states.baseline_code is None else states.baseline_code
    baseline = _square_norms(critic.baseline, baseline_codes)
    curved = {"none": 0, "constant": 1, "state": 1 + baseline}[settings.curvature]
    advantage = second * _square_norms(policy.model, states.code)
    return jnp.maximum(jnp.mean(advantage), 1), jnp.maximum(jnp.mean(baseline + fourth * curved), 1)


def _square_norms(model: Model | None, codes: jax.Array) -> Any:
    """About |∇f|² at each state, for one output f of the model."""
    if jnp.issubdtype(codes.dtype, jnp.integer):
        return 1.0
    hidden = 0 if isinstance(model, Linear | None) else sum(getattr(model, "hidden", (64,)))
    return jnp.sum(codes**2, axis=-1) + hidden
