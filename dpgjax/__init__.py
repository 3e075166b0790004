"""Deterministic policy gradient in JAX: DPG-TD, NoiDPG-TD and DPG-TDC.

Names are imported on first use, so that `--help` and config errors do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpgjax.api.runner import run as run
    from dpgjax.config.settings import Settings as Settings
    from dpgjax.core.updates import actor_direction as actor_direction
    from dpgjax.core.updates import actor_jacobian as actor_jacobian
    from dpgjax.core.updates import td_direction as td_direction
    from dpgjax.core.updates import tdc_direction as tdc_direction
    from dpgjax.envs.registry import make_env as make_env
    from dpgjax.errors import InputError as InputError
    from dpgjax.machine import tune_cpu as tune_cpu
    from dpgjax.models.networks import Network as Network
    from dpgjax.search.plan import from_config as from_config
    from dpgjax.store.logs import load_transitions as load_transitions
    from dpgjax.store.policies import load_policy as load_policy
    from dpgjax.training.loop import fit as fit
    from dpgjax.training.trainer import Algorithm as Algorithm

_HOMES = {
    "Algorithm": "training.trainer",
    "InputError": "errors",
    "Network": "models.networks",
    "Settings": "core.trees",  # which makes it a pytree
    "actor_direction": "core.updates",
    "actor_jacobian": "core.updates",
    "fit": "training.loop",
    "from_config": "search.plan",
    "load_policy": "store.policies",
    "load_transitions": "store.logs",
    "make_env": "envs.registry",
    "run": "api.runner",
    "td_direction": "core.updates",
    "tdc_direction": "core.updates",
    "tune_cpu": "machine",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpgjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dpgjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
