"""Policies in a run folder. Loading one needs neither its env nor a checkpoint, and no pickle."""

import os
import zipfile
from collections.abc import Callable, Mapping
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from dpgjax.config.experiment import Config
from dpgjax.config.parts import build_memory, critic_maker, policy_maker
from dpgjax.config.sections import Start
from dpgjax.core.spaces import Box, Layout
from dpgjax.core.trees import Tree, replace
from dpgjax.errors import InputError
from dpgjax.models.critics import Weights
from dpgjax.models.policies import Policy
from dpgjax.models.scaling import Scales
from dpgjax.store.folder import Folder, batch_name, replacing
from dpgjax.store.migrations import current_arrays
from dpgjax.store.names import Snapshot, from_snapshot


def policy_arrays(snapshot: Snapshot) -> Snapshot:
    """The last policy, the best one, and V for the value map."""
    return {
        name: x for name, x in snapshot.items() if name.startswith(("policy.", "best.", "value."))
    }


def save_policies(folder: Folder, name: str, snapshot: Snapshot) -> None:
    with replacing(folder.path / "policies" / f"{name}.npz") as file:
        np.savez(file, allow_pickle=False, **policy_arrays(snapshot))


def load_policy(
    run_dir: str | os.PathLike[str],
    run: int | None = None,
    which: Literal["best", "last"] = "best",
    objects: Mapping[str, object] | None = None,
) -> Policy:
    """The best or last iterate of a run; by default, of the top-ranked run.

    If the run was given a live network or features, give them again: `{"actor.policy": network}`.
    """
    if which not in ("best", "last"):
        raise InputError(f"which: {which!r} should be 'best' or 'last'")
    folder = Folder(run_dir)
    config = folder.run_config(run).replace(objects or {})
    state, best = _load(folder, run, config, with_critic=False)
    policy = state["agent"]["policy"]
    if which == "best":
        return replace(policy, **best)
    return policy if config.actor.average is None else policy.with_theta(state["average"])


def load_value(run_dir: str | os.PathLike[str], run: int | None = None) -> Callable | None:
    """The last critic's V of a batch of flat observations, in the env's units, if it has a V."""
    config = Folder(run_dir).run_config(run)
    if config.replays or config.remembers or config.baseline == "none":
        return None
    agent = _load(Folder(run_dir), run, config, with_critic=True)[0]["agent"]
    critic = agent["critic"]

    def value(obs: jax.Array) -> jax.Array:
        scaled = critic.heads(agent["w"], critic.encode(agent["policy"], obs))[:, 0]
        return critic.units.value_offset + critic.units.value_scale * scaled

    return value


def _load(folder: Folder, run: int | None, config: Config, with_critic: bool) -> tuple[Tree, Tree]:
    manifest, run = folder.read_manifest(), folder.chosen_run(run)
    index, runs = next(pair for pair in enumerate(manifest.batches) if run in pair[1])
    layout = Layout.from_lists(*manifest.layouts[index])
    path = folder.path / "policies" / f"{batch_name(index)}.npz"
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = current_arrays(dict(file))
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged ({error}). --resume writes it") from None

    def untrained() -> Tree:
        key, bounds = jax.random.key(0), Box.of(-1, 1, layout.action)
        memory = build_memory(config, layout, bounds)
        scales = Scales.plain(memory.input_size if memory else layout.obs_size, layout.action_size)
        policy = policy_maker(config, memory)(key, layout, bounds, scales)
        agent: Tree = {"policy": policy}
        if with_critic:
            critic, w = critic_maker(config)(key, policy, scales)
            agent |= {"critic": critic, "w": Weights(None, w.baseline, None, None)}
        state = {"agent": agent, "average": None if config.actor.average is None else policy.theta}
        return {"state": state, "best": {"theta": policy.theta, "scaler": policy.scaler}}

    filled = from_snapshot(jax.eval_shape(untrained), arrays, len(runs))
    found = jax.tree.map(lambda leaf: jnp.asarray(leaf[runs.index(run)]), filled)
    return found["state"], found["best"]


def start_policy(start: Start, structure: Mapping[str, object]) -> Policy:
    """`structure` is that of the new run's policy, which must be the saved one's."""
    assert start.path is not None
    saved = Folder(start.path).run_config(start.run).structure
    changed = [f"{key}={value}" for key, value in saved.items() if structure[key] != value]
    if changed:
        raise InputError(f"start.path: its policy needs {', '.join(changed)}")
    return load_policy(start.path, start.run, start.which)
