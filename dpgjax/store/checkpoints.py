"""A cohort's whole state, saved with Orbax as named arrays whose first axis is the run."""

import logging
import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dpgjax.errors import RunError

Snapshot = dict[str, np.ndarray]
KEEP = 2
logger = logging.getLogger(__name__)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # Each process acts alone: the arrays are already gathered on every host.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"dpgjax{me}"
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(snapshot: Snapshot) -> int:
    total = 0
    for name in sorted(snapshot):
        array = np.ascontiguousarray(snapshot[name])
        total = zlib.crc32(array.data, zlib.crc32(name.encode(), total))
    return total


def _saved(folder: Path) -> list[Path]:
    """Newest first. Orbax gives a checkpoint its plain name only once it is whole."""
    paths = [path for path in folder.glob("*") if path.name.isdigit()]
    return sorted(paths, key=lambda path: -int(path.name))


def save(folder: Path, snapshot: Snapshot) -> None:
    """Numbered in sequence, so that no save ever replaces a checkpoint."""
    older = _saved(folder)
    path = folder / f"{int(older[0].name) + 1 if older else 1:06d}"
    arrays = {name: array for name, array in snapshot.items() if array.size}  # as Orbax requires
    try:
        _discard(folder, keeping=older)
        _checkpointer().save(path, arrays | {"checksum": np.array([_checksum(arrays)], np.uint32)})
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        _discard(folder, keeping=older)
        cause = str(error).partition(" [")[0][-200:]
        raise RunError(f"cannot write {path}: {cause}. Earlier checkpoints are intact") from None
    _discard(folder, keeping=[path, *older][:KEEP])


def _discard(folder: Path, keeping: list[Path]) -> None:
    for path in set(folder.glob("*")) - set(keeping):
        shutil.rmtree(path, ignore_errors=True)


def load_newest(folder: Path) -> Snapshot | None:
    """The newest sound checkpoint. Runs are deterministic, so an older one loses nothing."""
    for path in _saved(folder):
        try:
            snapshot = dict(_checkpointer().restore(path))
            if snapshot.pop("checksum")[0] != _checksum(snapshot):
                raise ValueError("its checksum is wrong")
            return snapshot
        except Exception as error:  # damage surfaces as many kinds of error
            logger.warning("passing over the damaged checkpoint %s: %.100s", path, error)
            if jax.process_index() == 0:  # so that it does not push out the sound one
                path.rename(path.with_suffix(".damaged"))
    return None
