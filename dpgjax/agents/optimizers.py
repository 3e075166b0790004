"""From a direction to new parameters, with any optax optimizer."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import optax
from jaxtyping import Array

from dpgjax.core.trees import Number, Tree, pytree, scaled, static
from dpgjax.core.updates import Params
from dpgjax.plugins import blamed_on


class Rates(NamedTuple):
    """The step sizes in use, which a run's summary lists."""

    actor: Array
    critic: Array
    baseline: Array | None = None


def rescaled(
    rate: Number, *, transformation: optax.GradientTransformation
) -> optax.GradientTransformation:
    """A ready-made transformation brings its own step size, which `rate` then multiplies."""
    return optax.chain(transformation, optax.scale(rate))


@pytree
class Optimizer:
    lr: Number | None  # None leaves plain SGD's step to the agent, which knows the features
    decay: Number | None
    decay_after: Number
    factory: Callable[..., optax.GradientTransformation] = static()
    arguments: tuple[tuple[str, object], ...] = static(default=())

    def _at(self, rate: Number) -> optax.GradientTransformation:
        return self.factory(rate, **dict(self.arguments))

    def init(self, params: Params, key: str) -> Tree:
        with blamed_on(f"{key}.optimizer"):
            transformation = self._at(1.0)
            state = transformation.init(params)
            if self.arguments or self.factory not in (optax.sgd, optax.adam):  # to fail now
                jax.eval_shape(transformation.update, params, state, params)
        return state

    def ascend(
        self, params: Params, direction: Params, state: Tree, rate: Number, iteration: Array
    ) -> tuple[Params, Tree]:
        updates, state = self._at(rate).update(scaled(direction, -1), state, params)
        if self.decay is not None:
            updates = scaled(updates, (1 + iteration / self.decay_after) ** -self.decay)
        return optax.apply_updates(params, updates), state
