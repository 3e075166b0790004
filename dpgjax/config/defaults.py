"""Which algorithm an unset `algorithm` means, and the defaults that each algorithm brings."""

from collections.abc import Collection, Mapping
from typing import Any

from dpgjax.config.schema import Section

ENDLESS = 10**9
COMPATIBLE = ("dpg-td", "noidpg-td", "dpg-tdc", "stochastic-ac")
PUBLISHED = ("ddpg", "td3")
ALGORITHMS = ("replay-dpg", *PUBLISHED, *COMPATIBLE)

COMPATIBLE_ONLY: tuple[str, ...] = (
    "actor.natural", "actor.states", "actor.noise_lr", "critic.baseline_lr", "critic.advantage",
    "critic.baseline", "critic.features", "critic.curvature", "critic.centering",
    "critic.normalize", "critic.trace", "critic.scale_by_noise", "critic.rule", "critic.eta",
    "critic.whiten", "behavior", "sampling", "warmup.chains", "warmup.steps", "diagnostics",
)  # fmt: skip
REPLAY_ONLY: tuple[str, ...] = ("replay", "critic.loss")
# Replay can train these too, but they are what the paper's algorithms are best at. A count of
# iterations is among them: on a JAX env, probes learn more than replay from a few thousand.
_SUITS_COMPATIBLE = ("probes", "actor.features", "actor.every", "iterations")

# With none of these, which say what an iteration is, noidpg-td is free to use twins.
_PINS_ITERATIONS = (
    "probes", "iterations", "batch_size", "eval.every", "actor.policy", "actor.features.kind",
    "actor.natural", "actor.states", "actor.every", "critic.advantage", "critic.baseline",
    "diagnostics.level",
)  # fmt: skip

TWINS = {
    "probes": "twins",
    "iterations": 30_000,
    "batch_size": 8,
    "gamma": 0.99,
    "noise": 0.8,
    "actor.optimizer": "soap",
    "actor.lr": 1e-3,
    "actor.average": 0.1,
    "actor.decay": 1.0,
    "actor.decay_after": 5000.0,
    "actor.saturation_penalty": 3e-4,
}
_REPLAY_DPG = {
    "iterations": 400_000,
    "batch_size": None,
    "gamma": 0.99,
    "actor.hidden": (64, 64),
    "actor.optimizer": "soap",
    "critic.optimizer": "soap",
    "actor.lr": 3e-3,
    "actor.every": 2,
    "actor.average": 0.1,
    "actor.decay": 1.0,
    "actor.decay_after": 7000.0,
    "actor.saturation_penalty": 1e-3,
    "critic.hidden": (128, 128),
    "critic.decay": 1.0,
    "critic.decay_after": 12_000.0,
    "critic.lr": 3e-3,
}
# Calmer, since no new data will correct an early error.
_ON_LOGS = {
    "actor.lr": 1e-3,
    "actor.decay_after": 30_000.0,
    "actor.saturation_penalty": 5e-4,
    "critic.lr": 1e-3,
    "critic.decay_after": 50_000.0,
    "replay.tau": 0.06,
}
# On an accelerator an update costs about the same at any batch size, and env steps next to nothing.
WIDE = {
    "batch_size": 2048,
    "replay.envs": 1000,
    "replay.steps_per_update": 200,
    "replay.capacity": 4_000_000,
    "replay.random_steps": 100_000,
}
# Fujimoto, van Hoof and Meger (2018).
_TD3 = {
    "iterations": 1_000_000,
    "batch_size": 100,
    "gamma": 0.99,
    "noise": 0.1,
    "actor.hidden": (400, 300),
    "actor.lr": 1e-3,
    "actor.every": 2,
    "actor.saturation_penalty": None,
    "critic.hidden": (400, 300),
    "critic.lr": 1e-3,
    "critic.loss": "squared",
    "replay.envs": 1,
    "replay.steps_per_update": 1,
    "replay.capacity": 1_000_000,
    "replay.return_steps": 1,
    "replay.noise_ratio": 1,
    "replay.scouts": 0,
    "replay.cuts_early": False,
    "replay.action_weight": None,
    "replay.prediction_weight": None,
    "replay.recency": 1,
    "replay.correlation": 0,
    "replay.critics": 2,
    "replay.tau": 0.005,
    "replay.target_actor": True,
    "replay.smoothing": 0.2,
    "replay.normalized": False,
    "replay.pull": None,
    "warmup.observations": "raw",
    "warmup.rewards": "raw",
}
# Lillicrap et al. (2016). Their Ornstein-Uhlenbeck noise, θ = 0.15 and σ = 0.2, is this one.
_DDPG = _TD3 | {
    "batch_size": 64,
    "noise": 0.38,
    "actor.lr": 1e-4,
    "actor.every": 1,
    "replay.correlation": 0.85,
    "replay.critics": 1,
    "replay.tau": 0.001,
    "replay.smoothing": None,
    "replay.random_steps": 1000,
}
PROFILES: dict[str, Mapping[str, Any]] = {"replay-dpg": _REPLAY_DPG, "td3": _TD3, "ddpg": _DDPG}
# Keys whose value changes other keys' defaults, and those other keys.
DECISIVE = {"algorithm", "data.path", "stop.env_steps", "stop.seconds", "iterations", "eval.every"}
VARYING = {"algorithm", "stop.when_level", *_PINS_ITERATIONS, *_REPLAY_DPG, *_DDPG, *TWINS}


def _dotted(values: Any, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in (values.given() if isinstance(values, Section) else values).items():
        is_group = isinstance(value, Mapping | Section)
        flat |= _dotted(value, f"{prefix}{name}.") if is_group else {f"{prefix}{name}": value}
    return flat


def sets_any(values: Mapping[str, Any], keys: Collection[str]) -> bool:
    """Whether any of these keys or sections is set, swept or tuned."""
    names = [name.removeprefix("sweep.").removeprefix("tune.space.") for name in _dotted(values)]
    return any(f"{name}.".startswith(f"{key}.") for name in names for key in keys)


def choose(values: Mapping[str, Any], can_branch: bool = True) -> str:
    """What an unset `algorithm` means, beside these values."""
    given = _dotted(values)

    def asks(keys: tuple[str, ...]) -> bool:
        return sets_any(values, keys)

    swept = given.get("sweep.algorithm")
    if isinstance(swept, list) and swept and swept[0] in ALGORITHMS:
        return swept[0]
    is_logged = given.get("data.path") is not None or "sweep.data.path" in given
    if asks(REPLAY_ONLY) and not asks(COMPATIBLE_ONLY):
        return "replay-dpg"
    if is_logged:
        return "dpg-tdc"
    is_plain = given.get("actor.policy", "mlp") == "mlp" and "sweep.actor.policy" not in given
    is_suited = can_branch and (asks(_SUITS_COMPATIBLE) or not is_plain)
    return "noidpg-td" if is_suited or asks((*COMPATIBLE_ONLY, "probes")) else "replay-dpg"


def missing(values: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults, by dotted key, that these values call for and do not set themselves."""
    given = _dotted(values)
    algorithm, logged = given.get("algorithm") or choose(values), given.get("data.path") is not None
    if algorithm in COMPATIBLE:
        # Nothing picks a good iterate on a log, and the last one swings.
        found: dict[str, Any] = {"probes": "none", "actor.average": 0.3} if logged else {}
        is_free = algorithm == "noidpg-td" and not sets_any(values, _PINS_ITERATIONS)
        if is_free or given.get("probes") == "twins":
            found = dict(TWINS)
    else:
        is_published = algorithm in PUBLISHED
        found = dict(PROFILES[algorithm if is_published else "replay-dpg"])
        if logged:
            found |= {"iterations": 50_000} | ({} if is_published else _ON_LOGS)
    if given.get("stop.env_steps") is not None or given.get("stop.seconds") is not None:
        found["iterations"] = ENDLESS
    elif algorithm not in (*COMPATIBLE, *PUBLISHED) and not logged:
        found["stop.when_level"] = "iterations" not in given and given.get("eval.every") is None
    is_section = [
        name for name, value in values.items() if not isinstance(value, Mapping | Section)
    ]
    found = {k: v for k, v in found.items() if k not in given and k.split(".")[0] not in is_section}
    return found | ({} if given.get("algorithm") else {"algorithm": algorithm})


def without(values: Mapping[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Nested values, less some dotted keys."""
    return {
        name: without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in values.items()
        if f"{prefix}{name}" not in keys
    }
