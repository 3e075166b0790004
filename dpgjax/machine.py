"""The process around a run: CPU devices, compiler flags and cache, and memory."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import loky
import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
CACHE_BYTES = 2**30
CPU_FLAGS = {
    "xla_cpu_prefer_vector_width": "512",
    "xla_backend_extra_options": (
        # A loop that touches less than this in one pass is compiled as one function, and not as a
        # task for each operation. Above it, XLA's matrix kernels and threads are the faster way.
        "xla_cpu_small_while_loop_byte_threshold=1500000,"
        # The older code generator compiles a third sooner, and its code is as fast.
        "xla_cpu_disable_new_fusion_emitters=true"
    ),
}


def cores() -> int:
    """Those that this process may use, within its affinity and its container's quota."""
    return loky.cpu_count()


def tune_cpu() -> None:
    """Give JAX one CPU device for each core, and the compiler flags that suit small batches.

    Call it before JAX first runs anything: after that it has no effect. What is already set in
    `XLA_FLAGS` or `JAX_NUM_CPU_DEVICES` stays as it is.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    added = [f"--{name}={value}" for name, value in CPU_FLAGS.items() if name not in flags]
    os.environ["XLA_FLAGS"] = " ".join([flags, *added]).strip()
    if jax.config.jax_num_cpu_devices < 0 and "host_platform_device_count" not in flags:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # JAX has started
            jax.config.update("jax_num_cpu_devices", cores())


def compiler_options(level: int) -> dict[str, Any]:
    """On a CPU most runs wait longer for LLVM than for training, and level 1 runs as fast as 3."""
    return {"xla_backend_optimization_level": level} if jax.default_backend() == "cpu" else {}


def use_compilation_cache() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dpgjax")
        with contextlib.suppress(OSError):  # with no home to write to, compile each time
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextlib.contextmanager
def mending_the_cache() -> Iterator[None]:
    """JAX warns of a cache entry that it cannot read, and never replaces it. So remove it."""
    show = warnings.showwarning

    def handle(message: Warning | str, *arguments: Any, **options: Any) -> None:
        found = re.match(
            r"Error (read|writ)ing persistent compilation cache entry for '(\w+)'", str(message)
        )
        if found is None:
            return show(message, *arguments, **options)
        # A failed write, as on a full disk, may leave a cut entry too.
        for path in Path(jax.config.jax_compilation_cache_dir).glob(f"{found[2]}-*"):  # type: ignore[attr-defined]
            with contextlib.suppress(OSError):
                path.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", "Error .* persistent compilation cache")
        warnings.showwarning = handle
        yield


def memory_bytes() -> int:
    """What one accelerator holds, or what this process may still take of the host's memory."""
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"]
    return host_memory_bytes()


def host_memory_bytes() -> int:
    limits, process = [psutil.virtual_memory().available], psutil.Process()
    limits += [max(limit - process.memory_info().rss, limit // 8) for limit in _cgroup_limits()]
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(max(cap - process.memory_info().vms, cap // 8))
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control groups and of their parents, in v1 and v2."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        root, file = (
            (CGROUPS / "memory", "memory.limit_in_bytes")
            if controllers
            else (CGROUPS, "memory.max")
        )
        if not controllers or "memory" in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # it sets no limit
                    yield int((root / folder / file).read_text())
