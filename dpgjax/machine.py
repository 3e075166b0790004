"""The process around a run: CPU devices, compiler flags and cache, other hosts, and memory."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils

from dpgjax.config.experiment import DistributedConfig
from dpgjax.errors import InputError, RunError

CACHE_BYTES = 2**30
CPU_FLAGS = {
    "xla_cpu_prefer_vector_width": "512",
    # A loop that touches less than this in one pass is compiled as one function, and not as a
    # task for each operation. Above it, XLA's matrix kernels and threads are the faster way.
    "xla_backend_extra_options": "xla_cpu_small_while_loop_byte_threshold=1500000",
}


def tune_cpu() -> None:
    """Give JAX one CPU device for each core, and the compiler flags that suit small batches.

    Call it before JAX first runs anything: after that it has no effect. What is already set in
    `XLA_FLAGS` or `JAX_NUM_CPU_DEVICES` stays as it is.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    added = [f"--{name}={value}" for name, value in CPU_FLAGS.items() if name not in flags]
    os.environ["XLA_FLAGS"] = " ".join([flags, *added]).strip()
    if jax.config.jax_num_cpu_devices < 0 and "host_platform_device_count" not in flags:  # type: ignore[attr-defined]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with contextlib.suppress(RuntimeError):  # JAX has started
            jax.config.update("jax_num_cpu_devices", cores)


def compiler_options(level: int, is_hot: bool) -> dict[str, Any]:
    """On a CPU most runs wait longer for LLVM than for training, and level 1 runs as fast as 3."""
    if jax.default_backend() != "cpu":
        return {}
    # JAX 0.10 has an older code generator too, which compiles sooner and runs a little slower.
    older = not is_hot and jax.__version_info__ < (0, 11)
    extra = {"xla_cpu_use_fusion_emitters": False} if older else {}
    return {"xla_backend_optimization_level": level, **extra}


def use_compilation_cache() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dpgjax")
        with contextlib.suppress(OSError):  # with no home to write to, compile each time
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def join_hosts(config: DistributedConfig) -> None:
    """Must come before the first import of gymnax, which starts JAX."""
    given = [value is not None for value in dict(config).values()]
    if any(given) and not all(given):
        raise InputError("distributed: give all of coordinator, processes and process_id")
    if jax.distributed.is_initialized():
        return
    if config.coordinator is not None:
        if not config.coordinator.rpartition(":")[2].isdigit():
            raise InputError(f"distributed.coordinator: {config.coordinator!r} should be host:port")
        if config.process_id >= config.processes:  # type: ignore[operator]
            raise InputError("distributed.process_id: it should be below distributed.processes")
        is_local = config.coordinator.startswith(("127.", "localhost:"))
        jax.distributed.initialize(
            config.coordinator,
            config.processes,
            config.process_id,
            cluster_detection_method="deactivate",
            # By default the coordinator listens on every interface.
            coordinator_bind_address=config.coordinator if is_local else None,
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize()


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


def memory_bytes() -> int:
    """What one accelerator holds, or what this process may still take of the host's memory."""
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"]
    return host_memory_bytes()


def host_memory_bytes() -> int:
    limits, process = [psutil.virtual_memory().available], psutil.Process()
    with contextlib.suppress(OSError, ValueError):  # no container limit
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(max(cap - process.memory_info().vms, cap // 8))
    return min(limits)
