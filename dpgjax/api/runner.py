"""`run`: from a config to a finished run folder. The command line is a thin shell around it."""

import contextlib
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dpgjax.api.summary import Summary
from dpgjax.config import defaults
from dpgjax.config.experiment import (
    Config,
    ConfigSource,
    Overrides,
    flatten,
    flatten_each,
    load_config,
    parse_overrides,
    plain,
)
from dpgjax.config.grid import configure, expand
from dpgjax.config.sections import Start
from dpgjax.errors import InputError
from dpgjax.store import migrations
from dpgjax.store.folder import MANIFEST, Folder, Manifest

BUDGET, PATHS = ("iterations", "stop."), ("data.path", "start.path")
MAY_CHANGE = (*BUDGET, *PATHS, "checkpoint.", "tensorboard", "env.timeout_s")


def run(
    config: ConfigSource = None,
    overrides: Overrides = (),
    *,
    env: Any = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool | None = None,
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = (),
) -> Summary:
    """Train one run or a sweep into the folder `out`, and return its summary.

    `config` is a shipped name, a file, a dict or a `Settings`. `overrides` is a dict of dotted
    keys, or a list of "key=value". Values may be live networks and optimisers, and `env` a live
    env. Each callback gets a dict for each run and validation, and may return True to stop that
    run. By default there is a progress bar in notebooks only.

    It calls `tune_cpu`, and turns on JAX's compilation cache if no other is set.
    """
    changes = changes_of(overrides, env)
    if resume and out is None:
        raise InputError("--resume: name the run folder with --out")
    folder = None if out is None else Folder(out)
    manifest = folder.read_manifest() if folder and resume and folder.holds_a_run else None
    if config is None and folder and manifest:
        config = folder.read_config()
    elif config is None and changes.get("start.path") is not None:
        config = _config_of_start(changes)
    if folder and manifest:
        resolved = _resumed(config, changes, folder, manifest)
    else:
        resolved = load_config(config, changes)
    points = expand(resolved) if manifest is None else manifest.configurations
    configs = configure(resolved, points)
    folder = folder or Folder(new_name(resolved))
    # Among several hosts only the first knows whether a run in the folder is this very one.
    if manifest is None and not resolved.distributed.process_id and not resolved.distributed.slurm:
        folder.check_unused()

    with started(resolved):  # only now, with the config found sound, is JAX worth its import
        from dpgjax.config.build import suited
        from dpgjax.envs.host.env import HostEnv
        from dpgjax.search.plan import Loader
        from dpgjax.search.sweep import Sweep

        loader = Loader()
        envs = [loader.env(one) for one in configs]
        adapted = suited(resolved, next((x for x in envs if isinstance(x, HostEnv)), envs[0]))
        if manifest is None and adapted is not resolved:  # a resumed run keeps what it recorded
            resolved, configs = adapted, configure(adapted, points)
        summary = Sweep(resolved, points, configs, folder, manifest, loader, callbacks).run(
            progress
        )
    return Summary(summary, folder, resolved)


def changes_of(overrides: Overrides, env: Any) -> dict[str, Any]:
    """By dotted key. A live env is recorded by its name and params, if it has a name."""
    changes = flatten_each(parse_overrides(overrides))
    if env is None:
        return changes
    from dpgjax.envs.registry import as_config

    section = plain(as_config(env), keep_objects=True)
    return {"env.params": {}} | flatten_each({"env": section}) | changes


@contextlib.contextmanager
def started(config: Config) -> Iterator[None]:
    from dpgjax.machine import mending_the_cache, tune_cpu, use_compilation_cache
    from dpgjax.search.hosts import join_hosts

    tune_cpu()
    use_compilation_cache()
    join_hosts(config.distributed)
    with mending_the_cache():
        yield


def _config_of_start(changes: dict[str, Any]) -> dict[str, Any]:
    """With no config given, a run that starts from a saved policy takes that run's settings."""
    start = Start.parse(
        {key[6:]: value for key, value in changes.items() if key.startswith("start.")}
    )
    assert start.path is not None
    values: dict[str, Any] = Folder(start.path).run_config(start.run).as_plain() | {"start": {}}
    if changes.get("env.name", values["env"]["name"]) != values["env"]["name"]:
        values["env"] = {}
    if Folder(start.path).read_json(MANIFEST)["format"] == 1:  # a new run needs none of its habits
        values = defaults.without(values, migrations.SETTINGS.keys())
    return values


def _resumed(
    source: ConfigSource, changes: dict[str, Any], folder: Folder, manifest: Manifest
) -> Config:
    """The config to go on with. It may differ from the run's only in what changes no iteration."""
    saved, config = manifest.load_config(), load_config(source, changes)
    if lost := saved.sweep.keys() - config.sweep.keys():
        raise InputError(f"--resume: the run sweeps {lost.pop()}, which cannot now be set")
    # What the run recorded stands in for any key left unset, whose default may have moved since.
    given = flatten(plain(config.given()))
    has_budget = any(key.startswith(BUDGET) for key in given)
    own = ("sweep", "env.params", *(BUDGET if has_budget else ()))
    recorded = flatten(manifest.config).items()
    config = config.replace({k: v for k, v in recorded if k not in given and not k.startswith(own)})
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
    return config.replace({key: _moved(config.lookup(key), folder, manifest) for key in PATHS})


def _moved(path: str | None, folder: Folder, manifest: Manifest) -> str | None:
    """Where a file is now, if it has moved along with the run folder."""
    if path is None or not os.path.isabs(path) or os.path.exists(path):
        return path
    guesses = [parent / Path(path).name for parent in folder.path.parents[:2]]
    if manifest.home is not None:
        guesses.insert(0, folder.path / os.path.relpath(path, manifest.home))
    return next((os.path.normpath(guess) for guess in guesses if guess.exists()), path)


def new_name(config: Config) -> str:
    name = re.sub(r"[^\w.-]+", "-", plain(config.env.name) or "logged").strip("-.")
    return f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
