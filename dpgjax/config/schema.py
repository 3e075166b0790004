"""The value types and the base class of the settings, and their error messages."""

import contextlib
import re
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WrapValidator
from pydantic.fields import FieldInfo

from dpgjax.errors import InputError, did_you_mean, near


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _let_arrays_through(value: Any, validate: Any) -> Any:
    if not hasattr(value, "shape") or isinstance(value, float):
        return validate(_not_a_flag(value))
    # A tracer has no value to check, and a batch of rates is the caller's to vmap over.
    with contextlib.suppress(TypeError):
        for number in value.ravel().tolist():
            validate(_not_a_flag(number))
    return value


def name_or_code(*names: str) -> AfterValidator:
    """Accepts one of `names`, a `module:attribute` reference or, from Python, the object itself."""

    def check(value: Any) -> Any:
        if isinstance(value, str):
            if value not in names and not re.fullmatch(r"[\w.]+:[\w.]+", value):
                raise ValueError(
                    f"is not a known name or a module:attribute. {did_you_mean(value, names)}"
                )
        elif not (callable(value) or hasattr(value, "init") or (value is None and not names)):
            raise ValueError(f"should be one of {', '.join(names)}, or module:attribute")
        return value

    return AfterValidator(check)


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


class HashableDict(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


TRACED = WrapValidator(_let_arrays_through)
Number = Annotated[float, Field(allow_inf_nan=False)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, lt=1)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Widths = Annotated[
    tuple[Annotated[Count, Field(le=2**16)], ...], BeforeValidator(_as_tuple), Field(max_length=32)
]
Free = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_tuple)]
PerAction = Annotated[tuple[float, ...], BeforeValidator(_as_tuple)]


class Section(pydantic.BaseModel):
    """An immutable group of keys. A field's docstring is its line in `--help`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """A copy with the dotted keys changed: `settings.replace({"actor.lr": lr})`."""
        fields = self.given()
        for dotted, value in changes.items():
            fields = with_key(fields, dotted, value)
        return self.parse(fields)

    def given(self) -> dict[str, Any]:
        """The keys that were set, and not left to their defaults, nested."""
        values = {name: getattr(self, name) for name in self.model_fields_set}
        return {k: v.given() if isinstance(v, Section) else v for k, v in values.items()}

    def lookup(self, dotted: str) -> Any:
        node: Any = self
        for name in dotted.split("."):
            node = getattr(node, name, None)
        return node

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(map(repr, self)))

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Like the constructor, but a bad value is an `InputError` that names its dotted key."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise InputError(_explain(cls, error.errors()[0])) from None


def with_key(values: Any, dotted: str, value: Any) -> dict[str, Any]:
    """`values` with one dotted key set. A mapping is merged into the one that is there."""
    values = values.given() if isinstance(values, Section) else values
    values = dict(values) if isinstance(values, Mapping) else {}
    name, _, rest = dotted.partition(".")
    if rest:
        values[name] = with_key(values.get(name), rest, value)
    elif isinstance(value, Mapping) and value:
        for key, inner in value.items():
            values[name] = with_key(values.get(name), str(key), inner)
    else:
        values[name] = value
    return values


def subsection(field: FieldInfo) -> type[Section] | None:
    """The section that a field holds, if it holds one."""
    for kind in (field.annotation, *get_args(field.annotation)):
        if isinstance(kind, type) and issubclass(kind, Section):
            return kind
    return None


def dotted_fields(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in section.model_fields.items():
        inner = subsection(field)
        fields |= dotted_fields(inner, f"{prefix}{name}.") if inner else {prefix + name: field}
    return fields


def choices(field: FieldInfo) -> list[str]:
    """The names that a field with a fixed set of them accepts."""
    kinds = (field.annotation, *get_args(field.annotation))
    return [name for kind in kinds if get_origin(kind) is Literal for name in get_args(kind)]


def _explain(section: type[Section], problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"] if not isinstance(part, int))
    value, known = problem["input"], dotted_fields(section)
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "extra_forbidden":
        while isinstance(value, Mapping) and value:
            name, value = next(iter(value.items()))
            key += f".{name}"
        last = key.rpartition(".")[2]
        if same := [name for name in known if name.rpartition(".")[2] == last]:
            if near(key, known) in same and "." in key:
                same = [str(near(key, known))]
            return f"{key}: unknown key. Did you mean {' or '.join(same)}?"
        return f"{key}: unknown key. {did_you_mean(key, known)}"
    if problem["type"] == "model_type":
        inner = [name for name in known if name.startswith(f"{key}.")]
        return f"{key}: this is a section. Set its keys, such as {inner[0]}"
    if problem["type"] == "literal_error" and isinstance(value, str):
        names = choices(known[key])
        message += f". {did_you_mean(value, names)}" if near(value, names) else ""
    return f"{key}: {reprlib.repr(value)} {message}" if key else message
