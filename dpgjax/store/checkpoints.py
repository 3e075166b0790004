"""The whole state of a batch of runs, saved with Orbax. What cannot be read is never deleted."""

import contextlib
import logging
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dpgjax.errors import RunError
from dpgjax.store.migrations import current_arrays
from dpgjax.store.names import Snapshot

KEEP = 2
logger = logging.getLogger(__name__)


def _alone() -> Any:
    """Each process acts alone: the arrays are already gathered on every host."""
    import orbax.checkpoint as ocp

    me = jax.process_index()
    return ocp.options.MultiprocessingOptions(
        primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"dpgjax{me}"
    )


def _handler() -> Any:
    import orbax.checkpoint as ocp

    return ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone(), use_compression=False)


@contextlib.contextmanager
def _manager(folder: Path) -> Iterator[Any]:
    import orbax.checkpoint as ocp

    folder.mkdir(parents=True, exist_ok=True)
    options = ocp.CheckpointManagerOptions(
        max_to_keep=KEEP,
        step_format_fixed_length=6,
        create=False,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        multiprocessing_options=_alone(),
    )
    with ocp.CheckpointManager(folder, options=options, item_handlers=_handler()) as manager:
        yield manager


def _checksum(snapshot: Snapshot) -> int:
    total = 0
    for name in sorted(snapshot):
        array = np.ascontiguousarray(snapshot[name])
        total = zlib.crc32(array.data, zlib.crc32(name.encode(), total))
    return total


def _cause(error: Exception) -> str:
    return " ".join(str(error).partition(" [")[0].split())[-200:]


def save(folder: Path, snapshot: Snapshot) -> None:
    """Numbered in sequence, so that no save ever replaces a checkpoint."""
    import orbax.checkpoint as ocp

    arrays = {name: array for name, array in snapshot.items() if array.size}  # as Orbax requires
    arrays["checksum"] = np.array([_checksum(arrays)], np.uint32)
    try:
        with _manager(folder) as manager:
            manager.save((manager.latest_step() or 0) + 1, args=ocp.args.PyTreeSave(arrays))
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        raise RunError(
            f"cannot write in {folder}: {_cause(error)}. Earlier checkpoints are intact"
        ) from None


def _restore(path: Path) -> Snapshot:
    import orbax.checkpoint as ocp

    item = path / "default" if (path / "default").is_dir() else path  # format 1 had no such level
    snapshot = dict(ocp.Checkpointer(_handler(), multiprocessing_options=_alone()).restore(item))
    if snapshot.pop("checksum")[0] != _checksum(snapshot):
        raise ValueError("its checksum is wrong")
    return current_arrays(snapshot)


def load_newest(folder: Path) -> Snapshot | None:
    """The newest sound checkpoint. Runs are deterministic, so an older one loses nothing."""
    # Orbax gives a checkpoint its plain name only once it is whole.
    saved = [path for path in folder.iterdir() if path.name.isdigit()] if folder.exists() else []
    damaged: dict[Path, str] = {}
    for path in sorted(saved, key=lambda path: -int(path.name)):
        try:
            snapshot = _restore(path)
        except Exception as error:  # damage surfaces as many kinds of error
            if isinstance(error, OSError | MemoryError) and not isinstance(
                error, FileNotFoundError
            ):
                raise RunError(
                    f"cannot read {path}: {_cause(error)}. Nothing was changed"
                ) from None
            damaged[path] = _cause(error)
            continue
        for other, cause in damaged.items():
            _set_aside(other, cause)
        return snapshot
    if damaged:
        raise RunError(
            f"no checkpoint in {folder} can be read ({next(iter(damaged.values()))}). Nothing was "
            "changed. Try again or, to train these runs from the start, move that folder away"
        )
    return None


def _set_aside(path: Path, cause: str) -> None:
    """Out of the manager's reach, where it cannot push out a sound one."""
    aside = path.parents[1] / "damaged" / f"{path.parent.name}-{path.name}-{secrets.token_hex(2)}"
    logger.warning(
        "the checkpoint %s is damaged (%.100s). It is kept in %s", path, cause, aside.parent
    )
    if jax.process_index() == 0:
        aside.parent.mkdir(exist_ok=True)
        path.rename(aside)
