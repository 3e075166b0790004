"""What a chain follows. Each gives actions [M, m] in unit coordinates."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dpgjax.core.trees import Key, Number, Tree, pytree, static
from dpgjax.errors import InputError
from dpgjax.models.policies import Policy
from dpgjax.plugins import blamed_on


class Situation(NamedTuple):
    policy: Policy
    obs: Float[Array, "M n"]
    means: Float[Array, "M m"]
    exploration: Float[Array, "M m"]  # the policy's own noise
    normal: Float[Array, "M m"]
    keys: Tree = None


class Behavior(Protocol):
    def __call__(self, now: Situation) -> Float[Array, "M m"]: ...

    def spread(self, noise: Float[Array, " m"]) -> Float[Array, " m"]:
        """The typical size of a - μ(s)."""
        return jnp.ones_like(noise)


@pytree
class Noisy(Behavior):
    def __call__(self, now: Situation) -> Array:
        return now.means + now.exploration

    def spread(self, noise: Array) -> Array:
        return noise


@pytree
class Greedy(Behavior):
    def __call__(self, now: Situation) -> Array:
        return now.means


@pytree
class Gaussian(Behavior):
    mean: Number
    std: Number

    def __call__(self, now: Situation) -> Array:
        return self.mean + self.std * now.normal

    def spread(self, noise: Array) -> Array:
        return self.std * jnp.ones_like(noise)


@pytree
class Uniform(Behavior):
    def __call__(self, now: Situation) -> Array:
        return jax.lax.erf(now.normal / 2**0.5)


@pytree
class OwnBehavior(Behavior):
    function: Callable[[Key, Tree], Array] = static()

    def __call__(self, now: Situation) -> Array:
        layout = now.policy.layout
        with blamed_on("behavior.kind"):
            actions = jax.vmap(lambda *args: jnp.asarray(self.function(*args)))(
                now.keys, layout.unflatten(now.obs)
            )
        if actions.size != now.means.size:
            raise InputError(
                f"behavior.kind: it gives shape {actions.shape[1:]}, "
                f"but actions have shape {layout.action}"
            )
        return now.policy.bounds.to_unit(actions.reshape(now.means.shape))
