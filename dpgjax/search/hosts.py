"""One job on several hosts: joining it, and agreeing within it."""

import os
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from dpgjax.config.experiment import DistributedConfig
from dpgjax.errors import InputError, RunError


def _from_slurm() -> tuple[str, int, int]:
    try:
        nodes = os.environ["SLURM_STEP_NODELIST"]
        job, tasks, task = (
            int(os.environ[f"SLURM_{name}"]) for name in ("JOB_ID", "STEP_NUM_TASKS", "PROCID")
        )
    except KeyError as error:
        raise InputError(
            f"distributed.slurm: {error.args[0]} is not set. Run it under srun"
        ) from None
    first = re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]
    return f"{first}:{61_440 + job % 4096}", tasks, task


def join_hosts(config: DistributedConfig) -> None:
    """Only when asked to. It must come before the first import of gymnax, which starts JAX."""
    given: Any = config.coordinator, config.processes, config.process_id
    if given.count(None) in (1, 2) or (config.slurm and None not in given):
        raise InputError("distributed: give slurm, or all of coordinator, processes and process_id")
    coordinator, processes, process_id = _from_slurm() if config.slurm else given
    if coordinator is None or jax.distributed.is_initialized():
        return
    if not coordinator.rpartition(":")[2].isdigit():
        raise InputError(f"distributed.coordinator: {coordinator!r} should be host:port")
    if process_id >= processes:
        raise InputError("distributed.process_id: it should be below distributed.processes")
    is_local = coordinator.startswith(("127.", "localhost:"))
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",  # which would take one device for each task
        # By default the coordinator listens on every interface.
        coordinator_bind_address=coordinator if is_local else None,
    )


def is_leader() -> bool:
    return jax.process_index() == 0


def highest(*values: int) -> list[int]:
    """Each value's maximum over the hosts, so that all of them take the same decision."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(axis=0).tolist()


def on_leader(action: Callable[[], Any]) -> None:
    """Process 0 does `action`. If that fails, every process fails, and none is left waiting."""
    failure = None
    try:
        if is_leader():
            action()
    except (InputError, RunError) as error:
        failure = error
    (kind,) = highest(0 if failure is None else 2 if isinstance(failure, InputError) else 1)
    if kind:
        raise failure or (InputError if kind == 2 else RunError)("process 0 failed: see its output")
