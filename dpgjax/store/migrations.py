"""Format 1 as format 2, in memory: reading a folder never changes it."""

from typing import Any

import numpy as np

from dpgjax.config.schema import with_key

# The values that keep a format-1 run what it was, for the keys that it did not have.
SETTINGS = {"warmup.adapt": False, "eval.picks_on_logs": True, "actor.average": None}
_ARRAYS = {
    "iteration": "clock",
    "key_data": "key",
    "policy.theta": "policy.weights",
    "policy.scaler.shift": "policy.input_shift",
    "policy.scaler.scale": "policy.input_scale",
    "policy.encoder": "policy.features",
    "policy.bounds.low": "policy.action_low",
    "policy.bounds.high": "policy.action_high",
    "rates.actor": "rate.actor.lr",
    "rates.advantage": "rate.critic.lr",
    "rates.baseline": "rate.critic.baseline_lr",
    "critic.encoder": "value.features",
    "critic.reward_scale": "value.scale",
    "critic.value_offset": "value.offset",
    "w.baseline": "value.weights",
    "w": "critic.w",
    "u": "critic.u",
    "optimizers.theta": "optimizer.actor",
    "optimizers": "optimizer",
    "leash.optimizer_state": "behavior_model.optimizer",
    "leash": "behavior_model",
    "sampler.mean": "behavior_model.mean",
    "sampler.std": "log.action_spread",
    "sampler.critic": "chains.d",
    "sampler.actor": "chains.nu",
    "sampler": "chains",
    "health": "status",
    "best.theta": "best.weights",
}


def manifest_from_1(stored: dict[str, Any]) -> dict[str, Any]:
    config, entries = stored["config"], stored["layouts"][0][0]
    has_log_and_env = config["data"]["path"] is not None and config["env"]["name"] is not None
    order = {"data.order": [name for name, _ in entries]} if has_log_and_env and entries[1:] else {}
    for key, value in (SETTINGS | order).items():
        config = with_key(config, key, value)
    return stored | {"config": config, "batches": stored["cohorts"], "envs": None, "home": None}


def config_from_1(edited: dict[str, Any], migrated: dict[str, Any]) -> dict[str, Any]:
    """A format-1 config.yaml, with the keys that `manifest_from_1` added."""
    for key in (*SETTINGS, "data.order"):
        section, name = key.split(".")
        if name in migrated[section]:
            edited = with_key(edited, key, migrated[section][name])
    return edited


def current_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A checkpoint or a file of policies, in either format. A resumed folder holds both."""
    from dpgjax.store.names import renamed  # which needs JAX, as reading a manifest does not

    if "policy.input_shift" in arrays:
        return arrays
    new = {
        renamed(name.removeprefix("state.").removeprefix("learner."), _ARRAYS): array
        for name, array in arrays.items()
    }
    new |= {f"best.{name}": new[f"policy.{name}"] for name in ("input_shift", "input_scale")}
    if "status.fault" in new:
        new["status.value_scale"] = new["value.scale"]
        new["status.td_error"] = new["status.td_error"] * new["value.scale"]
        new["status.stopped"] = np.zeros(len(new["clock"]), bool)
    return new


def summary_from_1(summary: dict[str, Any]) -> dict[str, Any]:
    runs = [{"warnings": [], "untrained_return": None} | run for run in summary["runs"]]
    ranking = [{"task": {}} | row for row in summary["ranking"]]
    return {"overall": None} | summary | {"runs": runs, "ranking": ranking}
