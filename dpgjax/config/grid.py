"""From a sweep to its configurations, and from a root seed to its runs' seeds."""

import functools
import hashlib
import itertools
import math
import random
from collections.abc import Mapping
from typing import Any

from dpgjax.config.defaults import ENDLESS
from dpgjax.config.experiment import RANGE_KEYS, Config
from dpgjax.config.schema import dotted_fields
from dpgjax.errors import InputError

MAX_CONFIGURATIONS = 100_000
MAX_RUNS = 1_000_000
MAX_METRIC_ROWS = 50_000_000
MAX_VALIDATIONS = 1_000_000
NOT_SWEPT = (
    "sweep",
    "seeds",
    "samples",
    "confirm_seeds",
    "tensorboard",
    "checkpoint",
    "distributed",
    "tune",
)


def expand(config: Config) -> list[dict[str, Any]]:
    """The swept keys' values in each configuration. The last key varies fastest."""
    sweep = config.sweep
    for key, axis in sweep.items():
        check_axis(key, axis, config.samples)
    joint = [key for key, axis in sweep.items() if isinstance(axis, dict) and "count" not in axis]
    if config.samples is not None and not joint:
        raise InputError("samples: the sweep has no range without a count to draw them from")
    crossed = {key: axis for key, axis in sweep.items() if key not in joint}
    sizes = [
        len(axis) if isinstance(axis, list) else int(axis["count"]) for axis in crossed.values()
    ]
    _check_size(config, math.prod(sizes) * (config.samples or 1))

    def points(key: str, count: int) -> list[Any]:
        axis = sweep[key]
        return axis if isinstance(axis, list) else _draw(key, axis, count, config.seed)

    axes = [[{key: x} for x in points(key, n)] for key, n in zip(crossed, sizes, strict=True)]
    if joint:
        rows = zip(*(points(key, config.samples or 1) for key in joint), strict=True)
        axes.append([dict(zip(joint, row, strict=True)) for row in rows])
    return [
        {key: value for part in parts for key, value in part.items()}
        for parts in itertools.product(*axes)
    ]


def configure(config: Config, points: list[dict[str, Any]]) -> list[Config]:
    """Each configuration, validated."""
    configs = []
    for params in points:
        try:
            configs.append(config.single(params))
        except InputError as error:
            raise InputError(f"sweep: {error}") from None
    timed = [one for one in configs if one.iterations < ENDLESS]  # the others end by a budget
    counts = [1, *(one.iterations // one.eval.every if one.eval.every else 40 for one in timed)]
    if max(counts) > MAX_VALIDATIONS or sum(counts) * config.seeds > MAX_METRIC_ROWS:
        raise InputError(
            f"eval.every: too many validations. The limit is {MAX_VALIDATIONS:,} in a run "
            f"and {MAX_METRIC_ROWS:,} in a sweep"
        )
    return configs


def check_axis(key: str, axis: Any, samples: int | None, section: str = "sweep") -> None:
    subject = f"{section}.{key}"
    if key.partition(".")[0] in NOT_SWEPT:
        raise InputError(f"{subject}: this key applies to the whole sweep, and cannot be swept")
    if isinstance(axis, list):
        if not axis:
            raise InputError(f"{subject}: the list is empty")
        if len({repr(value) for value in axis}) < len(axis):
            raise InputError(f"{subject}: the list holds a value twice. For repeats, use seeds")
        return
    if not isinstance(axis, Mapping) or axis.keys() - RANGE_KEYS or len({*axis} - {"count"}) != 1:
        raise InputError(
            f"{subject}: {axis!r} should be a list, or a range such as "
            "{log_uniform: [1e-4, 1e-1], count: 8}"
        )
    ends = axis.get("uniform", axis.get("log_uniform"))
    floor = 0 if "log_uniform" in axis else -math.inf
    is_pair = isinstance(ends, list) and [type(end) in (int, float) for end in ends] == [True] * 2
    if not is_pair or not floor < ends[0] < ends[1] < math.inf:
        raise InputError(f"{subject}: {ends!r} should be [low, high], with {floor} < low < high")
    count = axis.get("count", samples)
    if type(count) not in (int, float) or not (count >= 1 and count % 1 == 0):
        raise InputError(f"{subject}: a range needs a whole count of 1 or more, or samples")


def _check_size(config: Config, configurations: int) -> None:
    runs = configurations * config.seeds
    if configurations > MAX_CONFIGURATIONS or runs > MAX_RUNS:
        raise InputError(
            f"{'sweep' if config.sweep else 'seeds'}: this is {runs:,} runs of {configurations:,} "
            f"configurations. The limit is {MAX_RUNS:,} runs of {MAX_CONFIGURATIONS:,}"
        )


@functools.cache
def is_whole(key: str) -> bool:
    field = dotted_fields(Config).get(key)
    return field is not None and "int" in str(field.annotation)


def _draw(key: str, axis: Mapping[str, Any], count: int, seed: int) -> list[Any]:
    rng = random.Random(f"{seed} {key}")
    if "uniform" in axis:
        values = [rng.uniform(*axis["uniform"]) for _ in range(count)]
    else:
        values = [math.exp(rng.uniform(*map(math.log, axis["log_uniform"]))) for _ in range(count)]
    whole = is_whole(key)
    values = [round(value) if whole else float(f"{value:.6g}") for value in values]
    return sorted(set(values)) if "count" in axis else values


def run_seeds(root: int, count: int) -> list[int]:
    """The root, then hashes of it. With root + i, neighbouring roots would share their runs."""
    seeds, index = {root: None}, 0
    while len(seeds) < count:
        index += 1
        digest = hashlib.sha256(f"{root} {index}".encode()).digest()
        seeds[int.from_bytes(digest[:4], "big") >> 1] = None
    return list(seeds)
