"""Results as JSON, with the versions and the hardware that produced them."""

import argparse
import contextlib
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import filelock
import psutil

from dpgjax.machine import cores

ROOT = Path(__file__).parent.parent
PACKAGES = (
    "dpgjax",
    "jax",
    "gymnax",
    "optax",
    "rejax",
    "sbx-rl",
    "rltools",
    "brax",
    "gymnasium",
    "mujoco",
    "envpool",
    "target-gym",
)


def parser(description, parts=()):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "results", help="a folder")
    parser.add_argument("--again", action="store_true", help="repeat what is already recorded")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="which parts")
    return parser


def machine():
    import jax

    cpu_info = Path("/proc/cpuinfo")
    model = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": psutil.cpu_count(),
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        "versions": {name: installed[name] for name in PACKAGES if name in installed},
    }


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def save(path, part, result):
    """Replaces one part of the file, so that a benchmark that is cut short keeps the others."""
    from dpgjax.search.results import strict

    result = strict(json.loads(json.dumps(result), parse_float=lambda x: float(f"{float(x):.4g}")))
    about = machine()
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(Path(tempfile.gettempdir(), "dpgjax-benchmarks.lock")):
        parts = read(path) | {"machine": about, part: result}
        lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in parts.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(part, json.dumps(result)[:300], flush=True)


def fastest(call, repeats=5):
    """The least seconds that a JAX call takes, once it is compiled."""
    import jax

    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - started)
    return min(seconds[1:])


def whole_process(module, *arguments, env=None):
    """(seconds, standard output) of `python -m module`."""
    started = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=ROOT)
    if done.returncode not in (0, 2):
        raise RuntimeError(f"{module} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - started, done.stdout


def train(*arguments, command="train", env=None, cwd=ROOT, keep=None):
    """The summary of one whole process, with its seconds, peak memory and use of the CPU."""
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "log"), "w+") as log:
        out, module = (
            keep or Path(scratch, "run"),
            ["dpgjax.train"] if command == "train" else ["dpgjax", command],
        )
        line = [sys.executable, "-m", *module, *map(str, arguments), "--out", out]
        started, before, peak = time.perf_counter(), os.times(), 0
        process = psutil.Popen(line, stdout=log, stderr=log, env=env, cwd=cwd)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        seconds, after = time.perf_counter() - started, os.times()
        if not Path(out, "summary.json").exists():
            raise RuntimeError(Path(log.name).read_text()[-2000:])
        busy = sum(after[2:4]) - sum(before[2:4])
        return read(Path(out, "summary.json")) | {
            "seconds": seconds,
            "peak_mb": peak / 1e6,
            "cores": cores(),
            "cores_busy": busy / seconds,
        }


def train_cold(*arguments, command="train"):
    """With an empty compilation cache, so that no run gains from the one before it."""
    with tempfile.TemporaryDirectory() as cache:
        return train(*arguments, command=command, env=os.environ | {"XDG_CACHE_HOME": cache})


def each_once(options, file, parts):
    """Runs the parts that the file lacks, so that a benchmark can be stopped and resumed."""
    for name, measure in parts.items():
        if options.again or name not in read(options.out / file):
            save(options.out / file, name, measure())
