"""Policies in a run folder. Loading one needs neither its env nor a checkpoint, and no pickle."""

import os
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.config.experiment import Config, StartConfig
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import Tree, named_leaves
from dpgjax.errors import InputError, RunError
from dpgjax.models.critics import Weights, build_critic
from dpgjax.models.policies import Policy, build_policy
from dpgjax.models.scaling import unit_scales
from dpgjax.store.folder import Folder, cohort_name, replacing

_LEARNER = "state.learner."
_KEPT = ("best.theta", f"{_LEARNER}policy.", f"{_LEARNER}critic.", f"{_LEARNER}w.baseline")


def save_policies(folder: Folder, name: str, snapshot: Mapping[str, np.ndarray]) -> None:
    """The last policy, the best one's theta, and V for the value map."""
    kept: dict[str, Any] = {
        key.removeprefix(_LEARNER): array
        for key, array in snapshot.items()
        if key.startswith(_KEPT)
    }
    with replacing(folder.path / "policies" / f"{name}.npz") as file:
        np.savez(file, **kept)


def fill(shapes: Tree, arrays: Mapping[str, np.ndarray], runs: int) -> Tree:
    """The tree of `shapes` with the arrays of the same names, each with a first axis of `runs`."""
    leaves = []
    for name, like in named_leaves(shapes).items():
        shape = (runs, *like.shape)
        array = arrays.get(name) if like.size else np.empty(shape)
        if array is None or array.shape != shape:
            raise RunError(
                f"the saved {name} does not fit. Has the env's or network's code changed?"
            )
        leaves.append(array.astype(like.dtype, copy=False))
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def chosen_run(folder: Folder, run: int | None) -> int:
    count = len(folder.read_manifest().seeds)
    if run is None and count > 1:
        if not (folder.path / "summary.json").exists():
            raise InputError(f"{folder.path} is unfinished, so it has no ranking. Name a run")
        return folder.read_json("summary.json")["top_run"]
    if not 0 <= (run or 0) < count:
        raise InputError(f"run: {folder.path} has runs 0 to {count - 1}, not {run}")
    return run or 0


def run_config(folder: Folder, run: int | None) -> Config:
    """The config that would repeat one run alone."""
    manifest, run = folder.read_manifest(), chosen_run(folder, run)
    params = manifest.configurations[manifest.configuration_of(run)]
    return manifest.load_config().single(params | {"seed": manifest.seeds[run], "seeds": 1})


def load_policy(
    run_dir: str | os.PathLike[str], run: int | None = None, which: Literal["best", "last"] = "best"
) -> Policy:
    """The best or last iterate of a run; by default, of the top-ranked run."""
    if which not in ("best", "last"):
        raise InputError(f"which: {which!r} should be 'best' or 'last'")
    saved = _load(Folder(run_dir), run, with_critic=False)
    return (
        saved["policy"].with_theta(saved["best"]["theta"]) if which == "best" else saved["policy"]
    )


def load_value(run_dir: str | os.PathLike[str], run: int | None = None) -> Callable | None:
    """The last critic's V of a batch of flat observations, in the env's units, if it has a V."""
    saved = _load(Folder(run_dir), run, with_critic=True)
    critic, w = saved["critic"], saved["w"]

    def value(obs: jax.Array) -> jax.Array:
        scaled = critic.heads(w, critic.encode(saved["policy"], obs))[:, 0]
        return critic.value_offset + critic.reward_scale * scaled

    return None if critic.baseline is None else value


def _load(folder: Folder, run: int | None, with_critic: bool) -> dict[str, Any]:
    manifest, run = folder.read_manifest(), chosen_run(folder, run)
    index, runs = next(pair for pair in enumerate(manifest.cohorts) if run in pair[1])
    config, layout = run_config(folder, run), Layout.from_lists(*manifest.layouts[index])
    path = folder.path / "policies" / f"{cohort_name(index)}.npz"
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged ({error}). --resume writes it") from None

    def untrained() -> dict[str, Any]:
        key, scales = jax.random.key(0), unit_scales(layout.obs_size)
        placement, bounds = scales.in_units_of(scales.scaler), Box.of(-1, 1, layout.action)
        policy = build_policy(config, key, layout, bounds, scales.scaler, placement)
        parts = {"policy": policy, "best": {"theta": policy.theta}}
        if with_critic:
            critic, w = build_critic(config, key, policy, scales)
            parts |= {"critic": critic, "w": Weights(None, w.baseline, None, None)}
        return parts

    filled = fill(jax.eval_shape(untrained), arrays, len(runs))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf[runs.index(run)]), filled)


def start_policy(start: StartConfig, structure: Mapping[str, Any]) -> Policy:
    """`structure` is that of the new run's actor, which must be the saved one's."""
    assert start.path is not None
    saved = run_config(Folder(start.path), start.run).actor.structure
    changed = [f"actor.{key}={value}" for key, value in saved.items() if structure[key] != value]
    if changed:
        raise InputError(f"start.path: its policy needs {', '.join(changed)}")
    return load_policy(start.path, start.run, start.which)
