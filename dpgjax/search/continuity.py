"""What a run folder was made with, and whether a resume still has it."""

import zlib
from typing import Any

import jax.numpy as jnp

from dpgjax.config.build import Schedule
from dpgjax.config.experiment import Config
from dpgjax.envs.identity import differences, identity
from dpgjax.errors import InputError
from dpgjax.search.plan import Group, is_users
from dpgjax.store.folder import Folder, Manifest
from dpgjax.store.logs import checksum
from dpgjax.store.names import Snapshot


def facts(groups: list[Group], configs: list[Config], folder: Folder) -> dict[str, Any]:
    """Fields of the manifest."""
    return {
        "precision": jnp.result_type(float).name,
        "data_checksums": [checksum(group.data) for group in groups if group.data is not None],
        "envs": [
            group.first.env and identity(group.first.env, is_users(configs[min(group.jobs)]))
            for group in groups
        ],
        "home": str(folder.path),
    }


def check_facts(saved: Manifest, now: dict[str, Any]) -> None:
    if saved.precision != now["precision"]:
        raise InputError(f"--resume: the run is in {saved.precision}. Check JAX_ENABLE_X64")
    if set(saved.data_checksums) != set(now["data_checksums"]):
        raise InputError("data.path: the data has changed since the run began")
    if saved.envs is None:
        return
    # A new length can regroup a sweep, so each env is matched with the one nearest to it.
    for env in filter(None, now["envs"]):
        changed = min((differences(old, env) for old in saved.envs if old), key=len, default=[])
        if changed:
            raise InputError(
                f"--resume: the env has changed in {'; '.join(changed[:5])}. Undo that, or begin "
                "a new run from this one's policy with start.path"
            )


def goal(config: Config) -> int:
    """A digest of where runs should end."""
    return zlib.crc32(repr((config.iterations, sorted(dict(config.stop).items()))).encode())


def check_length(snapshot: Snapshot | None, schedule: Schedule) -> None:
    if snapshot is not None and schedule.iterations < snapshot["reached"][0]:
        raise InputError(
            f"iterations: the run has reached {snapshot['reached'][0]:,}, "
            f"so it cannot end at {schedule.iterations:,}"
        )
