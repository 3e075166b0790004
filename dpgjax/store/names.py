"""The names under which a run's arrays are saved. To rename a field, change only the left side."""

from collections.abc import Mapping

import jax
import numpy as np

from dpgjax.core.trees import Tree, named_leaves
from dpgjax.errors import RunError

Snapshot = dict[str, np.ndarray]  # arrays whose first axis is the run

# The first prefix that matches is replaced.
_SAVED = {
    "state.iteration": "clock",
    "state.key_data": "key",
    "state.agent.policy.theta": "policy.weights",
    "state.agent.policy.scaler.shift": "policy.input_shift",
    "state.agent.policy.scaler.scale": "policy.input_scale",
    "state.agent.policy.encoder": "policy.features",
    "state.agent.policy.bounds.low": "policy.action_low",
    "state.agent.policy.bounds.high": "policy.action_high",
    "state.agent.policy": "policy",
    "state.average": "policy.averaged_weights",
    "state.agent.rates.actor": "rate.actor.lr",
    "state.agent.rates.critic": "rate.critic.lr",
    "state.agent.rates.baseline": "rate.critic.baseline_lr",
    "state.agent.critic.encoder": "value.features",
    "state.agent.critic.units.value_scale": "value.scale",
    "state.agent.critic.units.value_offset": "value.offset",
    "state.agent.w.baseline": "value.weights",
    "state.agent.w": "critic.w",
    "state.agent.u": "critic.u",
    "state.agent.critics": "critic.q",
    "state.agent.target_theta": "critic.target_actor",
    "state.agent.units.value_scale": "critic.value_scale",
    "state.agent.units.value_offset": "critic.value_offset",
    "state.agent.theta_optimizer": "optimizer.actor",
    "state.agent.w_optimizer": "optimizer.w",
    "state.agent.u_optimizer": "optimizer.u",
    "state.agent.restraint": "behavior_model",
    "state.agent.log_noise": "log_noise",
    "state.agent": "agent",
    "state.source.critic": "chains.d",
    "state.source.actor": "chains.nu",
    "state.source.noise": "chains.noise",
    "state.source.starts.pool": "chains.starts",
    "state.source.starts.used": "chains.starts_used",
    "state.source.spread": "log.action_spread",
    "state.source.rows": "buffer.rows",
    "state.source.written": "buffer.written",
    "state.source.return_steps": "buffer.return_steps",
    "state.source.lanes": "buffer.envs",
    "state.source": "source",
    "state.follower": "running_scales",
    "state.health.fault": "status.fault",
    "state.health.iterations": "status.iterations",
    "state.health.td_error": "status.td_error",
    "state.health.value_scale": "status.value_scale",
    "state.health.stopped": "status.stopped",
    "best.theta": "best.weights",
    "best.scaler.shift": "best.input_shift",
    "best.scaler.scale": "best.input_scale",
    "best.validation_return": "best.validation_return",
    "best.iteration": "best.iteration",
    "best.earlier": "best.earlier_returns",
}


def renamed(name: str, table: Mapping[str, str]) -> str:
    for old, new in table.items():
        if name == old or name.startswith(f"{old}."):
            return new + name.removeprefix(old)
    return name


def to_snapshot(run: Tree) -> Snapshot:
    return {renamed(name, _SAVED): leaf for name, leaf in named_leaves(run).items()}


def from_snapshot(shapes: Tree, arrays: Mapping[str, np.ndarray], runs: int) -> Tree:
    """The tree of `shapes`, a run or a part of one, with a first axis of `runs`."""
    leaves = []
    for name, like in to_snapshot(shapes).items():
        shape = (runs, *like.shape)
        array = arrays.get(name) if like.size else np.empty(shape)
        if array is None or array.shape != shape:
            raise RunError(
                f"the saved {name} does not fit. Has the env's or network's code changed?"
            )
        leaves.append(array.astype(like.dtype, copy=False))
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)
