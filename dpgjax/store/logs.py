"""Logged transitions from an .npz or HDF5 file, a dict of arrays, or a Minari dataset."""

import contextlib
import logging
import math
import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.config.sections import Data
from dpgjax.core.spaces import Layout
from dpgjax.core.trees import named_leaves
from dpgjax.errors import import_extra
from dpgjax.machine import host_memory_bytes
from dpgjax.plugins import blamed_on
from dpgjax.sources.dataset import Notes, Transitions
from dpgjax.store.episodes import Columns, in_lanes, refuse, successors, with_terminals

SPELLINGS = {
    "observations": "obs|observation|obses|state",
    "actions": "action|act",
    "rewards": "reward|rew",
    "next_observations": "next(obs|observation|state)|(obs|observation|state)s?next|obs2|newobs",
    "terminals": "terminal|terminated|termination",
    "timeouts": "timeout|truncated|truncation",
    "dones": "done",
    "lanes": "lane|envid|envindex|env",
    "episodes": "episode|episodeid|episodeindex|trajectoryid|trajid",
}
FLAGS, LABELS = ("terminals", "timeouts", "dones"), ("lanes", "episodes")
MAX_ROWS = 2**31 - 1
Shapes = Mapping[str, tuple[int, ...]]
logger = logging.getLogger(__name__)


def load_transitions(
    source: str | os.PathLike[str] | Mapping[str, Any],
    columns: Data | Mapping[str, Any] | None = None,
) -> Transitions:
    """From a file, a Minari dataset's folder or id, or a dict of arrays.

    For a CSV or Parquet file, `columns` holds the keys of the config's `data` section.
    """
    if isinstance(source, Mapping):
        data = _from_arrays(_flat(source))
    else:
        data = _from_path(
            Path(source), columns if isinstance(columns, Data) else Data.parse(columns or {})
        )
    for note in data.notes:
        logger.warning("%s", note)
    return data


def checksum(data: Transitions) -> int:
    total = 0
    for array in jax.tree.leaves(data):
        total = zlib.crc32(np.asarray(array).data, total)
    return total


def check_fits(numbers: int) -> None:
    size = numbers * jnp.result_type(float).itemsize
    if 3 * size > host_memory_bytes():
        refuse(
            f"as {jnp.result_type(float)} its arrays take {size / 2**30:,.1f} GiB, and the limit "
            f"is a third of the {host_memory_bytes() / 2**30:,.1f} GiB of free memory"
        )


def _flat(group: Mapping[str, Any]) -> dict[str, Any]:
    """Nested groups, as of a dict observation, by dotted name."""
    flat: dict[str, Any] = {}
    for name, item in group.items():
        inner = _flat(item) if isinstance(item, Mapping) else {"": item}
        flat |= {f"{name}.{key}".rstrip("."): array for key, array in inner.items()}
    return flat


def _from_path(path: Path, spec: Data) -> Transitions:
    path = path.expanduser()
    if not path.exists():
        home = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
        if not (home / path).is_dir():
            refuse(f"{path} does not exist, and is no Minari dataset in {home}")
        path = home / path
    with blamed_on(f"data.path: {path}"):
        if path.is_dir():
            return _read_minari(path)
        if path.suffix.lower() in (".csv", ".tsv", ".txt", ".parquet"):
            from dpgjax.store.tables import read_table  # pandas is slow to import

            return read_table(path, spec)
        if path.suffix.lower() in (".hdf5", ".h5"):
            with import_extra("h5py", "minari").File(path) as file:
                return _from_arrays(_flat(file))
        if not zipfile.is_zipfile(path):
            refuse(
                f"{path} is not a whole .npz file, an .hdf5, .csv or .parquet file, or a "
                "Minari folder"
            )
        with np.load(path, allow_pickle=False) as file:
            return _from_arrays(file, {name: _npy_shape(file.zip, name) for name in file})


def _npy_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """From the header alone: a compressed file says little of the memory that it will take."""
    npy = np.lib.format
    with contextlib.suppress(KeyError), archive.open(f"{name}.npy") as file:
        is_first = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)[0]
    return ()


def _read_minari(path: Path) -> Transitions:
    folder = path / "data" if (path / "data").is_dir() else path
    if not (folder / "metadata.json").exists():
        refuse(f"{path} is no Minari dataset, as it has no data/metadata.json")
    dataset = import_extra("minari", "minari").MinariDataset(folder)
    if not np.issubdtype(dataset.action_space.dtype, np.floating):
        refuse("its actions are discrete. DPG needs continuous ones")
    layout = Layout.of(dataset.observation_space.sample(), dataset.action_space.shape)
    check_fits(2 * dataset.total_steps * (2 * layout.obs_size + layout.action_size + 1))
    episodes = []
    for episode in dataset.iterate_episodes():
        leaves = named_leaves(episode.observations)
        obs = np.hstack([leaves[name].reshape(len(episode) + 1, -1) for name, _ in layout.obs])
        episodes.append((obs[:-1], episode.actions, episode.rewards, obs[1:], episode.terminations))
    arrays = zip(SPELLINGS, map(np.concatenate, zip(*episodes, strict=True)), strict=False)
    columns = {name: checked_column(name, name, array) for name, array in arrays}
    return as_transitions(columns, columns.pop("next_observations"), layout, [])


def _roles(names: list[str]) -> dict[str, dict[str, str]]:
    """For each role, the arrays that fill it, by entry. A plain array is the entry ""."""
    roles: dict[str, dict[str, str]] = {}
    for name in names:
        head, _, entry = name.replace("/", ".").partition(".")
        word = re.sub(r"[\s_-]", "", head.lower())
        for role, pattern in SPELLINGS.items():
            if re.fullmatch(f"({pattern})s?", word) and (
                role.endswith("observations") or not entry
            ):
                other = roles.setdefault(role, {}).setdefault(entry, name)
                if role in (name, other):  # D4RL's own name settles it
                    roles[role][entry] = role
                elif other != name:
                    refuse(
                        f"both {other} and {name} could be its {role}. Name the right one {role}"
                    )
    for role in ("observations", "actions", "rewards"):
        if role not in roles:
            refuse(f"the array {role} is missing. It has: {', '.join(names)}")
    return roles


def _from_arrays(arrays: Mapping[str, Any], shapes: Shapes | None = None) -> Transitions:
    roles = _roles(list(arrays))
    used = [name for entries in roles.values() for name in entries.values()]
    shapes = shapes or {name: np.shape(arrays[name]) for name in used}
    implied = [] if "next_observations" in roles else roles["observations"].values()
    check_fits(sum(math.prod(shapes[name]) for name in (*used, *implied)))
    entries = {key: shapes[name][1:] or (1,) for key, name in roles["observations"].items()}
    if roles.get("next_observations", entries).keys() != entries.keys():
        refuse("next_observations and observations have different entries")

    columns: Columns = {}
    for role in (role for role in SPELLINGS if role in roles):
        parts = []
        for _, name in sorted(roles[role].items()):
            parts.append(_read(arrays, name, role))
            rows, expected = len(parts[-1]), len(columns.get("observations", parts[0]))
            if rows != expected:
                refuse(
                    f"{name} has {rows} rows and observations has {expected}, "
                    f"so row {min(rows, expected)} is unmatched"
                )
        columns[role] = parts[0] if len(parts) == 1 else np.hstack(parts)
    shape = columns["observations"].shape
    if (other := columns.get("next_observations", columns["observations"]).shape) != shape:
        refuse(f"next_observations has shape {other}, observations {shape}")
    del parts
    layout = Layout.from_lists(sorted(entries.items()), shapes[roles["actions"][""]][1:] or (1,))
    unused = [name for name in arrays if name not in used]
    notes = [f"The log's {', '.join(unused)} went unused."] if unused else []
    columns = with_terminals(in_lanes(columns))
    next_obs, known, doubts = successors(columns)
    return as_transitions(columns, next_obs, layout, notes + doubts, known)


def _read(arrays: Mapping[str, Any], name: str, role: str) -> np.ndarray:
    """Checked and converted as it is read, so that no float64 copy is held for long."""
    try:
        array = np.asarray(arrays[name])
    except ValueError as error:
        objects = "it is an object array from row 0, and no pickle is loaded"
        refuse(f"{name}: {objects if 'pickle' in str(error) else error}")
    return checked_column(name, role, array)


def checked_column(name: str, role: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        refuse(f"{name}: it holds {array.dtype} from row 0, not numbers")
    if array.ndim == 0 or array.size == 0 or len(array) > MAX_ROWS:
        refuse(f"{name}: its shape is {array.shape}; it should have 1 to {MAX_ROWS:,} rows")
    array = array.reshape(len(array), -1)
    if role in ("rewards", *FLAGS, *LABELS):
        if array.shape[1] != 1:
            refuse(
                f"{name}: it should have one number in each row, not {array.shape[1]}. Flatten "
                "several envs' rows into one axis, and add lanes, the env that each row is from"
            )
        array = array.ravel()
    if role in FLAGS:
        converted, bad, problem = array != 0, (array != 0) & (array != 1), "is neither 0 nor 1"
    else:
        with np.errstate(over="ignore"):
            converted = np.ascontiguousarray(
                array, None if role in LABELS else jnp.result_type(float)
            )
        bad, problem = ~np.isfinite(converted), "holds a NaN or an infinity"
    if bad.any():
        refuse(f"{name}: row {np.unravel_index(bad.argmax(), bad.shape)[0]} {problem}")
    return converted


def as_transitions(
    columns: Columns,
    next_obs: np.ndarray,
    layout: Layout,
    notes: list[str],
    known: np.ndarray | None = None,
) -> Transitions:
    if known is not None and not known.any():
        refuse("no row has a known successor. Add next_observations")
    if not np.ptp(columns["actions"], axis=0).any():
        refuse("actions: every row is the same, so no gradient can be learned")
    rows = slice(None) if known is None or known.all() else known
    columns["next_observations"] = next_obs
    del next_obs
    # One at a time, so that only one array is ever held twice.
    names = ("observations", "actions", "rewards", "next_observations", "terminals")
    obs, action, reward, after, terminated = (
        jnp.asarray(columns.pop(name)[rows]) for name in names
    )
    return Transitions(obs, action, reward, after, terminated, layout, Notes(notes))
