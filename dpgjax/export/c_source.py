"""A traced JAX function as straight-line C99. Whatever needs no input is computed here, once."""

import collections
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import numpy as np

from dpgjax.errors import InputError

ELEMENTWISE = {
    "add": "({} + {})", "add_any": "({} + {})", "sub": "({} - {})", "mul": "({} * {})",
    "div": "({} / {})", "neg": "(-{})", "max": "greater({}, {})", "min": "lesser({}, {})",
    "lt": "({} < {})", "le": "({} <= {})", "gt": "({} > {})", "ge": "({} >= {})",
    "eq": "({} == {})", "ne": "({} != {})", "and": "({} && {})", "or": "({} || {})", "not": "(!{})",
    "select_n": "({0} ? {2} : {1})", "clamp": "lesser(greater({1}, {0}), {2})",
    "abs": "fabsf({})", "pow": "powf({}, {})", "rsqrt": "(1.0f / sqrtf({}))",
    "square": "square({})", "logistic": "(1.0f / (1.0f + expf(-{})))",
    "copy": "{}", "copy_p": "{}", "stop_gradient": "{}",
    **{name: name + "f({})" for name in ("tanh", "exp", "expm1", "log", "log1p", "sin", "cos")},
    **{name: name + "f({})" for name in ("sqrt", "erf", "erfc", "floor")},
}  # fmt: skip
MOVES = {"broadcast_in_dim", "reshape", "squeeze", "expand_dims", "slice", "transpose", "rev"}
CALLS = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "checkpoint": "jaxpr",
}
HELPERS = """\
static inline float square(float a) { return a * a; }
/* Unlike fmaxf and fminf, these pass a NaN on, so that a failed sensor is not hidden. */
static inline float greater(float a, float b) { return a > b || a != a ? a : b; }
static inline float lesser(float a, float b) { return a < b || a != a ? a : b; }
"""


class Lazy(NamedTuple):
    """An array whose entry at a flat index is a C expression, so that loops fuse."""

    shape: tuple[int, ...]
    dtype: Any
    at: Callable[[str], str]
    is_stored: bool = False


Value = Lazy | np.ndarray


def _type(dtype: Any) -> str:
    return "float" if np.issubdtype(dtype, np.floating) else "long"


def _literal(value: Any) -> str:
    if not isinstance(value, np.floating):
        return f"({int(value)})" if value < 0 else str(int(value))
    text = (
        "NAN"
        if np.isnan(value)
        else "INFINITY"
        if np.isinf(value)
        else f"{np.float32(abs(value))!s}f"
    )
    return f"(-{text})" if value < 0 else text


class Writer:
    def __init__(self) -> None:
        self.tables: dict[str, str] = {}  # from a declaration's tail to its name
        self.lines: list[str] = []
        self._names = (f"v{number}" for number in itertools.count())

    def read(self, value: Value) -> Callable[[str], str]:
        if isinstance(value, Lazy):
            return value.at
        flat = np.ravel(value)
        if (flat == flat[0]).all():
            return lambda index: _literal(flat[0])
        entries = [_literal(entry) for entry in flat]
        rows = ",\n    ".join(", ".join(entries[i : i + 6]) for i in range(0, len(entries), 6))
        tail = f"{_type(flat.dtype)} {{}}[{len(flat)}] = {{{{\n    {rows}\n}}}};"
        name = self.tables.setdefault(tail, f"table{len(self.tables)}")
        return lambda index: f"{name}[{index}]"

    def _places(self, places: np.ndarray) -> Callable[[str], str]:
        """Indices as arithmetic where they step evenly along each axis, and else as a table."""
        origin, terms, inner = int(places.flat[0]), [], places.size
        rebuilt = np.full(places.shape, origin)
        for axis, size in enumerate(places.shape):
            inner //= size
            if size > 1 and (stride := int(places.flat[inner]) - origin):
                rebuilt += stride * np.indices(places.shape, sparse=True)[axis]
                term = (
                    "({0})"
                    + f" / {inner}" * (inner > 1)
                    + f" % {size}" * (inner * size < places.size)
                )
                terms.append(term + f" * {stride}" * (stride != 1))
        if not np.array_equal(rebuilt, places):
            return self.read(places)
        return " + ".join([*terms, *[str(origin)] * bool(origin or not terms)]).format

    def assign(self, target: str, places: np.ndarray, value: Value) -> None:
        if places.size:
            self.lines.append(
                f"for (i = 0; i < {places.size}; i++) {target}[{self._places(places)('i')}] = "
                f"{self.read(value)('i')};"
            )

    def _declare(self, shape: tuple[int, ...], dtype: Any) -> tuple[str, Lazy]:
        name = next(self._names)
        self.lines.append(f"{_type(dtype)} {name}[{math.prod(shape)}];")
        return name, Lazy(shape, dtype, lambda index: f"{name}[{index}]", True)

    def stored(self, value: Value) -> Value:
        if not isinstance(value, Lazy) or value.is_stored:
            return value
        name, result = self._declare(value.shape, value.dtype)
        self.assign(name, _indices(value.shape), value)
        return result

    def _moved(self, value: Value, places: np.ndarray) -> Lazy:
        """Entry i of the result is entry places[i] of `value`."""
        value = self.stored(value) if places.size > math.prod(value.shape) else value
        read, place = self.read(value), self._places(places)
        return Lazy(
            places.shape,
            value.dtype,
            lambda index: read(place(index)),
            getattr(value, "is_stored", True),
        )

    def _summed(self, out: Any, factors: Sequence[Lazy]) -> Lazy:
        """The factors are [*out.shape, terms]."""
        (name, result), terms = self._declare(out.shape, out.dtype), factors[0].shape[-1]
        product = " * ".join(factor.at(f"i * {terms} + k") for factor in factors)
        self.lines += [
            f"for (i = 0; i < {out.size}; i++) {{",
            f"    {_type(out.dtype)} sum = 0;",
            f"    for (long k = 0; k < {terms}; k++) sum += {product};",
            f"    {name}[i] = sum;",
            "}",
        ]
        return result

    def run(self, jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Value]) -> list[Value]:
        values = dict(
            zip(
                jaxpr.constvars + jaxpr.invars,
                [*map(np.asarray, constants), *arguments],
                strict=True,
            )
        )

        def find(atom: Any) -> Value:
            return (
                np.asarray(atom.val, getattr(atom.aval, "dtype", None))
                if isinstance(atom, core.Literal)
                else values[atom]
            )

        # From the end, so that what nothing reads is left out: -Wall refuses an unused array.
        uses = collections.Counter(
            atom for atom in jaxpr.outvars if not isinstance(atom, core.Literal)
        )
        needed = []
        for equation in reversed(jaxpr.eqns):
            if any(uses[variable] for variable in equation.outvars):
                needed.append(equation)
                uses.update(atom for atom in equation.invars if not isinstance(atom, core.Literal))
        for equation in reversed(needed):
            results = self._equation(equation, [find(atom) for atom in equation.invars])
            for variable, value in zip(equation.outvars, results, strict=True):
                values[variable] = self.stored(value) if uses[variable] > 1 else value
        return [find(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: Any, inputs: list[Value]) -> Sequence[Value]:
        name, params, out = equation.primitive.name, equation.params, equation.outvars[0].aval

        def evaluate(*arrays: Any) -> Any:
            return jax.tree.map(np.asarray, equation.primitive.bind(*arrays, **params))

        if name in CALLS:
            inner = params[CALLS[name]]
            return self.run(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs)
        if out.size == 0 and len(equation.outvars) == 1:
            return [np.zeros(out.shape, out.dtype)]
        if not any(isinstance(value, Lazy) for value in inputs):
            return jax.tree.leaves(evaluate(*inputs))
        if name in MOVES or name == "split":
            return [
                self._moved(inputs[0], x)
                for x in jax.tree.leaves(evaluate(_indices(inputs[0].shape)))
            ]
        if name in ("concatenate", "stack"):
            ends = np.cumsum([0, *(math.prod(value.shape) for value in inputs)])
            origins = evaluate(
                *(np.int32(end) + _indices(x.shape) for x, end in zip(inputs, ends, strict=False))
            )
            (target, result), places = (
                self._declare(out.shape, out.dtype),
                np.argsort(origins, None),
            )
            for value, start, end in zip(inputs, ends, ends[1:], strict=False):
                self.assign(target, places[start:end].reshape(value.shape), value)
            return [result]
        if name == "reduce_sum":
            places = np.moveaxis(
                _indices(inputs[0].shape), params["axes"], range(-len(params["axes"]), 0)
            )
            return [self._summed(out, [self._moved(inputs[0], places.reshape(*out.shape, -1))])]
        if name == "dot_general":
            return [self._product(out, inputs, params["dimension_numbers"])]
        if name == "gather":
            return [
                self._gathered(out, inputs, params["dimension_numbers"].start_index_map, evaluate)
            ]
        template = {
            "convert_element_type": "({} != 0)"
            if out.dtype == bool
            else f"(({_type(out.dtype)}) {{}})",
            "integer_pow": "square({})"
            if params.get("y") == 2
            else f"powf({{}}, {params.get('y')}.0f)",
        }.get(name, ELEMENTWISE.get(name))
        if template is None or (name == "select_n" and len(inputs) != 3):
            raise InputError(
                f"--out: the C export does not know JAX's {name}. Export as ONNX or .jax"
            )
        parts = [
            self.read(x)
            if x.shape == out.shape
            else self._moved(x, np.broadcast_to(_indices(x.shape), out.shape)).at
            for x in inputs
        ]
        return [
            Lazy(out.shape, out.dtype, lambda index: template.format(*(x(index) for x in parts)))
        ]

    def _product(self, out: Any, inputs: list[Value], numbers: Any) -> Lazy:
        places = []
        for side, (value, summed, batch) in enumerate(zip(inputs, *numbers, strict=True)):
            free = [axis for axis in range(len(value.shape)) if axis not in (*summed, *batch)]
            sizes = [
                math.prod(value.shape[axis] for axis in axes) for axes in (batch, free, summed)
            ]
            ordered = _indices(value.shape).transpose(*batch, *free, *summed).reshape(sizes)
            places.append(np.expand_dims(ordered, 2 - side))
        return self._summed(
            out, list(map(self._moved, inputs, np.broadcast_arrays(*places), strict=True))
        )

    def _gathered(
        self, out: Any, inputs: list[Value], axes: Sequence[int], evaluate: Callable[..., Any]
    ) -> Lazy:
        table, rows = map(self.stored, inputs)
        everything = _indices(table.shape)
        if not isinstance(rows, Lazy):
            return self._moved(table, evaluate(everything, rows))
        if len(axes) != 1 or math.prod(rows.shape) > table.shape[axes[0]]:
            raise InputError(
                "--out: the C export does not know this kind of indexing. Export as ONNX"
            )
        stride, first = (
            math.prod(table.shape[axes[0] + 1 :]),
            evaluate(everything, np.zeros(rows.shape, np.int32)),
        )
        row = self._moved(rows, (evaluate(everything, _indices(rows.shape)) - first) // stride).at
        read, base, size = self.read(table), self._places(first), table.shape[axes[0]]
        # The remainder keeps the index that a NaN gives inside the table.
        return Lazy(
            out.shape,
            out.dtype,
            lambda i: read(f"{base(i)} + {stride} * ((unsigned long) {row(i)} % {size})"),
        )


def _indices(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def translate(
    function: Callable[..., Sequence[jax.Array]], inputs: dict[str, int], outputs: Sequence[str]
) -> tuple[str, str]:
    """(declarations, a function's body). Inputs and outputs are vectors that may overlap."""
    traced = jax.make_jaxpr(function)(*(np.zeros(size, np.float32) for size in inputs.values()))
    writer = Writer()
    arguments = [
        Lazy((size,), np.float32, f"{name}[{{}}]".format, True) for name, size in inputs.items()
    ]
    results = writer.run(traced.jaxpr, traced.consts, arguments)
    results = [
        writer.stored(x._replace(is_stored=False)) if isinstance(x, Lazy) and x.shape[0] else x
        for x in results
    ]
    for name, value in zip(outputs, results, strict=True):
        writer.assign(name, _indices(value.shape), value)
    body = "\n".join(f"    {line}" for line in ["long i;", *writer.lines])
    used = body + "".join(writer.tables)
    tables = [
        f"static const {tail.format(name)}\n"
        for tail, name in writer.tables.items()
        if f"{name}[" in used
    ]
    return "\n".join([HELPERS, *tables]), body
