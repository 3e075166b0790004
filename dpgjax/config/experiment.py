"""A whole experiment's config: the training settings, and the env, seeds, sweep and outputs."""

import datetime
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, Field

from dpgjax.config import defaults
from dpgjax.config.schema import (
    Count,
    Free,
    Names,
    NonNegative,
    Positive,
    Section,
    Seed,
    Whole,
    with_key,
)
from dpgjax.config.settings import Settings
from dpgjax.config.yaml_text import parse_yaml, read_yaml
from dpgjax.errors import InputError, did_you_mean
from dpgjax.plugins import LIVE

type ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Settings | None
type Overrides = Mapping[str, Any] | Sequence[str]

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
NEW_ALGORITHMS = {"sweep.algorithm", "tune.algorithms"}
RANGE_KEYS = {"uniform", "log_uniform", "count"}


def _name_or_env(value: Any) -> Any:
    if isinstance(value, int | float | list | dict):
        raise ValueError("should be a name")
    return value


class EnvConfig(Section):
    name: Annotated[Any, AfterValidator(_name_or_env)] = None
    """A gymnax or Gymnasium id, a built-in, envpool/ID, playground/Name, or module:factory."""
    params: Free = Field(default_factory=dict)
    """Fields of the env's params, or arguments of a host env, as env.params.NAME."""
    timeout_s: Positive = 60.0
    """A host env that takes longer than this for one step counts as hung."""


class CheckpointConfig(Section):
    every_s: NonNegative = 60.0
    """Seconds between checkpoints. One is also written at the end, and on SIGINT or SIGTERM."""


class TuneConfig(Section):
    goal: Literal["return", "time"] = "return"
    """For tune: the best return, or the least time to reach and hold stop.return."""
    algorithms: Names = ()
    """For tune: those to try. Auto: algorithm if it is set, else replay-dpg and noidpg-td."""
    space: Annotated[Free, AfterValidator(lambda axes: flatten(axes, RANGE_KEYS))] = Field(
        default_factory=dict
    )
    """For tune: dotted key to a list or a range, as in sweep, or to null to leave it alone."""
    method: Literal["tpe", "random"] = "tpe"
    """For tune: Optuna's TPE, with poor trials stopped early, or a plain random search."""


class DistributedConfig(Section):
    slurm: bool = False
    """Join all the tasks of this srun step into one job, in place of the next three keys."""
    coordinator: str | None = None
    """host:port of process 0."""
    processes: Count | None = None
    """How many processes there are."""
    process_id: Annotated[Whole, Field(ge=0)] | None = None
    """Which one this is."""


class Config(Settings):
    env: EnvConfig = EnvConfig()
    seed: Seed = 0
    """The root seed."""
    seeds: Count = 1
    """How many independent runs of each configuration."""
    sweep: Free = Field(default_factory=dict)
    """Dotted key to a list, or to {uniform | log_uniform: [low, high], count: n}."""
    samples: Count | None = None
    """How many points to draw jointly from the sweep's ranges that have no count."""
    confirm_seeds: Annotated[Whole, Field(ge=0, le=4096)] | None = None
    """Fresh seeds on which a sweep's winner is run again. Auto: seeds, and at least 3."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard."""
    tune: TuneConfig = TuneConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    distributed: DistributedConfig = DistributedConfig()

    @pydantic.field_validator("sweep")
    @classmethod
    def _dotted_axes(cls, sweep: dict[str, Any]) -> dict[str, Any]:
        if plain(sweep) != plain(sweep, keep_objects=True):
            raise ValueError("should hold no live object. Name code as module:attribute")
        return flatten(sweep, stop_at=RANGE_KEYS - {"count"})

    @pydantic.model_validator(mode="after")
    def _has_a_source(self) -> Self:
        logged = self.data.path is not None
        if self.env.name is None and not logged and not {"env.name", "data.path"} & {*self.sweep}:
            raise ValueError("env.name: required. Try env.name=Pendulum-v1, or --config pendulum")
        if self.env.name is None and self.env.params and "env.name" not in self.sweep:
            raise ValueError("env.params: there is no env.name for them to apply to")
        return self

    @property
    def settings(self) -> Settings:
        given = self.given() | ({"algorithm": self.algorithm} if self.sweep else {})
        return Settings.parse({key: given[key] for key in given if key in Settings.model_fields})

    def as_plain(self) -> dict[str, Any]:
        """Only dicts, lists and scalars, with the env first and every default written out."""
        values = plain({"env": self.env, **dict(self), "distributed": DistributedConfig()})
        if not self.sweep.keys() & defaults.DECISIVE:
            return values
        given = flatten(plain(self.given()))  # the rest differ from one configuration to the next
        is_open = "algorithm" in self.sweep
        return defaults.without(
            values, defaults.VARYING - given.keys() - (set() if is_open else {"algorithm"})
        )

    def single(self, params: Mapping[str, Any], axes: Mapping[str, Any] | None = None) -> Self:
        """One configuration of the sweep, or a smaller sweep over `axes`."""
        samples = (
            self.samples
            if any("count" not in x and isinstance(x, dict) for x in (axes or {}).values())
            else None
        )
        values = self.given() | {
            "algorithm": self.algorithm,
            "sweep": dict(axes or {}),
            "samples": samples,
        }
        for key, value in params.items():
            values = with_key(values, key, value)
        return self.parse(values)


def plain(value: Any, keep_objects: bool = False) -> Any:
    """Dicts, lists and scalars. A live object is recorded by its class alone."""
    if isinstance(value, Mapping | Section):
        return {name: plain(item, keep_objects) for name, item in dict(value).items()}
    if isinstance(value, list | tuple | range) and not hasattr(value, "_fields"):
        return [plain(item, keep_objects) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, bool | int | float | str) or keep_objects:
        return value
    if isinstance(value, datetime.date):  # as YAML reads 2024-01-01
        return str(value)
    return LIVE + re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))


def flatten(tree: Mapping[str, Any], stop_at: set[str] | None = None) -> dict[str, Any]:
    """Nested mappings as dotted keys. A mapping that has a key of `stop_at` stays whole."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and value and not (stop_at or set()) & value.keys():
            inner = {f"{name}.{key}": item for key, item in flatten(value, stop_at).items()}
        else:
            inner = {str(name): value}
        for key in flat.keys() & inner.keys():
            raise InputError(f"{key}: duplicate key, once dotted and once nested")
        flat |= inner
    return flat


def shipped_names() -> list[str]:
    paths = SHIPPED.rglob("*.yaml")
    return sorted(path.relative_to(SHIPPED).with_suffix("").as_posix() for path in paths)


def read_source(source: ConfigSource) -> dict[str, Any]:
    source = source.given() if isinstance(source, Settings) else source
    if source is None or isinstance(source, Mapping):
        return plain(source or {}, keep_objects=True)
    path = Path(source).expanduser()
    if not path.exists() or path.is_dir():
        name = Path(source).as_posix().removeprefix("configs/").removesuffix(".yaml")
        if name not in shipped_names():
            hint = did_you_mean(name, shipped_names())
            raise InputError(f"--config: {source} is no file and no shipped config. {hint}")
        path = SHIPPED / f"{name}.yaml"
    values = read_yaml(path)
    if not isinstance(values, Mapping | None):
        raise InputError(f"{path}: a config is a mapping, with lines such as 'gamma: 0.99'")
    return plain(values or {})


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return plain(overrides, keep_objects=True)
    parsed = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip() or not text.strip():
            raise InputError(f"{override}: an override is key=value, such as actor.lr=3e-4")
        parsed[key.strip()] = plain(parse_yaml(text, key))
    return parsed


def _loosened(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config spells out its defaults. They give way to a new algorithm or length."""
    flat, algorithm = flatten(values), values.get("algorithm")
    if not flat.keys() >= {"confirm_seeds", "distributed.process_id", "algorithm"}:
        return values
    keys = set()
    if changes.get("algorithm", algorithm) != algorithm or changes.keys() & NEW_ALGORITHMS:
        keys = defaults.VARYING - {"algorithm"}
    if changes.keys() & {"iterations", "stop.env_steps", "stop.seconds"}:
        keys |= {"iterations", "stop.when_level"}
    bare = {"algorithm": algorithm, "data": {"path": flat.get("data.path")}}
    if flat.get("probes", "none") != "none" and algorithm in defaults.COMPATIBLE:
        bare["probes"] = flat["probes"]
    usual = flatten(plain(Settings.parse(bare))) if keys else {}
    filled = {key for key in keys if flat.get(key) in (usual.get(key), defaults.ENDLESS)}
    filled |= {key for key in keys if flat.get(key) == defaults.WIDE.get(key)}
    return defaults.without(values, filled | keys & {"stop.when_level"})


def load_config(source: ConfigSource, overrides: Overrides = ()) -> Config:
    values: dict[str, Any] = {}
    for key, value in flatten(read_source(source)).items():
        values = with_key(values, key, value)
    changes = flatten_each(parse_overrides(overrides))
    values = _loosened(values, changes)
    for key, value in changes.items():
        # A key that is set outright is no longer swept, unless these overrides sweep it too.
        if isinstance(values.get("sweep"), Mapping) and f"sweep.{key}" not in changes:
            axes = flatten(values["sweep"])
            values["sweep"] = {}
            for axis, points in axes.items():
                if axis != key and not axis.startswith(f"{key}."):
                    values["sweep"] = with_key(values["sweep"], axis, points)
        values = with_key(values, key, value)
    return Config.parse(values)


def flatten_each(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys, of which the last one given wins."""
    return {k: v for key, value in overrides.items() for k, v in flatten({key: value}).items()}
