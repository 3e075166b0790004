"""What the trainer asks of an agent."""

from typing import Protocol

from jaxtyping import Array, Float, Int

from dpgjax.core.trees import Key, Tree, replace
from dpgjax.models.policies import Explorer, Policy
from dpgjax.models.scaling import Scaler, Scales, Units


class Agent(Protocol):
    """A `pytree` class of its own settings. Subclass it, and write `init` and `update`.

    The state is a `pytree` class or a named tuple of arrays, with the policy in `policy`.
    """

    def init(self, key: Key, policy: Policy, scales: Scales) -> Tree:
        """The state at iteration 0, around an untrained policy or one from `start.path`."""

    def update(
        self, key: Key, state: Tree, batch: Tree, iteration: Int[Array, ""]
    ) -> tuple[Tree, Float[Array, " rows"]]:
        """The next state, and the batch's TD errors in the env's reward units."""

    def explorer(self, state: Tree) -> Explorer:
        """What the source acts with."""
        return Explorer(state.policy)

    def rescaled(self, state: Tree, scaler: Scaler, units: Units | None) -> Tree:
        """Takes on new scales. A state with a `units` field is given those of the rewards too."""
        follows = {"units": units} if units is not None and hasattr(state, "units") else {}
        return replace(state, policy=replace(state.policy, scaler=scaler), **follows)

    def metrics(self, state: Tree) -> dict[str, Array]:
        """Scalars to record at each validation."""
        return {}
