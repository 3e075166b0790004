"""Deterministic policy gradient in JAX: DPG-TD, NoiDPG-TD and DPG-TDC.

Names are imported on first use, so that `--help` and config errors do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpgjax.algorithms import Algorithm as Algorithm
    from dpgjax.envs.registry import make_env as make_env
    from dpgjax.errors import InputError as InputError
    from dpgjax.experiment.datasets import load_transitions as load_transitions
    from dpgjax.experiment.machine import tune_cpu as tune_cpu
    from dpgjax.experiment.plan import from_config as from_config
    from dpgjax.experiment.runner import run as run
    from dpgjax.experiment.saved import load_policy as load_policy
    from dpgjax.loop import fit as fit
    from dpgjax.networks import Network as Network
    from dpgjax.settings import Settings as Settings
    from dpgjax.updates import actor_direction as actor_direction
    from dpgjax.updates import actor_jacobian as actor_jacobian
    from dpgjax.updates import td_direction as td_direction
    from dpgjax.updates import tdc_direction as tdc_direction

_HOMES = {
    "Algorithm": "algorithms",
    "InputError": "errors",
    "Network": "networks",
    "Settings": "trees",  # which makes it a pytree
    "actor_direction": "updates",
    "actor_jacobian": "updates",
    "fit": "loop",
    "from_config": "experiment.plan",
    "load_policy": "experiment.saved",
    "load_transitions": "experiment.datasets",
    "make_env": "envs.registry",
    "run": "experiment.runner",
    "td_direction": "updates",
    "tdc_direction": "updates",
    "tune_cpu": "experiment.machine",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpgjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dpgjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
