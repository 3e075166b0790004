"""Results as JSON, with the versions and the hardware that produced them."""

import argparse
import json
import platform
import re
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
PACKAGES = ("dpgjax", "jax", "gymnax", "optax", "rejax", "sbx-rl", "mushroom-rl", "brax")


def parser(description, parts=()):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "results", help="a folder")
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
        "cores": len(psutil.Process().cpu_affinity()) if cpu_info.exists() else psutil.cpu_count(),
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
    parts = read(path) | {"machine": machine(), part: result}
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in parts.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(part, json.dumps(result)[:1500], flush=True)


def fastest(call, repeats=5):
    """The least seconds that a JAX call takes, once it is compiled."""
    import jax

    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - started)
    return min(seconds[1:])


def whole_process(module, *arguments, python=sys.executable, env=None):
    """(seconds, standard output) of `python -m module`."""
    started = time.perf_counter()
    command = [python, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=ROOT)
    if done.returncode not in (0, 2):
        raise RuntimeError(f"{module} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - started, done.stdout
