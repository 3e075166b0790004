"""Deterministic policy gradient in JAX: DPG-TD, NoiDPG-TD and DPG-TDC.

Names are imported on first use, so that `--help` and config errors do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpgjax.agents.protocol import Agent as Agent
    from dpgjax.api.fit import fit as fit
    from dpgjax.api.fit import from_config as from_config
    from dpgjax.api.runner import run as run
    from dpgjax.api.tuning import tune as tune
    from dpgjax.config.build import Algorithm as Algorithm
    from dpgjax.config.settings import Settings as Settings
    from dpgjax.core.transitions import Batch as Batch
    from dpgjax.core.trees import pytree as pytree
    from dpgjax.core.trees import static as static
    from dpgjax.core.updates import actor_direction as actor_direction
    from dpgjax.core.updates import actor_jacobian as actor_jacobian
    from dpgjax.core.updates import td_direction as td_direction
    from dpgjax.core.updates import tdc_direction as tdc_direction
    from dpgjax.envs.registry import make_env as make_env
    from dpgjax.errors import InputError as InputError
    from dpgjax.machine import tune_cpu as tune_cpu
    from dpgjax.models.networks import MLP as MLP
    from dpgjax.models.networks import Network as Network
    from dpgjax.models.policies import Policy as Policy
    from dpgjax.sources.protocol import Source as Source
    from dpgjax.store.logs import load_transitions as load_transitions
    from dpgjax.store.policies import load_policy as load_policy

_HOMES = {
    "Agent": "agents.protocol",
    "Batch": "core.transitions",
    "MLP": "models.networks",
    "Policy": "models.policies",
    "Source": "sources.protocol",
    "pytree": "core.trees",
    "static": "core.trees",
    "Algorithm": "config.build",
    "InputError": "errors",
    "Network": "models.networks",
    "Settings": "config.pytrees",  # which makes it a pytree
    "actor_direction": "core.updates",
    "actor_jacobian": "core.updates",
    "fit": "api.fit",
    "from_config": "api.fit",
    "load_policy": "store.policies",
    "load_transitions": "store.logs",
    "make_env": "envs.registry",
    "run": "api.runner",
    "tune": "api.tuning",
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
