"""`run`: from a config to a finished run folder. The command line is a thin shell around it."""

import os
import re
import secrets
import time
from typing import Any

from dpgjax.config.experiment import (
    Config,
    ConfigSource,
    Overrides,
    flatten,
    flatten_each,
    load_config,
    parse_overrides,
)
from dpgjax.config.grid import configure, expand
from dpgjax.errors import InputError
from dpgjax.store.folder import Folder, Manifest

MAY_CHANGE = ("iterations", "checkpoint.", "tensorboard")


def run(
    config: ConfigSource = None,
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Train one run or a sweep into the folder `out`, and return its summary.

    `config` is a shipped name, a file or a dict. `overrides` is a dict of dotted keys, or a list
    of "key=value". The summary is that of summary.json, with the folder under "folder".
    """
    changes = flatten_each(parse_overrides(overrides))
    if resume and out is None:
        raise InputError("--resume: name the run folder with --out")
    folder = None if out is None else Folder(out)
    manifest = folder.read_manifest() if folder and resume and folder.holds_a_run else None
    if config is None and folder and manifest:
        saved = folder.path / "config.yaml"
        config = saved if saved.exists() else manifest.config
    elif config is None and changes.get("start.path") is not None:
        config = _config_of_start(changes)
    resolved = load_config(config, changes)
    if manifest is not None:
        _check_same(resolved, manifest)
    points = expand(resolved) if manifest is None else manifest.configurations
    configs = configure(resolved, points)
    folder = folder or Folder(_new_name(resolved))
    # Among several hosts only the first knows whether a run in the folder is this very one.
    if (
        manifest is None
        and not resolved.distributed.process_id
        and "SLURM_PROCID" not in os.environ
    ):
        folder.check_unused()

    # Only now, with the config found sound, is JAX worth its import.
    from dpgjax.machine import join_hosts, tune_cpu, use_compilation_cache

    tune_cpu()
    use_compilation_cache()
    join_hosts(resolved.distributed)
    from dpgjax.search.sweep import Sweep

    summary = Sweep(resolved, points, configs, folder, manifest).run(progress)
    return summary | {"folder": str(folder.path)}


def _config_of_start(changes: dict[str, Any]) -> dict[str, Any]:
    """With no config given, a run that starts from a saved policy takes that run's settings."""
    from dpgjax.store.policies import run_config

    start = (
        Config.parse({"env": {"name": ""}})
        .replace({key: value for key, value in changes.items() if key.startswith("start.")})
        .start
    )
    assert start.path is not None
    return run_config(Folder(start.path), start.run).as_plain()


def _check_same(config: Config, manifest: Manifest) -> None:
    saved = manifest.load_config()
    before, after = flatten(saved.as_plain()), flatten(config.as_plain())
    changed = [
        f"{key} ({before.get(key, 'unset')} then, {after.get(key, 'unset')} now)"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
        and not key.startswith(MAY_CHANGE)
        and {} not in (before.get(key), after.get(key))
    ]
    if changed:
        raise InputError(f"--resume: the config differs from the run's in {'; '.join(changed)}")
    if config.iterations < saved.iterations:
        raise InputError(
            f"iterations: a resume can raise it from {saved.iterations:,}, but not lower it"
        )


def _new_name(config: Config) -> str:
    name = re.sub(r"[^\w.-]+", "-", config.env.name or "logged").strip("-.")
    return f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
