"""What `tune` varies for each algorithm. Built-in ranges lie around the first settings."""

from collections.abc import Collection, Mapping
from typing import Any

from dpgjax.config.experiment import Config
from dpgjax.config.grid import check_axis

Space = dict[str, Any]  # dotted key to a list, or to {uniform | log_uniform: [low, high]}


def _around(value: float, factor: float, most: float = float("inf")) -> dict[str, list[float]]:
    return {"log_uniform": [value / factor, min(value * factor, most)]}


def _built_in(config: Config, rates: Mapping[str, float]) -> Space:
    """All are numbers that need no new compilation."""
    space: Space = {key: _around(rate, 6) for key, rate in rates.items()}
    leak = max(1 - config.gamma, 1e-3)
    space["gamma"] = {"log_uniform": [1 - min(6 * leak, 0.5 + leak / 2), 1 - leak / 3]}
    if config.data.path is None and config.noise > 0:
        space["noise"] = _around(config.noise, 4)
    optional = {"actor.saturation_penalty": _around(config.actor.saturation_penalty or 1, 30)}
    if config.replays:
        optional |= {
            "replay.tau": _around(config.replay.tau, 5, 1),
            "replay.smoothing": _around(config.replay.smoothing or 1, 5),
            "replay.pull" if config.data.path else "replay.noise_ratio": (
                _around(config.replay.pull or 1, 2)
                if config.data.path
                else {"log_uniform": [1.0, 30.0]}
            ),
        }
    else:
        optional |= {
            "critic.centering": _around(config.critic.centering or 0.01, 10, 0.95),
            "sampling.restart": _around(config.sampling.restart or 0.01, 4, 0.5),
        }
        if config.correlation is not None:
            space["sampling.correlation"] = {"uniform": [0.0, 0.99]}
    return space | {key: axis for key, axis in optional.items() if config.lookup(key)}


def search_space(
    config: Config, rates: Mapping[str, float], users: Space, fixed: Collection[str]
) -> Space:
    """`rates` are the step sizes that `config` comes to, and `fixed` the keys to leave alone."""
    for key, axis in users.items():
        if axis is not None:
            check_axis(key, axis, 1, "tune.space")
    space = {
        key: axis for key, axis in _built_in(config, rates).items() if key not in fixed
    } | users
    return {key: axis for key, axis in space.items() if axis is not None}
