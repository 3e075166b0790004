"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients.

A network's inputs and hidden units are strongly correlated, and Adam scales each weight apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from dpgjax.core.trees import Number, Tree, in_any_run, select

OBSERVE_EVERY, TURN_EVERY, FORGETTING = 10, 100, 0.96
LONGEST_SIDE = 256  # a basis costs the square of its side


class Side(NamedTuple):
    covariance: Float[Array, "n n"]
    basis: Float[Array, "n n"]
    inverse: Float[Array, "n n"]  # the transpose, kept since a CPU multiplies by it faster so


Sides = tuple[Side | None, Side | None]  # of the rows, and of the columns


class SoapState(NamedTuple):
    adam: optax.ScaleByAdamState  # in the bases, one entry for each leaf
    sides: list[Sides]


def _sides(weight: Array) -> Sides:
    def side(size: int) -> Side | None:
        if not 1 < size <= LONGEST_SIDE:
            return None
        identity = jnp.eye(size, dtype=weight.dtype)
        return Side(jnp.zeros_like(identity), identity, identity)

    return (side(weight.shape[0]), side(weight.shape[1])) if weight.ndim == 2 else (None, None)


def _between(left: Array | None, matrix: Array, right: Array | None) -> Array:
    matrix = matrix if left is None else left @ matrix
    return matrix if right is None else matrix @ right


def _observed(gradient: Array, sides: Sides) -> Sides:
    rows, columns = (
        side and side._replace(covariance=FORGETTING * side.covariance + one @ one.T)
        for side, one in zip(sides, (gradient, gradient.T), strict=True)
    )
    return rows, columns


def _turned(mean: Array, square: Array, sides: Sides) -> tuple[Array, Array, Sides]:
    """New bases, with Adam's moments carried over to them."""

    def diagonalising(side: Side) -> Side:
        # Equal eigenvalues would make the basis's derivative NaN.
        unit = jax.lax.stop_gradient(side.covariance / (jnp.trace(side.covariance) + 1e-30))
        basis = jnp.linalg.eigh(unit + 1e-9 * jnp.eye(len(unit), dtype=unit.dtype))[1]
        return Side(side.covariance, basis, basis.T)

    rows, columns = (side and diagonalising(side) for side in sides)
    left = rows.inverse @ sides[0].basis if rows and sides[0] else None
    right = sides[1].inverse @ columns.basis if columns and sides[1] else None
    squared = jax.tree.map(jnp.square, (left, right))
    return _between(left, mean, right), _between(squared[0], square, squared[1]), (rows, columns)


def _when(due: Array, change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    return jax.lax.cond(in_any_run(due), lambda: select(due, change(tree), tree), lambda: tree)


def soap(learning_rate: Number, b1: float = 0.9, b2: float = 0.99) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(b1, b2, eps=0.0, eps_root=1e-16)

    def init(params: Tree) -> SoapState:
        leaves = jax.tree.leaves(params)
        return SoapState(adam.init(leaves), list(map(_sides, leaves)))  # type: ignore[arg-type]

    def turn(state: SoapState) -> SoapState:
        turned = map(_turned, state.adam.mu, state.adam.nu, state.sides, strict=True)  # type: ignore[arg-type]
        mu, nu, sides = map(list, zip(*turned, strict=True))
        return SoapState(state.adam._replace(mu=mu, nu=nu), sides)

    def update(gradients: Tree, state: SoapState, params: Tree = None) -> tuple[Tree, SoapState]:
        leaves, structure = jax.tree.flatten(gradients)
        count, seen = state.adam.count + 1, jax.lax.stop_gradient(leaves)

        def observe(state: SoapState) -> SoapState:
            state = state._replace(sides=list(map(_observed, seen, state.sides, strict=True)))
            return _when(count % TURN_EVERY == 0, turn, state)

        state = _when(count % OBSERVE_EVERY == 0, observe, state)
        rotated = [
            _between(rows and rows.inverse, leaf, columns and columns.basis)
            for leaf, (rows, columns) in zip(leaves, state.sides, strict=True)
        ]
        steps, moments = adam.update(rotated, state.adam)
        steps = [
            _between(rows and rows.basis, -learning_rate * step, columns and columns.inverse)
            for step, (rows, columns) in zip(steps, state.sides, strict=True)  # type: ignore[arg-type]
        ]
        return jax.tree.unflatten(structure, steps), state._replace(adam=moments)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]
