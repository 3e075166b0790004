"""What the trainer asks of a source of batches."""

from typing import Protocol

from jaxtyping import Array, Bool, Int

from dpgjax.core.spaces import Box
from dpgjax.core.transitions import Batch, Probes, Transition
from dpgjax.core.trees import Key, Tree
from dpgjax.envs.interface import Spaces
from dpgjax.models.policies import Explorer


class Source(Protocol):
    """A pytree of its own settings. Iterations come in blocks, between `open` and `close`."""

    @property
    def spaces(self) -> Spaces: ...

    def env_steps(self, iterations: Tree) -> Tree:
        """Simulator steps taken by then, the warm-up included."""

    def warm_up(self, key: Key, bounds: Box) -> tuple[Transition | None, Tree]:
        """Rows that show the scales, and whatever `init` wants to keep of them."""

    def init(self, key: Key, explorer: Explorer, warmed: Tree) -> Tree: ...

    def current(self, state: Tree) -> Transition | None:
        """For a source that steps its envs inside `sample`: where they are now."""
        return None

    def open(
        self, key: Key, state: Tree, explorer: Explorer, due: Bool[Array, ""]
    ) -> tuple[Tree, Transition | None]:
        """The state for `sample`, and any rows stepped now. `due` is false mid-block."""
        return state, None

    def draw(self, key: Key) -> Tree:
        """One iteration's random numbers. They are drawn for a whole block at once."""

    def sample(
        self, draws: Tree, state: Tree, explorer: Explorer, iteration: Int[Array, ""]
    ) -> tuple[Tree, Batch | Probes]: ...

    def close(self, state: Tree) -> Tree:
        return state
