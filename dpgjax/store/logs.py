"""Logged transitions from an .npz with D4RL's names, or from a Minari dataset."""

import logging
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.core.spaces import Layout
from dpgjax.core.trees import named_leaves
from dpgjax.errors import InputError, import_extra
from dpgjax.machine import host_memory_bytes
from dpgjax.plugins import blamed_on
from dpgjax.sources.dataset import Transitions

REQUIRED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("next_observations", "timeouts")
MAX_ROWS = 2**31 - 1
LONGEST_TIME_LIMIT = 10_000
logger = logging.getLogger(__name__)


def load_transitions(source: str | os.PathLike[str] | Mapping[str, Any]) -> Transitions:
    """From an .npz file, a Minari dataset's folder, or a dict of arrays with D4RL's names."""
    if isinstance(source, Mapping):
        return _transitions(_columns(source))
    path = Path(source)
    if not path.exists():
        raise InputError(f"data.path: {path} does not exist")
    return _read_minari(path) if path.is_dir() else _read_npz(path)


def checksum(data: Transitions) -> int:
    total = 0
    for array in jax.tree.leaves(data):
        total = zlib.crc32(np.asarray(array).data, total)
    return total


def _check_fits(size: int) -> None:
    if 3 * size > host_memory_bytes():
        raise InputError(
            f"data.path: its arrays take {size / 2**30:,.1f} GiB, and the limit is a third of the "
            f"{host_memory_bytes() / 2**30:,.1f} GiB of free memory"
        )


def _read_npz(path: Path) -> Transitions:
    if not zipfile.is_zipfile(path):
        raise InputError(f"data.path: {path} is not a whole .npz file, or a Minari folder")
    with blamed_on(f"data.path: {path}"), np.load(path, allow_pickle=False) as file:
        wanted = [f"{name}.npy" for name in REQUIRED + OPTIONAL]
        _check_fits(sum(item.file_size for item in file.zip.infolist() if item.filename in wanted))
        return _transitions(_columns(file))


def _read_minari(path: Path) -> Transitions:
    folder = path / "data" if (path / "data").is_dir() else path
    if not (folder / "metadata.json").exists():
        raise InputError(f"data.path: {path} is no Minari dataset, as it has no data/metadata.json")
    minari = import_extra("minari", "minari")
    with blamed_on(f"data.path: {path}"):
        dataset = minari.MinariDataset(folder)
        if not np.issubdtype(dataset.action_space.dtype, np.floating):
            raise InputError("data.path: its actions are discrete. DPG needs continuous ones")
        layout = Layout.of(dataset.observation_space.sample(), dataset.action_space.shape)
        _check_fits(8 * dataset.total_steps * (2 * layout.obs_size + layout.action_size + 1))
        episodes = []
        for episode in dataset.iterate_episodes():
            leaves = named_leaves(episode.observations)
            obs = np.hstack([leaves[name].reshape(len(episode) + 1, -1) for name, _ in layout.obs])
            episodes.append(
                (obs[:-1], episode.actions, episode.rewards, episode.terminations, obs[1:])
            )
        arrays = dict(
            zip(REQUIRED + OPTIONAL, map(np.concatenate, zip(*episodes, strict=True)), strict=False)
        )
    return _transitions(_columns(arrays), layout)


def _columns(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each array checked and converted as it is read, so that no float64 copy is held for long."""
    for name in REQUIRED:
        if name not in arrays:
            raise InputError(f"data.path: the array {name} is missing. It has: {', '.join(arrays)}")
    columns: dict[str, np.ndarray] = {}
    for name in (name for name in REQUIRED + OPTIONAL if name in arrays):
        try:
            columns[name] = _column(name, np.asarray(arrays[name]))
        except ValueError as error:
            is_objects = "pickle" in str(error)
            problem = (
                "it is an object array from row 0, and no pickle is loaded" if is_objects else error
            )
            raise InputError(f"data.path: {name}: {problem}") from None
        rows, expected = len(columns[name]), len(columns["observations"])
        if rows != expected:
            raise InputError(
                f"data.path: {name} has {rows} rows and observations has {expected}, "
                f"so row {min(rows, expected)} is unmatched"
            )
    return columns


def _column(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype} from row 0, not numbers")
    if array.ndim == 0 or array.size == 0 or len(array) > MAX_ROWS:
        raise ValueError(f"its shape is {array.shape}; it should have 1 to {MAX_ROWS:,} rows")
    if name in ("rewards", "terminals", "timeouts"):
        if array.size != len(array):
            raise ValueError(f"its shape is {array.shape}; it should have one number in each row")
        array = array.ravel()
    elif array.ndim == 1:
        array = array[:, None]
    if name in ("terminals", "timeouts"):
        converted, bad, problem = array != 0, (array != 0) & (array != 1), "is neither 0 nor 1"
    else:
        with np.errstate(over="ignore"):
            converted = np.ascontiguousarray(array, jnp.result_type(float))
        bad, problem = ~np.isfinite(converted), "holds a NaN or an infinity"
    if bad.any():
        raise ValueError(f"row {np.unravel_index(bad.argmax(), bad.shape)[0]} {problem}")
    return converted


def _transitions(columns: dict[str, np.ndarray], layout: Layout | None = None) -> Transitions:
    obs, actions, rewards, terminals = (columns.pop(name) for name in REQUIRED)
    next_obs, timeouts = (columns.pop(name, None) for name in OPTIONAL)
    if next_obs is not None and next_obs.shape != obs.shape:
        raise InputError(
            f"data.path: next_observations has shape {next_obs.shape}, observations {obs.shape}"
        )
    layout = layout or Layout.of(obs[0], actions.shape[1:])
    obs, actions = obs.reshape(len(obs), -1), actions.reshape(len(obs), -1)
    if next_obs is None:
        next_obs = np.roll(obs, -1, axis=0)
        spans = _unmarked_timeouts(obs, actions, terminals) if timeouts is None else timeouts.copy()
        spans[-1] = True
    else:
        next_obs, spans = next_obs.reshape(obs.shape), np.zeros(len(obs), bool)
        if timeouts is not None:
            # Envs that reset by themselves put the next episode's start in this place.
            ends = np.flatnonzero(timeouts[:-1])
            spans[ends] = (next_obs[ends] == obs[ends + 1]).all(axis=1)
    keep = ~spans | terminals  # a terminal row's successor is never read
    if not keep.any():
        raise InputError("data.path: no row has a known successor. Add next_observations")
    if not np.ptp(actions, axis=0).any():
        raise InputError("data.path: actions: every row is the same, so no gradient can be learned")
    rows = slice(None) if keep.all() else keep
    arrays = [obs, actions, rewards, next_obs, terminals]
    del obs, actions, next_obs
    # One at a time, so that only one array is ever held twice.
    names = ("obs", "action", "reward", "next_obs", "terminated")
    return Transitions(layout=layout, **{name: jnp.asarray(arrays.pop(0)[rows]) for name in names})


def _unmarked_timeouts(obs: np.ndarray, actions: np.ndarray, terminals: np.ndarray) -> np.ndarray:
    """The ends of episodes cut by a time limit that the log does not mark.

    A reset is a jump that a linear model of the dynamics misses, at a fixed age. Rows are dropped
    by their age alone, so a false alarm costs a little data and biases nothing.
    """
    index = np.arange(len(obs))
    ages = index - np.maximum.accumulate(np.where(np.roll(terminals, 1), index, 0))
    rows = np.flatnonzero(~terminals[: min(len(obs) - 1, 200_000)])
    if len(rows) == 0:
        return np.zeros(len(obs), bool)
    inputs = np.column_stack([obs[rows], actions[rows], np.ones(len(rows))])
    misses = np.abs(obs[rows + 1] - inputs @ np.linalg.lstsq(inputs, obs[rows + 1])[0])
    jumps = (misses / (np.median(misses, axis=0) + 1e-12)).max(axis=1)
    excess = np.bincount(ages[rows], (jumps > np.quantile(jumps, 0.9)) - 0.1)
    counts = np.bincount(ages[rows])
    z_scores = {
        limit: excess[limit - 1 :: limit].sum()
        / np.sqrt(0.09 * counts[limit - 1 :: limit].sum() + 1e-9)
        for limit in range(2, min(LONGEST_TIME_LIMIT, len(counts)) + 1)
    }
    limit = max(z_scores, key=z_scores.__getitem__, default=None)
    if limit is None or z_scores[limit] < 6:
        return np.zeros(len(obs), bool)
    logger.warning("data.path: it marks no timeouts, but its episodes restart every %d rows", limit)
    return ages % limit == limit - 1
